/*
 * Tells a group's processes which file each member is in. A process that makes a new file cannot
 * otherwise know that the old one was removed while it had members, whose memory it must count.
 *
 * A notice is a read lock on one byte of the user's private folder. The offset is made of the
 * group, the device and the file's inode. Its holder may be stopped, and a forked child keeps its
 * parent's, so a notice justifies only a bounded wait.
 *
 * A lock on status_dir would outlast the folder, but any user could take one and delay every join.
 * So if the folder itself is removed, its members wait for each other, but a newcomer does not.
 */
#pragma once

#include "base/group_file.h"

struct gp_group_notice {
    int fd;      /* -1 if there is none */
    off_t start; /* of the offsets for this group and device */
};

/* `folder` is the one that `file` is in. */
struct gp_group_notice gp_group_notice_post(int folder, const char *group, const char *uuid,
                                            const struct gp_group_file *file);
/* Drops the lock. The others' notices can still be seen, until it is closed. */
void gp_group_notice_withdraw(const struct gp_group_notice *notice);
void gp_group_notice_close(struct gp_group_notice *notice);

/* Whether some member of the group is in a file other than `file`. */
bool gp_group_has_members_elsewhere(const struct gp_group_notice *notice,
                                    const struct gp_group_file *file);
