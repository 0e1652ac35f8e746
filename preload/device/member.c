#include "device/member.h"

#include "base/cancel.h"
#include "base/file.h"
#include "base/kept_fd.h"
#include "base/pages.h"
#include "base/pattern.h"
#include "base/status_socket.h"
#include "base/thread.h"
#include "process/state.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Each of these waits is for a few instructions of another process, which may be stopped. */
#define CLAIM_TIMEOUT_NS (20 * GP_NS_PER_MS)
#define JOIN_TIMEOUT_NS  (200 * GP_NS_PER_MS)
/* After that a join removes the file itself. Those tries are counted, since we too may stall. */
#define MAX_LATE_TRIES 16

/* For the members of a lost file to move. An idle one checks the file four times a second. */
#define MOVE_TIMEOUT_NS GP_NS_PER_S
/* A file that is lost again while its members move is replaced again, this many times in a row. */
#define MAX_MOVES 4

/* Requests check their ticket's lock no more often than this. */
#define CHECK_INTERVAL_NS (10 * GP_NS_PER_MS)

#define EACH_OTHER(other, member)                                                                  \
    GP_EACH_SLOT (other, (member)->file.table)                                                     \
        if ((other) != (member)->slot && gp_slot_is_filled(other))

static int open_folder(const char *status_dir, bool create, struct gp_error *error)
{
    struct gp_text parent = {0};

    if (!status_dir[0]) {
        gp_fail(error, "status_dir is empty");
        return -1;
    }
    gp_pattern_path(&parent, status_dir);
    int folder = gp_status_open_group_folder(gp_text_string(&parent), create, error);
    gp_text_destroy(&parent);
    return folder;
}

/* The program's name without its folder, and as many of its arguments as fit. */
static void read_command(char command[static GP_COMMAND_MAX])
{
    char words[PATH_MAX] = "";
    int fd = open("/proc/thread-self/cmdline", O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, words, sizeof words - 1);
    const char *name = basename(words);

    if (fd >= 0)
        close(fd);
    for (ssize_t i = 0; i < length - 1; i++)
        if (!words[i])
            words[i] = ' ';
    snprintf(command, GP_COMMAND_MAX, "%.*s", GP_COMMAND_MAX - 1, name);
}

/* The number may be the job's by now. Our mapping keeps the inode from being reused. */
static bool has_descriptor(const struct gp_group_file *file, struct stat *about)
{
    return file->fd >= 0 && fstat(file->fd, about) == 0 && gp_file_is_same(about, &file->about);
}

/* Whether the descriptor is still ours, and the file has been neither removed nor truncated. */
static bool is_usable(const struct gp_group_file *file)
{
    struct stat about;
    return has_descriptor(file, &about) && about.st_nlink > 0 && gp_group_file_is_whole(&about);
}

static void free_dead_slots(const struct gp_group_file *file)
{
    struct stat about;

    GP_EACH_SLOT (slot, file->table) {
        uint64_t owner = slot->owner;
        if (owner && !gp_group_file_is_locked(file, owner / 2) && has_descriptor(file, &about))
            atomic_compare_exchange_strong(&slot->owner, &owner, 0);
    }
}

static uint64_t filled_owner(uint64_t ticket)
{
    return 2 * ticket + 1;
}

/* False if the table is full. */
static bool take_slot(struct gp_member *member, struct gp_group_file file, uint64_t ticket)
{
    struct gp_group_table *table = file.table;

    for (unsigned i = 0; i < GP_GROUP_SLOTS; i++) {
        struct gp_slot *slot = &table->slots[i];
        if (!atomic_compare_exchange_strong(&slot->owner, &(uint64_t){0}, 2 * ticket))
            continue;
        for (unsigned used = table->used; used <= i;)
            atomic_compare_exchange_weak(&table->used, &used, i + 1);
        slot->limit = member->limit;
        slot->held = member->held;
        slot->claim = 0;
        slot->answered = member->answered = table->asks;
        slot->waiting = member->waiting;
        slot->pid = getpid();
        read_command(slot->command);
        slot->owner = filled_owner(ticket);

        member->file = file;
        member->slot = slot;
        member->ticket = ticket;
        member->overdue_ask = 0;
        return true;
    }
    return false;
}

/* Returns 0 or an errno, which is EAGAIN if the file is being removed. */
static int try_to_join(struct gp_member *member, int folder, bool is_late)
{
    const char *group = gp_shim_flags->group;
    struct gp_group_file file;

    if (!gp_group_file_open(&file, folder, group, member->uuid, true))
        return errno;
    uint64_t ticket = gp_group_file_lock_ticket(&file);
    int code = !ticket ? errno : is_usable(&file) ? 0 : EAGAIN;
    if (code == EAGAIN && is_late)
        gp_group_file_remove(&file, folder, group, member->uuid);
    if (!code) {
        free_dead_slots(&file);
        code = take_slot(member, file, ticket) ? 0 : EUSERS;
    }
    if (code)
        gp_group_file_close(&file);
    else
        member->notice = gp_group_notice_post(folder, group, member->uuid, &file);
    return code;
}

/* Opening it again would drop our lock, and it could then pass for a new file and be extended. */
static void remove_if_truncated(const struct gp_member *member, int folder)
{
    struct stat about;

    if (member->slot && has_descriptor(&member->file, &about) && !gp_group_file_is_whole(&about))
        gp_group_file_remove(&member->file, folder, gp_shim_flags->group, member->uuid);
}

static bool join_file(struct gp_member *member, struct gp_error *error)
{
    int folder = open_folder(gp_shim_flags->status_dir, true, error), code = EAGAIN;
    if (folder < 0)
        return false;

    remove_if_truncated(member, folder);
    uint64_t deadline = gp_now_ns() + JOIN_TIMEOUT_NS;
    for (int late_tries = 0; code == EAGAIN && late_tries < MAX_LATE_TRIES;) {
        late_tries += gp_now_ns() > deadline;
        if ((code = try_to_join(member, folder, late_tries > 0)) == EAGAIN)
            gp_thread_pause();
    }
    if (code)
        gp_fail(error, "its file in %s: %s", gp_shim_flags->status_dir,
                code == EUSERS ? "it has too many members" : strerror(code));
    else
        gp_group_file_remove_unused(folder, gp_shim_flags->group);
    close(folder);
    return !code;
}

/* The member's former table stays mapped, since the thread that answers asks may sleep on it. */
static bool join(struct gp_member *member)
{
    struct gp_error error;
    bool is_alone = member->slot && member->file.fd < 0;

    member->notice.fd = -1;
    if (join_file(member, &error))
        return true;
    GP_SAY_ONCE("this process cannot join group %s, so it counts only its own memory, and "
                "`growpool top` may not show it: %s; status_dir can name another place",
                gp_shim_flags->group, error.text);
    if (is_alone)
        return true;
    struct gp_group_table *table = gp_pages_get(sizeof *table);
    return table && take_slot(member, (struct gp_group_file){.fd = -1, .table = table}, 1);
}

/* Until they have moved to this member's file too, their memory counts for nothing there. */
static void await_others_moving(const struct gp_member *member,
                                const struct gp_group_notice *former)
{
    const struct gp_group_file *file = &member->file;
    uint64_t deadline = gp_now_ns() + MOVE_TIMEOUT_NS;

    /* The former notice is on another folder if the folder itself was removed. */
    while ((gp_group_has_members_elsewhere(&member->notice, file) ||
            gp_group_has_members_elsewhere(former, file)) &&
           is_usable(file) && gp_now_ns() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = GP_NS_PER_MS}, NULL);
}

struct gp_member *gp_member_join(const char *uuid, uint64_t limit)
{
    struct gp_member *member = calloc(1, sizeof *member);
    if (!member)
        return NULL;

    snprintf(member->uuid, sizeof member->uuid, "%s", uuid);
    member->limit = limit;
    if (!join(member)) {
        free(member);
        return NULL;
    }
    await_others_moving(member, &(struct gp_group_notice){.fd = -1});
    return member;
}

static void wake_members(struct gp_group_table *table)
{
    syscall(SYS_futex, &table->asks, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/* The former table is not touched, since its file may have been truncated. */
static void join_again(struct gp_member *member)
{
    struct gp_member former = *member;
    struct stat about;
    bool is_open = has_descriptor(&former.file, &about);
    bool is_lost = is_open && (about.st_nlink == 0 || !gp_group_file_is_whole(&about));

    if (is_lost)
        GP_SAY_ONCE("the file of group %s was %s %s, so its members make a new one",
                    gp_shim_flags->group,
                    gp_group_file_is_whole(&about) ? "removed from" : "truncated in",
                    gp_shim_flags->status_dir);
    /* The file is the same, so closing this after the join would drop the new lock. */
    if (is_open && !is_lost)
        close(former.file.fd);
    /* If the job has closed that descriptor, the new notice may get its number. */
    if (!gp_fd_is_kept(former.notice.fd, GP_FD_GROUP_NOTICE))
        former.notice.fd = -1;
    join(member);
    gp_group_notice_withdraw(&former.notice);
    if (is_lost)
        wake_members(former.file.table);
    await_others_moving(member, &former.notice);
    gp_group_notice_close(&former.notice);
    /* Only now, so that those who were still in the lost file went on counting our share. */
    if (is_lost && has_descriptor(&former.file, &about))
        close(former.file.fd);
}

/* If we lost our ticket's lock, the slot may be another's by now. */
static bool has_slot(const struct gp_member *member)
{
    return is_usable(&member->file) && member->slot->owner == filled_owner(member->ticket);
}

void gp_member_check(struct gp_member *member)
{
    GP_CANCEL_GUARD();

    member->checked_ns = gp_now_ns();
    for (int moves = 0; moves < MAX_MOVES; moves++) {
        if (is_usable(&member->file) && gp_group_file_is_locked(&member->file, member->ticket) &&
            gp_group_file_read_owner(&member->file, member->slot) == filled_owner(member->ticket))
            return;
        join_again(member);
        if (member->file.fd < 0)
            return;
    }
}

/* Comes just before each use of the table, and may change the member's table and slot. */
static void check_before_use(struct gp_member *member)
{
    if (member->file.fd >= 0 &&
        (gp_now_ns() - member->checked_ns > CHECK_INTERVAL_NS || !has_slot(member)))
        gp_member_check(member);
}

static void add_slot(struct gp_group_sum *sum, const struct gp_slot *slot, uint64_t bytes)
{
    sum->limit = gp_min(sum->limit, slot->limit);
    sum->others += gp_min(bytes, GP_SIZE_MAX);
}

struct gp_group_sum gp_group_peek(const char *status_dir, const char *group, const char *uuid,
                                  uint64_t limit)
{
    GP_CANCEL_GUARD();
    struct gp_group_sum sum = {.limit = limit};
    struct gp_group_file file;
    struct gp_error error;

    int folder = open_folder(status_dir, false, &error);
    if (folder < 0)
        return sum;
    if (gp_group_file_open(&file, folder, group, uuid, false)) {
        GP_EACH_SLOT (slot, file.table)
            if (gp_group_file_has_member(&file, slot))
                add_slot(&sum, slot, slot->held);
        gp_group_file_close(&file);
    }
    close(folder);
    return sum;
}

static struct gp_group_sum sum_slots(const struct gp_member *member)
{
    struct gp_group_sum sum = {.limit = member->limit};

    EACH_OTHER (other, member)
        add_slot(&sum, other, other->held);
    return sum;
}

struct gp_group_sum gp_member_sum(struct gp_member *member, uint64_t wanted)
{
    check_before_use(member);
    struct gp_group_sum sum = sum_slots(member);

    if (wanted != GP_UNLIMITED && gp_group_allowance(sum) >= wanted)
        return sum;
    free_dead_slots(&member->file);
    return sum_slots(member);
}

/* What we may hold if every other claim succeeds. `*has_precedence`: none is in an earlier slot. */
static uint64_t allowance_after_claims(const struct gp_member *member, bool *has_precedence)
{
    struct gp_group_sum sum = {.limit = member->limit};

    *has_precedence = true;
    EACH_OTHER (other, member) {
        uint64_t claim = other->claim; /* first: its owner clears it only after raising `held` */
        add_slot(&sum, other, gp_max(claim, other->held));
        *has_precedence &= claim == 0 || other > member->slot;
    }
    return gp_group_allowance(sum);
}

/*
 * A member writes its claim and then reads the others', so of two that race, at least one sees
 * both. If only one of them fits, the later slot withdraws until the earlier has decided.
 */
bool gp_member_claim(struct gp_member *member, uint64_t bytes, uint64_t tolerance)
{
    uint64_t needed = gp_excess(bytes, tolerance), deadline = 0;
    bool fits, has_precedence;

    if (bytes <= member->held)
        return true;
    for (;; gp_thread_pause()) {
        check_before_use(member);
        member->slot->claim = bytes;
        if ((fits = needed <= allowance_after_claims(member, &has_precedence)))
            break;
        if (!has_precedence)
            member->slot->claim = 0;
        if (needed > gp_group_allowance(gp_member_sum(member, GP_UNLIMITED)))
            break;
        if (deadline == 0)
            deadline = gp_now_ns() + CLAIM_TIMEOUT_NS;
        else if (gp_now_ns() > deadline)
            break;
    }
    if (fits)
        member->slot->held = member->held = bytes;
    member->slot->claim = 0;
    return fits;
}

void gp_member_publish(struct gp_member *member, uint64_t bytes)
{
    if (bytes == member->held)
        return;
    member->held = bytes;
    check_before_use(member);
    member->slot->held = bytes;
}

static void add_holder(struct gp_group_state *state, const struct gp_slot *slot)
{
    struct gp_group_holder holder = {.pid = slot->pid, .held = slot->held};

    if (holder.held == 0)
        return;
    memcpy(holder.command, slot->command, sizeof holder.command - 1);
    state->holders++;
    for (size_t i = 0; i < GP_COUNT(state->largest); i++) {
        if (holder.held > state->largest[i].held) {
            struct gp_group_holder smaller = state->largest[i];
            state->largest[i] = holder;
            holder = smaller;
        }
    }
}

void gp_member_describe(struct gp_member *member, struct gp_group_state *state)
{
    struct gp_group_sum sum = gp_member_sum(member, GP_UNLIMITED);

    *state = (struct gp_group_state){.limit = sum.limit, .others = sum.others};
    memcpy(state->name, gp_shim_flags->group, sizeof state->name);
    EACH_OTHER (other, member)
        add_holder(state, other);
}

unsigned gp_member_ask(struct gp_member *member)
{
    check_before_use(member);
    unsigned ask = ++member->file.table->asks;
    wake_members(member->file.table);
    return ask;
}

unsigned gp_member_latest_ask(struct gp_member *member)
{
    check_before_use(member);
    return member->file.table->asks;
}

void gp_member_answer(struct gp_member *member, const struct gp_group_table *table, unsigned ask)
{
    check_before_use(member);
    if (member->file.table == table)
        member->slot->answered = member->answered = ask;
}

/* The count of asks wraps around. */
static bool is_before(unsigned ask, unsigned other_ask)
{
    return (int)(ask - other_ask) < 0;
}

static bool is_overdue(const struct gp_member *member, const struct gp_slot *other)
{
    return member->overdue_ask != 0 && is_before(other->answered, member->overdue_ask);
}

bool gp_member_is_answered(struct gp_member *member, unsigned ask)
{
    check_before_use(member);
    EACH_OTHER (other, member)
        if (other->held > 0 && is_before(other->answered, ask) && !is_overdue(member, other))
            return false;
    return true;
}

void gp_member_stop_awaiting(struct gp_member *member, unsigned ask)
{
    check_before_use(member);
    if (!is_before(member->file.table->asks, ask)) /* or it was an ask in a former file */
        member->overdue_ask = ask;
}

void gp_member_add_waiting(struct gp_member *member, int threads)
{
    check_before_use(member);
    member->slot->waiting = member->waiting += threads;
}

bool gp_member_must_yield(struct gp_member *member)
{
    check_before_use(member);
    EACH_OTHER (other, member)
        if (other->held > 0 && (other->waiting == 0 || other->owner / 2 > member->ticket))
            return false;
    return member->held > 0;
}

bool gp_group_await_ask(struct gp_group_table *table, unsigned seen, uint64_t timeout_ns)
{
    struct timespec timeout = gp_timespec(timeout_ns);
    return syscall(SYS_futex, &table->asks, FUTEX_WAIT, seen, &timeout, NULL, 0) != 0 &&
           errno == EAGAIN;
}
