/*
 * The driver's own stream-ordered pools, for the calls that ours does not serve. The ledger is
 * charged what they hold, which includes what they keep after a free. They also shrink by
 * themselves at a synchronise, so the charge may be too high until they are next asked, but it is
 * never too low.
 *
 * A record is never freed, only used again on the same device. The GPU's lock guards it.
 */
#pragma once

#include "device/gpu.h"

struct gp_driver_pool {
    struct gp_driver_pool *next;
    struct gp_gpu *gpu;
    CUmemoryPool _Atomic handle; /* NULL once it is destroyed; its blocks live on until freed */
    atomic_bool is_managed; /* its blocks count as managed memory, and the pool itself does not */
    uint64_t live, held;
};

/* With no lock held: */

/*
 * The record of `handle`, or with NULL of the current pool of `device`. `*pool` is NULL for a pool
 * that is on no device of ours: the host's, or an imported one.
 */
CUresult gp_driver_pool_find(CUmemoryPool handle, CUdevice device, struct gp_driver_pool **pool);
/* Gives a record to a pool that the driver has handed to the job, unless it has one. */
CUresult gp_driver_pool_note(CUmemoryPool handle, const CUmemLocation *location,
                             CUmemAllocationType type);
CUresult gp_driver_pool_create(CUmemoryPool *handle, const CUmemPoolProps *properties);
CUresult gp_driver_pool_destroy(CUmemoryPool handle);
void gp_driver_pool_note_trim(CUmemoryPool handle);

/* With the GPU's lock held: */

/*
 * The tolerance for gp_budget_reserve(): how much of a request the pool can be trusted to serve
 * from memory that it keeps. `has_waited`: the request has waited for the queued frees.
 */
uint64_t gp_driver_pool_tolerance(const struct gp_driver_pool *pool, uint64_t size,
                                  bool has_waited);
void gp_driver_pool_note_alloc(struct gp_driver_pool *pool, uint64_t size);
void gp_driver_pool_note_free(struct gp_driver_pool *pool, uint64_t size, struct gp_call call);

/* Asks the GPU's pools what they hold. These two cover the graphs' pool as well. */
void gp_driver_pools_refresh(struct gp_gpu *gpu);
/* Makes them release what they keep, as the driver does when memory is short. True if any did. */
bool gp_driver_pools_trim(struct gp_gpu *gpu);
