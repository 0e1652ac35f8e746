/*
 * Direct blocks: those that the driver serves itself, and the ledger only counts. Each is charged
 * its size, except stream-ordered blocks and graphs': their charge is what the driver's pools hold.
 * Callers hold the ledger's lock from gp_budget_reserve() until the block is added.
 */
#pragma once

#include "pool/budget.h"

struct gp_direct {
    uint64_t id; /* its address or handle; no two live blocks of a route share one */
    uint64_t size;
    uint64_t serial;
    enum gp_route route;
    bool is_segment; /* see tensors.h */
    /* For the shim's use. */
    bool is_being_freed;
    void *owner;
    const void *graph; /* that a graph's block dies with; NULL once a launch has given it memory */
};

/* Reserves records for one gp_direct_add(), which then cannot fail. */
static inline bool gp_direct_prepare(struct gp_ledger *ledger, enum gp_route route)
{
    return gp_slab_reserve(&ledger->direct_records, 1) &&
           gp_map_reserve(&ledger->direct[route].blocks);
}

static inline struct gp_direct *gp_direct_find(const struct gp_ledger *ledger, enum gp_route route,
                                               uint64_t id)
{
    return gp_map_get(&ledger->direct[route].blocks, id);
}

/* What the route is charged beyond its live blocks. */
static inline uint64_t gp_direct_idle(const struct gp_ledger *ledger, enum gp_route route)
{
    return gp_excess(ledger->direct[route].charged, ledger->direct[route].live);
}

/* Gives back the pools' idle memory; and the reserve too, if that is what `size` more needs. */
void gp_direct_make_room(struct gp_ledger *ledger, uint64_t size);

/*
 * Adds a block, and refills the reserve. Unless the block is in a pool of the driver's, the caller
 * has reserved its size in the budget.
 */
struct gp_direct *gp_direct_add(struct gp_ledger *ledger, enum gp_route route, uint64_t id,
                                uint64_t size, struct gp_call call);
/*
 * Removes the block and refills the reserve. GP_API_NONE skips the refill, which could take memory
 * that was just cleared for a pending allocation.
 */
void gp_direct_remove(struct gp_ledger *ledger, struct gp_direct *block, struct gp_call call);
/* Counts a failed request, and refills the reserve. */
void gp_direct_fail(struct gp_ledger *ledger, enum gp_route route, uint64_t size,
                    struct gp_call call, enum gp_status reason);
/* What the driver's pools of that route hold now. Only their rounding can pass the limit. */
void gp_direct_set_driver_pools(struct gp_ledger *ledger, enum gp_route route, uint64_t bytes);
