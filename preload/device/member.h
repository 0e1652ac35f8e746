/*
 * This process as a member of its group, on one device: its slot in the group's file
 * (base/group_file.h), and admission to the group's limit. That limit is the lowest that any live
 * member asks for. Callers hold the GPU's lock, except where a comment says otherwise.
 *
 * A member that cannot use the file has a table of its own, in which it is alone, and keeps trying.
 */
#pragma once

#include "device/group_notice.h"
#include "trace/event.h"

struct gp_member {
    char uuid[GP_UUID_MAX];
    uint64_t limit; /* that it asks of the group */
    uint64_t held;  /* as the others see it */
    unsigned waiting, answered;

    struct gp_group_file file; /* its descriptor is -1 while the member is alone */
    struct gp_group_notice notice;
    struct gp_slot *slot;
    uint64_t ticket;
    uint64_t checked_ns;
    unsigned overdue_ask; /* of gp_member_stop_awaiting(); 0 if there is none */
};

/* A group on one device, as one process sees it. */
struct gp_group_sum {
    uint64_t limit;  /* GP_UNLIMITED if there is none */
    uint64_t others; /* the bytes that the other members hold */
};

/* The most that this process may hold. */
static inline uint64_t gp_group_allowance(struct gp_group_sum sum)
{
    return sum.limit == GP_UNLIMITED ? GP_UNLIMITED : gp_excess(sum.limit, sum.others);
}

/* Joins the group that the flags name. NULL only if the host has no memory. */
struct gp_member *gp_member_join(const char *uuid, uint64_t limit);
/* The group, for a process that has not joined it on that device. `status_dir` is a pattern. */
struct gp_group_sum gp_group_peek(const char *status_dir, const char *group, const char *uuid,
                                  uint64_t limit);

/*
 * Joins again if the file has been removed or truncated, or the job has closed its descriptor. The
 * functions below do so too. A join waits up to a second for the members of a lost file to follow.
 * Unless it joins, this does not touch the table.
 */
void gp_member_check(struct gp_member *member);
/*
 * Finding the dead members takes a system call for each member. So they may still be counted, as
 * long as the allowance is at least `wanted`. GP_UNLIMITED asks for the exact figures.
 */
struct gp_group_sum gp_member_sum(struct gp_member *member, uint64_t wanted);
/* Raises the member's share to `bytes`, unless that passes the limit by more than `tolerance`. */
bool gp_member_claim(struct gp_member *member, uint64_t bytes, uint64_t tolerance);
/* Sets its share with no check: memory has been given back, or a driver's pool has grown. */
void gp_member_publish(struct gp_member *member, uint64_t bytes);
/* For the record of a refusal. */
void gp_member_describe(struct gp_member *member, struct gp_group_state *state);

/* Asks every member to give back its idle memory. Returns the number of the ask. */
unsigned gp_member_ask(struct gp_member *member);
unsigned gp_member_latest_ask(struct gp_member *member);
/* The member has given back its idle memory for that ask, which it read in `table`. */
void gp_member_answer(struct gp_member *member, const struct gp_group_table *table, unsigned ask);
/* Whether all the others that hold memory have answered that ask, or a later one. */
bool gp_member_is_answered(struct gp_member *member, unsigned ask);
/* A member that has not answered that ask may be stopped. It is not waited for until it has. */
void gp_member_stop_awaiting(struct gp_member *member, unsigned ask);
void gp_member_add_waiting(struct gp_member *member, int threads);
/*
 * Whether every member that holds memory is waiting for more, and this one joined last. None of
 * them will then free anything until one gives up.
 */
bool gp_member_must_yield(struct gp_member *member);

/*
 * With no lock held. True at once if the table has an ask after `seen`. Otherwise it sleeps until
 * the next one, or for that long, and returns false.
 */
bool gp_group_await_ask(struct gp_group_table *table, unsigned seen, uint64_t timeout_ns);
