/*
 * Direct blocks: those that the driver serves itself, and the ledger only counts. Each is charged
 * its size, except the stream-ordered ones: for those the charge is what the driver's pools hold.
 * Callers hold the ledger's lock from the moment that they find room until the block is added.
 */
#pragma once

#include "pool/ledger.h"

struct gp_direct {
    uint64_t id; /* its address or handle; no two live blocks of a route share one */
    uint64_t size;
    uint64_t serial;
    enum gp_route route;
    /* For the shim's use. */
    bool is_parting;
    void *owner;
};

/* Secures the records for one gp_direct_add(), which then cannot fail. */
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

/* Gives back the pools' idle memory; and the reserve too, if that is what `size` more needs. */
void gp_direct_make_room(struct gp_ledger *ledger, uint64_t size);

/* Each of these then takes again whatever the reserve lacks. */
struct gp_direct *gp_direct_add(struct gp_ledger *ledger, enum gp_route route, uint64_t id,
                                uint64_t size, struct gp_call call);
/* But not this, if the call has no api: room that was found for another block must stay. */
void gp_direct_remove(struct gp_ledger *ledger, struct gp_direct *block, struct gp_call call);
void gp_direct_fail(struct gp_ledger *ledger, enum gp_route route, uint64_t size,
                    struct gp_call call, enum gp_status reason);
/* What the driver's pools hold now. Only their rounding can take the ledger past its limit. */
void gp_direct_set_driver_pools(struct gp_ledger *ledger, uint64_t bytes);
