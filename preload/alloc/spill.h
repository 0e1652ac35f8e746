/*
 * --spill: the last step for a request that finds no room. It is tried once more, and may then take
 * host pages for what the device lacks (pool/spill.h).
 */
#pragma once

#include "alloc/pools.h"

/* With the GPU's lock held. `pool` is NULL if the driver serves the request, which cannot spill. */
static inline bool gp_spill_may_serve(const struct gp_cuda_pool *pool, uint64_t size)
{
    uint64_t on_host = pool ? gp_pool_host_capacity(&pool->core) : 0;
    return on_host > 0 &&
           size <= gp_min(pool->gpu->ledger.capacity, pool->gpu->ledger.limit) + on_host;
}

/* With the same lock. How much more the pool may spill. */
static inline uint64_t gp_spill_room(const struct gp_cuda_pool *pool)
{
    const struct gp_host_pages *host = pool ? &pool->core.stitched.host : NULL;
    return host && gp_pool_is_stitched(&pool->core) ? gp_excess(host->capacity, host->in_use) : 0;
}

/* With the same lock. Whether the pool has spilled lately, and could spill `shortfall` more. */
static inline bool gp_spill_is_under_way(const struct gp_cuda_pool *pool, uint64_t shortfall)
{
    return pool && pool->core.stitched.host.committed.now > 0 && shortfall <= gp_spill_room(pool);
}

/* The rest are for a job with --spill, and are called with no lock held. */

/*
 * Before the last attempt. False if the job is to get "out of memory" instead, so that the cache
 * that asked gives back what it can and asks again. That is not recorded as a refusal.
 */
bool gp_spill_begin(struct gp_gpu *gpu, uint64_t size);
/* Whether this thread's request is the one that follows such a flush. */
bool gp_spill_follows_flush(void);
/* After a request's last attempt, whether or not that was one to spill. */
void gp_spill_end(bool is_served);
