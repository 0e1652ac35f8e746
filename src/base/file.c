#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define OPEN_FLAGS (O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NOCTTY)
#define MAX_TRIES  100000

/* Above the standard streams, which the job may close and reopen, and a shell's redirections. */
#define LOWEST_DESCRIPTOR 256

static int open_device(const char *path)
{
    struct stat about;
    if (lstat(path, &about) != 0 || !S_ISCHR(about.st_mode))
        return -1;
    int fd = open(path, OPEN_FLAGS);
    if (fd < 0 || (fstat(fd, &about) == 0 && S_ISCHR(about.st_mode)))
        return fd;
    close(fd); /* it was replaced in between */
    return -1;
}

void gp_file_number(struct gp_text *path, const char *name, unsigned number)
{
    const char *slash = strrchr(name, '/');
    const char *base = slash ? slash + 1 : name;
    const char *dot = strrchr(base, '.');
    const char *extension = dot && dot != base ? dot : base + strlen(base);

    path->length = 0;
    gp_text_bytes(path, name, extension - name);
    if (number > 0) {
        gp_text_put(path, ".");
        gp_text_decimal(path, number);
    }
    gp_text_put(path, extension);
}

/* An errno if `path` is a folder, a pipe or a standard stream, where numbering makes no sense. */
static int unsuitable_target_error(const char *path)
{
    struct stat about;
    if (stat(path, &about) != 0)
        return 0;
    if (S_ISDIR(about.st_mode))
        return EISDIR;
    bool standard_stream = strcmp(path, "/dev/stdout") == 0 || strcmp(path, "/dev/stderr") == 0;
    return S_ISFIFO(about.st_mode) || standard_stream ? ESPIPE : 0;
}

/* The owner must be able to read the file, whatever the umask. */
static int make_private(int fd)
{
    if (fd >= 0)
        fchmod(fd, 0600);
    return fd;
}

static int create_numbered(const char *name, struct gp_text *path)
{
    int error = unsuitable_target_error(name);
    if (error) {
        errno = error;
        return -1;
    }
    for (unsigned number = 0; number < MAX_TRIES; number++) {
        gp_file_number(path, name, number);
        int fd = open(gp_text_string(path), OPEN_FLAGS | O_CREAT | O_EXCL, 0600);
        if (fd >= 0 || errno != EEXIST)
            return make_private(fd);
    }
    return -1;
}

int gp_file_move_fd_high(int fd)
{
    int high = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, LOWEST_DESCRIPTOR);
    if (high < 0)
        return fd;
    close(fd);
    return high;
}

int gp_file_create(const char *name, struct gp_text *path)
{
    gp_file_number(path, name, 0);
    int fd = open_device(name);
    return gp_file_move_fd_high(fd < 0 ? create_numbered(name, path) : fd);
}

int gp_file_write(int fd, uint64_t offset, const char *bytes, size_t count)
{
    /* Passing RLIMIT_FSIZE raises SIGXFSZ, which kills the job. The limit is cached. */
    static _Thread_local struct rlimit size_limit;
    if (offset == 0 || offset + count > size_limit.rlim_cur)
        getrlimit(RLIMIT_FSIZE, &size_limit);
    if (offset + count > size_limit.rlim_cur)
        return EFBIG;

    while (count > 0) {
        ssize_t done = write(fd, bytes, count);
        if (done < 0 && errno == EINTR)
            continue;
        if (done <= 0)
            return done < 0 ? errno : ENOSPC;
        bytes += done;
        count -= done;
    }
    return 0;
}

int gp_file_create_temp(const char *path, char temp_path[static PATH_MAX])
{
    if (snprintf(temp_path, PATH_MAX, "%s.XXXXXX", path) < PATH_MAX)
        return gp_file_move_fd_high(make_private(mkostemp(temp_path, O_CLOEXEC)));
    errno = ENAMETOOLONG;
    return -1;
}

const char *gp_file_scratch_folder(void)
{
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}

int gp_file_scratch(void)
{
    char stem[PATH_MAX], path[PATH_MAX];

    snprintf(stem, sizeof stem, "%s/growpool", gp_file_scratch_folder());
    int fd = gp_file_create_temp(stem, path);
    if (fd >= 0)
        unlink(path);
    return fd;
}

static int write_and_close(int fd, const struct gp_text *contents)
{
    int error = contents->failed ? ENOMEM : gp_file_write(fd, 0, contents->data, contents->length);
    return close(fd) != 0 && !error ? errno : error;
}

int gp_file_replace(const char *path, const struct gp_text *contents)
{
    int fd = open_device(path);
    if (fd >= 0)
        return write_and_close(fd, contents);

    char temp_path[PATH_MAX];
    if ((fd = gp_file_create_temp(path, temp_path)) < 0)
        return errno;
    int error = write_and_close(fd, contents);
    if (!error && rename(temp_path, path) != 0)
        error = errno;
    if (error)
        unlink(temp_path);
    return error;
}

bool gp_file_is_empty(const char *path)
{
    struct stat about;
    return lstat(path, &about) == 0 && S_ISREG(about.st_mode) && about.st_size == 0;
}

struct gp_text gp_file_read(const char *path)
{
    struct gp_text text = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t count;

    if (fd < 0)
        return text;
    while (gp_text_reserve(&text, 1024) &&
           (count = read(fd, text.data + text.length, text.capacity - text.length - 1)) > 0)
        text.length += count;
    close(fd);
    return text;
}

const char *gp_file_strerror(int error)
{
    return error == ESPIPE ? "it must be a file, not a stream" : strerror(error);
}
