#include "base/group_file.h"

#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* A name is this, the device's UUID, a dot and the group. The number is the layout's version. */
#define PREFIX "group1."

/* Keeps a ticket a valid offset, whatever a damaged file holds. */
#define TICKET_MASK (UINT64_MAX >> 2)

#define TABLE_SIZE ((off_t)sizeof(struct gp_group_table))

_Static_assert(sizeof(struct gp_slot) == 128, "a new layout needs a new PREFIX");

#define FILE_NAME(group, uuid) file_name((char[NAME_MAX + 1]){0}, group, uuid)

static const char *file_name(char name[static NAME_MAX + 1], const char *group, const char *uuid)
{
    snprintf(name, NAME_MAX + 1, PREFIX "%s.%s", uuid, group);
    return name;
}

bool gp_group_name_is_valid(const char *name)
{
    size_t length =
        strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    return !name[length] && length < GP_GROUP_NAME_MAX;
}

/* The blocks are taken now: on a full disk, a write through the mapping would raise SIGBUS. */
static bool extend(int fd)
{
    struct rlimit most;

    if (getrlimit(RLIMIT_FSIZE, &most) == 0 && most.rlim_cur < (rlim_t)TABLE_SIZE) {
        errno = EFBIG; /* and no SIGXFSZ */
        return false;
    }
    fchmod(fd, 0600); /* the umask may have cleared owner bits */
    return fallocate(fd, 0, 0, TABLE_SIZE) == 0 ||
           (errno == EOPNOTSUPP && ftruncate(fd, TABLE_SIZE) == 0);
}

/* A new file is short too, but nobody locks a ticket in it until it has been extended. */
static bool was_truncated(int fd)
{
    struct flock lock = {.l_type = F_WRLCK};
    struct stat about;

    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK && fstat(fd, &about) == 0 &&
           !gp_group_file_is_whole(&about);
}

/* Extending a truncated file would hide the loss of its members' shares, so it is replaced. */
static bool extend_or_remove(const struct gp_group_file *file, int folder, const char *group,
                             const char *uuid)
{
    if (!was_truncated(file->fd))
        return extend(file->fd);
    gp_group_file_remove(file, folder, group, uuid);
    errno = EAGAIN;
    return false;
}

bool gp_group_file_open(struct gp_group_file *file, int folder, const char *group, const char *uuid,
                        bool create)
{
    int flags = O_RDWR | O_NOFOLLOW | O_CLOEXEC | (create ? O_CREAT : 0);
    int fd = openat(folder, FILE_NAME(group, uuid), flags, 0600);
    struct gp_group_file opened = {.table = MAP_FAILED};

    if (fd < 0)
        return false;
    opened.fd = gp_file_move_fd_high(fd);
    errno = ENODATA;
    if (fstat(opened.fd, &opened.about) == 0 &&
        (gp_group_file_is_whole(&opened.about) ||
         (create && extend_or_remove(&opened, folder, group, uuid))))
        opened.table = mmap(NULL, TABLE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, opened.fd, 0);
    if (opened.table == MAP_FAILED) {
        int code = errno;
        close(opened.fd);
        errno = code;
        return false;
    }
    *file = opened;
    return true;
}

void gp_group_file_close(struct gp_group_file *file)
{
    munmap(file->table, TABLE_SIZE);
    close(file->fd);
}

void gp_group_file_each(int folder,
                        void (*visit)(void *context, const char *group, const char *uuid),
                        void *context)
{
    struct dirent **entries = NULL;
    int count = scandirat(folder, ".", &entries, NULL, versionsort);

    for (int i = 0; i < count; i++) {
        char *name = entries[i]->d_name;
        if (strncmp(name, PREFIX, strlen(PREFIX)) == 0 &&
            strlen(name) > strlen(PREFIX) + GP_UUID_MAX) {
            char *uuid = name + strlen(PREFIX);
            uuid[GP_UUID_MAX - 1] = '\0';
            visit(context, uuid + GP_UUID_MAX, uuid);
        }
        free(entries[i]);
    }
    free(entries);
}

void gp_group_file_remove(const struct gp_group_file *file, int folder, const char *group,
                          const char *uuid)
{
    struct stat named;

    if (fstatat(folder, FILE_NAME(group, uuid), &named, AT_SYMLINK_NOFOLLOW) == 0 &&
        gp_file_is_same(&named, &file->about))
        unlinkat(folder, FILE_NAME(group, uuid), 0);
}

struct removal {
    int folder;
    const char *own_group;
};

/* The whole file can be locked only if it has no member, and then none can join. */
static void remove_if_unused(void *context, const char *group, const char *uuid)
{
    const struct removal *removal = context;
    if (strcmp(group, removal->own_group) == 0)
        return;

    struct gp_group_file file = {
        .fd = openat(removal->folder, FILE_NAME(group, uuid), O_RDWR | O_NOFOLLOW | O_CLOEXEC)};
    if (file.fd < 0)
        return;
    if (fstat(file.fd, &file.about) == 0 &&
        fcntl(file.fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0)
        gp_group_file_remove(&file, removal->folder, group, uuid);
    close(file.fd);
}

void gp_group_file_remove_unused(int folder, const char *own_group)
{
    gp_group_file_each(folder, remove_if_unused, &(struct removal){folder, own_group});
}

static struct flock lock_of(uint64_t ticket)
{
    return (struct flock){.l_type = F_WRLCK, .l_start = (off_t)(ticket & TICKET_MASK), .l_len = 1};
}

uint64_t gp_group_file_lock_ticket(const struct gp_group_file *file)
{
    uint64_t ticket = 0;

    while (ticket == 0)
        ticket = ++file->table->tickets & TICKET_MASK;
    struct flock lock = lock_of(ticket);
    return fcntl(file->fd, F_SETLK, &lock) == 0 ? ticket : 0;
}

/* Unlike F_GETLK, F_OFD_GETLK also sees the caller's own locks. */
bool gp_group_file_is_locked(const struct gp_group_file *file, uint64_t ticket)
{
    struct flock lock = lock_of(ticket);
    return fcntl(file->fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

uint64_t gp_group_file_read_owner(const struct gp_group_file *file, const struct gp_slot *slot)
{
    off_t offset = (const char *)&slot->owner - (const char *)file->table;
    uint64_t owner;

    return pread(file->fd, &owner, sizeof owner, offset) == sizeof owner ? owner : 0;
}

bool gp_group_file_has_member(const struct gp_group_file *file, const struct gp_slot *slot)
{
    uint64_t owner = slot->owner;
    return owner & 1 && gp_group_file_is_locked(file, owner / 2);
}
