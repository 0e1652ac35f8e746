#include "base/status_socket.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/map.h"
#include "base/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define PREFIX_MAX      20
#define FOLDER_PATH_MAX (PATH_MAX + 64)

static int close_keeping_errno(int fd)
{
    int code = errno;
    close(fd);
    errno = code;
    return -1;
}

/* Returns 0 or an errno. Sets the mode again, since the umask may have cleared owner bits. */
static int make_folder(const char *path)
{
    if (mkdir(path, 0700) != 0)
        return errno == EEXIST ? 0 : errno;
    int fd = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    char by_descriptor[48];
    if (fd < 0)
        return errno;
    snprintf(by_descriptor, sizeof by_descriptor, "/proc/thread-self/fd/%d", fd);
    chmod(by_descriptor, 0700);
    close(fd);
    return 0;
}

static bool is_private(const struct stat *about)
{
    return S_ISDIR(about->st_mode) && about->st_uid == geteuid() && (about->st_mode & 077) == 0;
}

/* A `number` other than 0 is added to the folder's name. */
static char *folder_path(char path[static FOLDER_PATH_MAX], const char *parent,
                         unsigned long number)
{
    snprintf(path, FOLDER_PATH_MAX, "%s/growpool-%u%s%.0lu", parent, geteuid(), number ? "." : "",
             number);
    return path;
}

static int open_folder(const char *parent, unsigned long number, bool create,
                       struct gp_error *error)
{
    char path[FOLDER_PATH_MAX];
    struct stat about;

    folder_path(path, parent, number);
    int mkdir_error = create ? make_folder(path) : 0;
    if (mkdir_error == ENOENT && !(mkdir_error = make_folder(parent)))
        mkdir_error = make_folder(path);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder >= 0 && fstat(folder, &about) == 0 && is_private(&about))
        return gp_file_move_fd_high(folder);

    int code = folder >= 0 || errno == ENOTDIR || errno == ELOOP ? EPERM
               : mkdir_error                                     ? mkdir_error
                                                                 : errno;
    gp_fail(error, "%s: %s", path,
            code == EPERM ? "it is not a folder of this user's alone" : strerror(code));
    if (folder >= 0)
        close(folder);
    errno = code;
    return -1;
}

int gp_status_socket_open(const char *parent, bool create, struct gp_error *error)
{
    return open_folder(parent, 0, create, error);
}

/* The lowest number that one of this user's folders has in its name, or 0. */
static unsigned long find_numbered_folder(const char *parent)
{
    char prefix[32];
    size_t length = snprintf(prefix, sizeof prefix, "growpool-%u.", geteuid());
    unsigned long lowest = 0;
    struct stat about;
    DIR *folder = opendir(parent);

    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (strncmp(entry->d_name, prefix, length) != 0 ||
            fstatat(dirfd(folder), entry->d_name, &about, AT_SYMLINK_NOFOLLOW) != 0 ||
            !is_private(&about))
            continue;
        unsigned long number = strtoul(entry->d_name + length, NULL, 10);
        lowest = number && (!lowest || number < lowest) ? number : lowest;
    }
    if (folder)
        closedir(folder);
    return lowest;
}

int gp_status_open_group_folder(const char *parent, bool create, struct gp_error *error)
{
    struct stat about;
    char path[FOLDER_PATH_MAX];

    /* Once there is a numbered one it stays in use, even if the usual name becomes free. */
    for (unsigned long number = find_numbered_folder(parent);; number++) {
        int folder = open_folder(parent, number, create, error);
        if (folder >= 0 || !create || lstat(folder_path(path, parent, number), &about) != 0 ||
            is_private(&about))
            return folder;
    }
}

/* Hosts may share the folder over NFS, and a socket works only on the host that made it. */
static size_t host_prefix(char prefix[static PREFIX_MAX])
{
    char host[GP_HOST_MAX];
    return snprintf(prefix, PREFIX_MAX, "%016" PRIx64 ".",
                    gp_hash_string(0, gp_process_host(host)));
}

/*
 * sun_path holds only 108 bytes, so reach the folder through its descriptor. /proc/self lists none
 * once the main thread has exited.
 */
static struct sockaddr_un address_of(int folder, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/thread-self/fd/%d/%s", folder, name);
    return address;
}

int gp_status_socket_listen(int folder, char name[static NAME_MAX + 1])
{
    char prefix[PREFIX_MAX], temp_name[NAME_MAX + 2];

    /* Containers that share the folder may repeat a pid. */
    host_prefix(prefix);
    snprintf(name, NAME_MAX + 1, "%s%d.%" PRIx64, prefix, getpid(), gp_now_ns());
    /* Bind under a temporary name: others delete a socket that is not listening yet. */
    snprintf(temp_name, sizeof temp_name, ".%s", name);

    struct sockaddr_un address = address_of(folder, temp_name);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    if (bind(fd, (struct sockaddr *)&address, sizeof address) != 0 ||
        fchmodat(folder, temp_name, 0600, 0) != 0 || listen(fd, SOMAXCONN) != 0 ||
        renameat(folder, temp_name, folder, name) != 0)
        return close_keeping_errno(fd);
    return gp_file_move_fd_high(fd);
}

int gp_status_socket_connect(int folder, const char *name)
{
    struct sockaddr_un address = address_of(folder, name);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return fd;
    return close_keeping_errno(fd);
}

static bool is_dead(int folder, const char *name)
{
    int fd = gp_status_socket_connect(folder, name);
    if (fd >= 0)
        close(fd);
    return fd < 0 && (errno == ECONNREFUSED || errno == ENOENT);
}

void gp_status_socket_each(int folder, void (*visit)(void *context, const char *name, pid_t pid),
                           void *context)
{
    char prefix[PREFIX_MAX];
    size_t length = host_prefix(prefix);
    struct dirent **entries = NULL;
    int count = scandirat(folder, ".", &entries, NULL, versionsort);

    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        bool is_ours = strncmp(name, prefix, length) == 0;
        if (is_ours && is_dead(folder, name))
            unlinkat(folder, name, 0);
        else if (is_ours && visit)
            visit(context, name, (pid_t)strtol(name + length, NULL, 10));
        free(entries[i]);
    }
    free(entries);
}
