/*
 * One device's account: what its pools hold and have handed out, against the limit. The ledger and
 * all its pools are guarded by one lock, which is the caller's. Events are reported under it, so
 * their order is the order in which things happened.
 */
#pragma once

#include "trace/event.h"

#include <sys/queue.h>

struct gp_gauge {
    uint64_t now, peak;
};

struct gp_usage {
    struct gp_gauge requested; /* live blocks, as asked for */
    struct gp_gauge allocated; /* live blocks, rounded */
    struct gp_gauge reserved;  /* chunks */
    uint64_t allocations, frees, failures;
    uint64_t chunks_obtained, chunks_released; /* a stitched pool's pages are its chunks */
    uint64_t pages_aliased;                    /* mapped again, in views */
};

struct gp_ledger {
    int device;
    uint64_t limit; /* GP_UNLIMITED if none */
    struct gp_usage usage;
    LIST_HEAD(, gp_pool) pools;
    void (*watch)(struct gp_event *event); /* may be NULL */
};

static inline void gp_gauge_add(struct gp_gauge *gauge, uint64_t bytes)
{
    gauge->now += bytes;
    gauge->peak = gp_max(gauge->peak, gauge->now);
}

/* `limit` is the flag's value, where 0 means none. */
static inline void gp_ledger_init(struct gp_ledger *ledger, int device, uint64_t limit)
{
    *ledger = (struct gp_ledger){.device = device, .limit = limit ? limit : GP_UNLIMITED};
}

/* Bytes that the limit still allows. */
static inline uint64_t gp_ledger_room(const struct gp_ledger *ledger)
{
    return ledger->limit - ledger->usage.reserved.now;
}
