/*
 * The file through which a group's processes share one device. It lies in the user's private status
 * folder, and every member maps it. A file of zeros is an empty group.
 *
 * Each member writes only its own slot, and no update takes a lock, so a member that is stopped or
 * killed at any instruction blocks nobody. A member draws a ticket, a number that is never used
 * again, and holds a kernel lock on the byte at that offset for as long as it lives. A slot whose
 * ticket is not locked is a dead process's, and counts for nothing.
 *
 * Those are POSIX locks, which a forked child does not inherit. A process loses them when it closes
 * any descriptor of the file, so a member must not open its own group's file a second time.
 *
 * If the file is truncated, touching the table raises SIGBUS. So check gp_group_file_is_whole()
 * just before each use. A system call needs no check, since it only fails; a member that is idle
 * uses nothing else.
 */
#pragma once

#include "base/message.h"

#include <sys/stat.h>

#define GP_GROUP_SLOTS    1024
#define GP_GROUP_NAME_MAX 65 /* with its terminator, as the next two are */
#define GP_UUID_MAX       37
#define GP_COMMAND_MAX    84

struct gp_slot {
    _Atomic uint64_t owner; /* 0 if free; else the ticket times 2, plus 1 once the rest is valid */
    _Atomic uint64_t limit; /* that this member asks of the group; GP_UNLIMITED if none */
    _Atomic uint64_t held;
    _Atomic uint64_t claim; /* what it wants `held` to be, while it checks for room; else 0 */
    atomic_uint answered;   /* the table's `asks`, when it last gave back what was idle */
    atomic_uint waiting;    /* its threads that wait for room */
    /* These are only shown to people. A pid means nothing in another container. */
    int32_t pid;
    char command[GP_COMMAND_MAX];
};

struct gp_group_table {
    _Atomic uint64_t tickets;
    atomic_uint used; /* no later slot has ever been taken */
    atomic_uint asks; /* for idle memory, so far. Members sleep on it, as a futex */
    _Alignas(sizeof(struct gp_slot)) struct gp_slot slots[GP_GROUP_SLOTS];
};

struct gp_group_file {
    int fd;
    struct stat about;
    struct gp_group_table *table;
};

#define GP_EACH_SLOT(slot, table)                                                                  \
    for (struct gp_slot * (slot) = (table)->slots;                                                 \
         (slot) < (table)->slots + gp_min((table)->used, GP_GROUP_SLOTS); (slot)++)

/* Whether the slot's figures are valid. Its owner may have died since. */
static inline bool gp_slot_is_filled(const struct gp_slot *slot)
{
    return slot->owner & 1;
}

/* `about` is what fstat() has just said of a group's file. */
static inline bool gp_group_file_is_whole(const struct stat *about)
{
    return about->st_size >= (off_t)sizeof(struct gp_group_table);
}

/* Letters, digits, and "._-": it becomes part of a file's name. */
bool gp_group_name_is_valid(const char *name);

/*
 * Opens and maps the file of that group and device. False, with errno, if it cannot. With `create`,
 * a file that was truncated under its members is removed, and errno is EAGAIN.
 */
bool gp_group_file_open(struct gp_group_file *file, int folder, const char *group, const char *uuid,
                        bool create);
void gp_group_file_close(struct gp_group_file *file);
/* Calls `visit` for each group's file in the folder. */
void gp_group_file_each(int folder,
                        void (*visit)(void *context, const char *group, const char *uuid),
                        void *context);
/* Removes the files that have no members, except those of `own_group`. */
void gp_group_file_remove_unused(int folder, const char *own_group);
/* Removes the file whatever its state, unless another has taken its name. */
void gp_group_file_remove(const struct gp_group_file *file, int folder, const char *group,
                          const char *uuid);

/* Draws a ticket and locks it. 0, with errno, if it cannot: EAGAIN if the file is being removed. */
uint64_t gp_group_file_lock_ticket(const struct gp_group_file *file);
/* Whether the ticket's holder lives. If the kernel will not say, it is taken to. */
bool gp_group_file_is_locked(const struct gp_group_file *file, uint64_t ticket);
/* The slot's `owner`, read by a system call. 0 if the file ends before it. */
uint64_t gp_group_file_read_owner(const struct gp_group_file *file, const struct gp_slot *slot);
/* Whether the slot is filled, and its owner lives. */
bool gp_group_file_has_member(const struct gp_group_file *file, const struct gp_slot *slot);
