#include "read/input.h"

#include "base/file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FIRST_CAPACITY (256 * GP_KIB)

enum gp_status gp_input_fail(const struct gp_input *input, uint64_t line, const char *format, ...)
{
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    return gp_fail(input->error, "%s:%" PRIu64 ": %s", input->path, line, cause);
}

static enum gp_status begin(struct gp_input *input)
{
    input->at = input->end = input->buffer;
    input->nuls_end = NULL;
    input->line = 1;
    enum gp_status status = gp_input_more(input);
    if (status != GP_OK)
        return status == GP_END ? gp_input_fail(input, 1, "the file is empty") : status;

    if (strncmp(input->at, "\xff\xfe", 2) == 0 || strncmp(input->at, "\xfe\xff", 2) == 0)
        return gp_input_fail(input, 1, "the file is UTF-16; save it as UTF-8");
    if (strncmp(input->at, "\xef\xbb\xbf", 3) == 0)
        input->at += 3;
    return GP_OK;
}

static void close_files(struct gp_input *input)
{
    if (input->file)
        gzclose(input->file);
    if (input->keeps_copy)
        close(input->copy);
    input->file = NULL;
    input->keeps_copy = false;
}

enum gp_status gp_input_replace(struct gp_input *input, int fd)
{
    struct stat about;

    close_files(input);
    input->file_size = fstat(fd, &about) == 0 && S_ISREG(about.st_mode) ? about.st_size : 0;
    input->file = gzdopen(fd, "rb");
    if (!input->file)
        close(fd);
    return input->file && input->buffer ? begin(input)
                                        : gp_fail(input->error, "%s: out of memory", input->path);
}

enum gp_status gp_input_open(struct gp_input *input, int fd, const char *path,
                             struct gp_error *error)
{
    *input = (struct gp_input){
        .path = path, .error = error, .capacity = FIRST_CAPACITY, .max_record = GP_RECORD_MAX};
    input->buffer = malloc(input->capacity + 1);
    enum gp_status status = gp_input_replace(input, fd);
    if (status != GP_OK)
        gp_input_close(input);
    return status;
}

static enum gp_status fail_to_copy(const struct gp_input *input, int error)
{
    return gp_fail(input->error, "%s: cannot keep a temporary copy in %s (TMPDIR): %s", input->path,
                   gp_file_scratch_folder(), strerror(error));
}

/* Appends the window's last `count` bytes. */
static enum gp_status add_to_copy(struct gp_input *input, size_t count)
{
    int error = gp_file_write(input->copy, input->copy_length, input->end - count, count);
    input->copy_length += count;
    return error ? fail_to_copy(input, error) : GP_OK;
}

/* Copying it all first would fill the disk with an endless pipe, however bad its first line. */
enum gp_status gp_input_make_seekable(struct gp_input *input)
{
    if (input->file_size > 0 || input->keeps_copy)
        return GP_OK;
    if ((input->copy = gp_file_scratch()) < 0)
        return fail_to_copy(input, errno);
    input->keeps_copy = true;
    input->copy_length = 0;
    return add_to_copy(input, input->end - input->at);
}

static enum gp_status switch_to_copy(struct gp_input *input)
{
    enum gp_status status = GP_OK;

    while (status == GP_OK && !input->is_malformed) {
        input->at = input->end;
        status = gp_input_more(input);
    }
    if (status == GP_INVALID)
        return status;
    if (lseek(input->copy, 0, SEEK_SET) != 0)
        return fail_to_copy(input, errno);
    input->keeps_copy = false;
    return gp_input_replace(input, input->copy);
}

enum gp_status gp_input_rewind(struct gp_input *input)
{
    if (input->keeps_copy)
        return switch_to_copy(input);
    return gzrewind(input->file) == 0
               ? begin(input)
               : gp_fail(input->error, "%s: cannot read it again", input->path);
}

void gp_input_close(struct gp_input *input)
{
    close_files(input);
    free(input->buffer);
    input->buffer = NULL;
}

/* Moves the window to the front of a buffer that has room behind it. */
static enum gp_status make_room(struct gp_input *input)
{
    size_t kept = input->end - input->at;

    memmove(input->buffer, input->at, kept);
    if (kept == input->capacity) {
        if (kept >= input->max_record)
            return gp_input_fail(input, input->line, "a record is longer than %s",
                                 GP_HUMAN(input->max_record));
        char *larger = realloc(input->buffer, 2 * input->capacity + 1);
        if (!larger)
            return gp_input_fail(input, input->line, "out of memory");
        input->buffer = larger;
        input->capacity *= 2;
    }
    input->at = input->buffer;
    input->end = input->buffer + kept;
    return GP_OK;
}

/* Why gzread() gave nothing. */
static enum gp_status end_or_error(const struct gp_input *input)
{
    int error;
    gzerror(input->file, &error);
    if (error == Z_OK)
        return GP_END;
    return gp_input_fail(input, input->line, "%s",
                         error == Z_ERRNO ? strerror(errno)
                         : error == Z_BUF_ERROR
                             ? "the gzip data is cut short; gunzip -c recovers what is there"
                             : "the gzip data is corrupt");
}

static void end_at_first_nul(struct gp_input *input, char *from)
{
    char *nul = memchr(from, '\0', input->end - from);
    if (nul) {
        input->nuls_end = input->end;
        input->end = nul;
    }
}

void gp_input_expect_text(struct gp_input *input)
{
    input->is_text = true;
    end_at_first_nul(input, input->at);
}

static bool has_text(const char *at, const char *end)
{
    while (at < end && (*at == '\0' || *at == '\n' || *at == '\r'))
        at++;
    return at < end;
}

static enum gp_status skip_final_nuls(struct gp_input *input)
{
    bool is_damaged = has_text(input->end, input->nuls_end);
    char rest[4096];

    for (int got; !is_damaged && (got = gzread(input->file, rest, sizeof rest)) > 0;)
        is_damaged = has_text(rest, rest + got);
    return is_damaged ? gp_input_fail(input, input->line,
                                      "NUL bytes interrupt the text: the file is binary, or a "
                                      "crash lost a part of it")
                      : end_or_error(input);
}

enum gp_status gp_input_more(struct gp_input *input)
{
    if (input->nuls_end)
        return skip_final_nuls(input);
    enum gp_status status = make_room(input);
    if (status != GP_OK)
        return status;

    char *start = input->end;
    int got = gzread(input->file, start, input->capacity - (start - input->buffer));
    input->end += got > 0 ? got : 0;
    *input->end = '\0';
    if (got > 0 && input->keeps_copy && (status = add_to_copy(input, got)) != GP_OK)
        return status;
    if (input->is_text)
        end_at_first_nul(input, start);
    return got > 0 ? GP_OK : end_or_error(input);
}

enum gp_status gp_input_refuse_blanks(const struct gp_input *input)
{
    return gp_input_fail(input, input->line, "over %s of blanks and separators, with no record",
                         GP_HUMAN(GP_BLANKS_MAX));
}

enum gp_status gp_input_skip(struct gp_input *input, const char *characters)
{
    for (size_t skipped = 0;;) {
        for (; *input->at && strchr(characters, *input->at); input->at++, skipped++)
            input->line += *input->at == '\n';
        if (input->at < input->end)
            return GP_OK;
        if (skipped > GP_BLANKS_MAX)
            return gp_input_refuse_blanks(input);
        enum gp_status status = gp_input_more(input);
        if (status != GP_OK)
            return status;
    }
}

double gp_input_progress(const struct gp_input *input)
{
    return input->file_size ? (double)gzoffset(input->file) / (double)input->file_size : -1;
}
