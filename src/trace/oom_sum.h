/* The terms that a verdict on a refusal, and the advice on it, are worked out from. */
#pragma once

#include "trace/oom_cause.h"

/* Managed memory counts towards the limit, but need not be on the device. */
struct gp_oom_sum {
    const struct gp_oom_state *state;
    uint64_t request;    /* what the driver was asked for, or would have been */
    uint64_t live, held; /* both with what has spilled */
    uint64_t bound;      /* the limit, or else the device's capacity; and the host pages */
    uint64_t unseen;     /* within that bound, but not in the ledger */
    bool is_for_pool;    /* the request came by a route that a pool can serve */
    bool by_limit;
    bool by_group; /* the limit is the group's, and `unseen` is its other members' */

    /* If the cache's tensors are known, `live` is tensors + cached + other. Else those are 0. */
    bool sees_tensors;
    uint64_t tensors, cached, other;
    uint64_t wanted; /* the tensor that the request was for, if that is known; else the request */
    uint64_t need;   /* what the job would hold if nothing were wasted, with `unseen` */
};

/* Whether the framework's own memory fraction refused the request. Its size is not known. */
static inline bool gp_oom_by_own_cap(const struct gp_oom_sum *sum)
{
    return sum->bound == GP_UNLIMITED;
}

/* What `need` is compared with. A framework's own cap has at least let its cache get this far. */
static inline uint64_t gp_oom_room(const struct gp_oom_sum *sum)
{
    return gp_oom_by_own_cap(sum) ? sum->live : sum->bound;
}

/* Whether the request would still not fit if the shim's own pools wasted nothing. */
static inline bool gp_oom_driver_pools_are_in_the_way(const struct gp_oom_sum *sum)
{
    return sum->live + sum->request + sum->unseen + sum->state->driver_idle > sum->bound;
}

/* Fills in the advice, and what goes with it, for the explanation's cause. */
void gp_oom_advise(struct gp_oom_explanation *explanation, const struct gp_oom_sum *sum,
                   const struct gp_flags *flags);
