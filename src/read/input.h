/* A window that slides over a file, gzipped or not, and knows which line it is on. */
#pragma once

#include "base/message.h"

#include <zlib.h>

/* The longest record that a reader holds whole. */
#define GP_RECORD_MAX (16 * GP_MIB)
/* The same for a file's first record, which is all of a dump. */
#define GP_DOCUMENT_MAX (256 * GP_MIB)
/* Between two records. A spreadsheet may save a million empty rows. */
#define GP_BLANKS_MAX (32 * GP_MIB)

struct gp_input {
    const char *path;
    gzFile file;
    uint64_t file_size; /* 0 unless it is a regular file */
    bool keeps_copy;    /* of a pipe, as far as it is read, in `copy` */
    bool is_malformed;  /* as its reader has found, so a rewind need not copy the rest */
    int copy;
    uint64_t copy_length;
    char *buffer;
    size_t capacity, max_record;
    char *at, *end; /* what is read but not yet consumed; *end is '\0' */
    uint64_t line;  /* of `at`, from 1 */
    bool is_text;
    char *nuls_end; /* if a NUL has ended the text: the end of what was read beyond it */
    struct gp_error *error;
};

/*
 * Takes over `fd`, and skips a byte order mark. `path` is for messages; it and `error` must outlive
 * the input.
 */
enum gp_status gp_input_open(struct gp_input *input, int fd, const char *path,
                             struct gp_error *error);
/* Goes on from the start of another file, which it takes over. */
enum gp_status gp_input_replace(struct gp_input *input, int fd);
/* Before anything is consumed: has a pipe copied as it is read, so that it can be rewound. */
enum gp_status gp_input_make_seekable(struct gp_input *input);
enum gp_status gp_input_rewind(struct gp_input *input);
void gp_input_close(struct gp_input *input);

/*
 * From now on the file may end in NUL bytes, which are left out. A crash leaves those, where the
 * file's length reached the disk and its data did not. Text after them is an error.
 */
void gp_input_expect_text(struct gp_input *input);
/* Lengthens the window, which may move. GP_END at the end of the file. */
enum gp_status gp_input_more(struct gp_input *input);
/* For over GP_BLANKS_MAX bytes with no record. An endless pipe of them would fill the disk. */
enum gp_status gp_input_refuse_blanks(const struct gp_input *input);
/* Consumes any of `characters`; GP_END if nothing follows them. */
enum gp_status gp_input_skip(struct gp_input *input, const char *characters);
/* Fails with "path:line: ...". */
enum gp_status gp_input_fail(const struct gp_input *input, uint64_t line, const char *format, ...)
    GP_PRINTF(3, 4);
/* From 0 to 1, or negative if unknown. */
double gp_input_progress(const struct gp_input *input);
