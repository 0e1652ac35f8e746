#include "trace/input.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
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

/* Closes `fd`, and returns a nameless file with all that it had; or -1 with errno. */
static int spool(int fd)
{
    const char *folder = getenv("TMPDIR");
    char path[PATH_MAX], bytes[1 << 16];
    int problem = 0;

    snprintf(path, sizeof path, "%s/growpool.XXXXXX", folder && *folder ? folder : "/tmp");
    int copy = mkostemp(path, O_CLOEXEC);
    if (copy < 0 || unlink(path) != 0)
        problem = errno;
    for (ssize_t count, done = 0; !problem && (count = read(fd, bytes, sizeof bytes));
         done += count)
        problem = count < 0 ? errno : gp_file_write(copy, done, bytes, count);
    close(fd);
    if (!problem && lseek(copy, 0, SEEK_SET) == 0)
        return copy;
    if (copy >= 0)
        close(copy);
    errno = problem;
    return -1;
}

enum gp_status gp_input_open(struct gp_input *input, const char *path, bool rewinds,
                             struct gp_error *error)
{
    *input = (struct gp_input){
        .path = path, .error = error, .capacity = FIRST_CAPACITY, .most = GP_RECORD_MAX};

    int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return gp_fail(error, "%s: %s", path, strerror(errno));
    if (rewinds && lseek(fd, 0, SEEK_CUR) < 0 && (fd = spool(fd)) < 0)
        return gp_fail(error, "%s: cannot keep a temporary copy: %s", path, strerror(errno));
    struct stat about;
    if (fstat(fd, &about) == 0 && S_ISREG(about.st_mode))
        input->file_size = about.st_size;

    input->file = gzdopen(fd, "rb");
    if (!input->file)
        close(fd);
    input->buffer = malloc(input->capacity + 1);

    if (!input->file || !input->buffer) {
        gp_input_close(input);
        return gp_fail(error, "%s: out of memory", path);
    }
    enum gp_status status = begin(input);
    if (status != GP_OK)
        gp_input_close(input);
    return status;
}

enum gp_status gp_input_rewind(struct gp_input *input)
{
    return gzrewind(input->file) == 0
               ? begin(input)
               : gp_fail(input->error, "%s: cannot read it again", input->path);
}

void gp_input_close(struct gp_input *input)
{
    if (input->file)
        gzclose(input->file);
    free(input->buffer);
    input->file = NULL;
    input->buffer = NULL;
}

/* Moves the window to the front of a buffer that has room behind it. */
static enum gp_status make_room(struct gp_input *input)
{
    size_t kept = input->end - input->at;

    memmove(input->buffer, input->at, kept);
    if (kept == input->capacity) {
        if (kept >= input->most)
            return gp_input_fail(input, input->line, "a record is longer than %s",
                                 GP_HUMAN(input->most));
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

enum gp_status gp_input_more(struct gp_input *input)
{
    enum gp_status status = make_room(input);
    if (status != GP_OK)
        return status;

    int got = gzread(input->file, input->end, input->capacity - (input->end - input->buffer));
    input->end += got > 0 ? got : 0;
    *input->end = '\0';
    if (got > 0)
        return GP_OK;

    int problem;
    gzerror(input->file, &problem);
    if (problem == Z_OK)
        return GP_END;
    return gp_input_fail(input, input->line, "%s",
                         problem == Z_ERRNO       ? strerror(errno)
                         : problem == Z_BUF_ERROR ? "the gzip data is cut short"
                                                  : "the gzip data is corrupt");
}

enum gp_status gp_input_skip(struct gp_input *input, const char *characters)
{
    for (;;) {
        for (; *input->at && strchr(characters, *input->at); input->at++)
            input->line += *input->at == '\n';
        if (input->at < input->end)
            return GP_OK;
        enum gp_status status = gp_input_more(input);
        if (status != GP_OK)
            return status;
    }
}

double gp_input_progress(const struct gp_input *input)
{
    return input->file_size ? (double)gzoffset(input->file) / (double)input->file_size : -1;
}
