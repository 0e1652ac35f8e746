/*
 * The default strategy. Every block is one driver allocation of the size asked for, as it is with
 * no shim. A freed one is kept, and reused whole for a request that is at most a ninth smaller. So
 * live blocks never take over 9/8 of what they would on the bare driver, and all else can be
 * released.
 *
 * A release waits for the GPU, so the caller decides when to make one, by gp_pool_evict(). This
 * file only says how much should go.
 */
#pragma once

#include "pool/types.h"

/* The hole to serve a rounded `size` from, and the bytes to take of it; or NULL. */
struct gp_block *gp_caching_find(const struct gp_pool *pool, uint64_t size, uint64_t *take);

/*
 * By how much `size` more would take the device past the bound: 1.25 times its peak of live bytes,
 * and 32 MiB. An eighth of the card is always left for what no hook sees, such as loading a module.
 */
static inline uint64_t gp_caching_excess(const struct gp_ledger *ledger, uint64_t size)
{
    const struct gp_usage *usage = &ledger->usage;
    uint64_t peak = gp_max(usage->requested.peak, usage->requested.now + size);
    uint64_t ceiling = ledger->capacity ? ledger->capacity - ledger->capacity / 8 : GP_UNLIMITED;
    return gp_excess(usage->reserved.now + size, gp_min(peak + peak / 4 + 32 * GP_MIB, ceiling));
}

/* The idle bytes that the pool may keep, if the device is to hold `size` more. */
uint64_t gp_caching_allowance(const struct gp_pool *pool, uint64_t size);
/* Whether idle chunks should go before a request. `pool` is NULL if the driver serves it. */
bool gp_caching_needs_eviction(const struct gp_ledger *ledger, const struct gp_pool *pool,
                               uint64_t size);
