/* Creating and writing the files that the shim leaves. Problems are errno values. */
#pragma once

#include "base/text.h"

#include <limits.h>
#include <sys/stat.h>

/*
 * Creates a file for this user alone, and returns its descriptor, or -1 with errno. A name in use
 * gets a number before its extension, so nothing is overwritten and no link is followed; only a
 * character device is opened as it is. `path` receives the last name tried.
 */
int gp_file_create(const char *name, struct gp_text *path);
/* Creates a file of the same kind beside `path`, to be renamed over it. */
int gp_file_create_temp(const char *path, char temp_path[static PATH_MAX]);
/* Creates one with no name, in TMPDIR. */
int gp_file_scratch(void);
const char *gp_file_scratch_folder(void);
/* A device is not. */
bool gp_file_is_empty(const char *path);
/* The name that gp_file_create() tries after `number` others. */
void gp_file_number(struct gp_text *path, const char *name, unsigned number);
/* Writes all of `bytes` to a file that has `offset` of them already. 0, or the problem. */
int gp_file_write(int fd, uint64_t offset, const char *bytes, size_t count);
/* Gives a file of gp_file_create()'s new contents, which a reader sees whole or not at all. */
int gp_file_replace(const char *path, const struct gp_text *contents);
/* In words. */
const char *gp_file_strerror(int error);

/* Renumbers a descriptor that we keep, so that it is not one which the job counts on. */
int gp_file_move_fd_high(int fd);

static inline bool gp_file_is_same(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}
