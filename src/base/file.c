#include "base/file.h"

#include "base/pattern.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define OPEN_FLAGS (O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NOCTTY)
#define MOST_TRIES 100000

/* Clear of the standard streams, should the job have closed one, and of a shell's redirections. */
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

static void number_name(struct gp_text *path, const char *name, unsigned number)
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

/* A numbered file beside a folder, a pipe or /dev/stdout is not what was meant. 0 if it is none. */
static int objection_to(const char *path)
{
    struct stat about;
    if (stat(path, &about) != 0)
        return 0;
    if (S_ISDIR(about.st_mode))
        return EISDIR;
    bool standard_stream = strcmp(path, "/dev/stdout") == 0 || strcmp(path, "/dev/stderr") == 0;
    return S_ISFIFO(about.st_mode) || standard_stream ? ESPIPE : 0;
}

static int create_numbered(const char *name, struct gp_text *path)
{
    int objection = objection_to(name);
    if (objection) {
        errno = objection;
        return -1;
    }
    for (unsigned number = 0; number < MOST_TRIES; number++) {
        number_name(path, name, number);
        int fd = open(gp_text_string(path), OPEN_FLAGS | O_CREAT | O_EXCL, 0600);
        if (fd >= 0 || errno != EEXIST)
            return fd;
    }
    return -1;
}

int gp_file_create(const char *pattern, struct gp_text *path)
{
    struct gp_text expanded = {0};
    gp_pattern_expand(&expanded, pattern);
    const char *name = gp_text_string(&expanded);

    number_name(path, name, 0);
    int fd = open_device(name);
    if (fd < 0)
        fd = create_numbered(name, path);
    gp_text_destroy(&expanded);

    int high = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, LOWEST_DESCRIPTOR);
    if (high < 0)
        return fd;
    close(fd);
    return high;
}
