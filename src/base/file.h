/* The shim's files. Errors are errno values. */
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
/* Creates a private temporary file beside `path`, to be renamed over it. */
int gp_file_create_temp(const char *path, char temp_path[static PATH_MAX]);
/* Creates an unlinked temporary file in TMPDIR. */
int gp_file_scratch(void);
const char *gp_file_scratch_folder(void);
/* True only for an empty regular file. */
bool gp_file_is_empty(const char *path);
/* The name that gp_file_create() tries after `number` others. */
void gp_file_number(struct gp_text *path, const char *name, unsigned number);
/* Appends `bytes` to a file whose length is `offset`. Returns 0 or an errno. */
int gp_file_write(int fd, uint64_t offset, const char *bytes, size_t count);
/* Atomically replaces the contents of a file from gp_file_create(). Returns 0 or an errno. */
int gp_file_replace(const char *path, const struct gp_text *contents);
/*
 * All of a file, or nothing if it cannot be opened. The shim never calls fopen(), which waits for
 * as long as another thread's fflush(NULL) does.
 */
struct gp_text gp_file_read(const char *path);
/* strerror(), with a clearer message for ESPIPE. */
const char *gp_file_strerror(int error);

/* Moves a long-lived descriptor to a high number, clear of those that the job may dup2() over. */
int gp_file_move_fd_high(int fd);

static inline bool gp_file_is_same(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}
