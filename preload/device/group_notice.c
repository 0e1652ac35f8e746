#include "device/group_notice.h"

#include "base/file.h"
#include "base/kept_fd.h"
#include "base/map.h"

#include <fcntl.h>

/* How many offsets each group has on each device. */
#define SPAN ((off_t)1 << 24)

/* Never the first or the last, since a lock of length 0 would mean the rest of the file. */
static off_t offset_of(const struct gp_group_notice *notice, const struct gp_group_file *file)
{
    return notice->start + 1 + (off_t)(file->about.st_ino % (SPAN - 2));
}

/* A POSIX lock would be lost whenever the process closed a descriptor of the folder. */
static void set_lock(int fd, short type, off_t start, off_t length)
{
    fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = type, .l_start = start, .l_len = length});
}

static bool is_locked(int fd, off_t start, off_t end)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = start, .l_len = end - start};
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

struct gp_group_notice gp_group_notice_post(int folder, const char *group, const char *uuid,
                                            const struct gp_group_file *file)
{
    uint64_t hash = gp_hash_string(gp_hash_string(0, group), uuid);
    int fd = gp_file_move_fd_high(openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    struct gp_group_notice notice = {gp_fd_keep(fd, GP_FD_GROUP_NOTICE),
                                     (off_t)(hash >> 2) / SPAN * SPAN};

    if (fd >= 0)
        set_lock(fd, F_RDLCK, offset_of(&notice, file), 1);
    return notice;
}

void gp_group_notice_withdraw(const struct gp_group_notice *notice)
{
    if (gp_fd_is_kept(notice->fd, GP_FD_GROUP_NOTICE))
        set_lock(notice->fd, F_UNLCK, notice->start, SPAN);
}

void gp_group_notice_close(struct gp_group_notice *notice)
{
    gp_fd_close(&notice->fd, GP_FD_GROUP_NOTICE);
}

bool gp_group_has_members_elsewhere(const struct gp_group_notice *notice,
                                    const struct gp_group_file *file)
{
    off_t here = offset_of(notice, file);

    return gp_fd_is_kept(notice->fd, GP_FD_GROUP_NOTICE) &&
           (is_locked(notice->fd, notice->start, here) ||
            is_locked(notice->fd, here + 1, notice->start + SPAN));
}
