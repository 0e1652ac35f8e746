/*
 * Tells a leak from what only looks like one. Time is counted in a device's allocations, and split
 * into 16 to 32 equal windows, which double in length as the job goes on. A stack's floor in a
 * window is the least that it held there, which leaves out short-lived blocks. A leak is a floor
 * that keeps rising after the warm-up, while no other stack's falls to match. If the job's last
 * phase is of another kind, such as an evaluation or a run of out-of-memory errors, the phase
 * before it is also judged alone. A leak that begins too late for the windows is found from the
 * times of its first and last allocations.
 */
#pragma once

#include "base/base.h"

#define GP_WINDOWS 32

struct gp_amount {
    uint64_t bytes, blocks;
};

/* A zeroed clock is at the start. */
struct gp_leak_clock {
    uint64_t allocations;
    unsigned shift; /* a window is 1 << shift allocations long */
    /* The latest series of out-of-memory errors, or 0. A pause of half the run ends a series. */
    uint64_t first_error, last_error;
};

/* One stack's. It starts zeroed. */
struct gp_floors {
    struct gp_amount least[GP_WINDOWS];
    unsigned window, shift; /* the last window that is set, and the clock's shift at that time */
    uint64_t smallest;      /* of its blocks */
    uint64_t last_frees[2]; /* the two latest times at which it freed, the later first */
    uint64_t allocations;
    uint64_t first_allocation, last_allocation; /* their times */
};

static inline void gp_leak_clock_tick(struct gp_leak_clock *clock)
{
    clock->shift += ++clock->allocations >> clock->shift == GP_WINDOWS;
}

/* The job has been given an out-of-memory error. */
void gp_leak_clock_note_error(struct gp_leak_clock *clock);

/* Call at each change in what the stack holds. */
void gp_floors_update(struct gp_floors *floors, struct gp_leak_clock clock, struct gp_amount before,
                      struct gp_amount after);

/* A stack, for gp_leaks_find(). */
struct gp_leak_candidate {
    const struct gp_floors *floors;
    struct gp_amount now, at_last_allocation;
    const void *key; /* for the caller */

    /* The results. Growth is 0 unless it is a leak. */
    struct gp_amount growth;
    uint64_t after_warmup; /* bytes */
    unsigned rises;
};

/* Takes all of a device's stacks, and reorders them. */
void gp_leaks_find(struct gp_leak_candidate *stacks, size_t count, struct gp_leak_clock clock);
