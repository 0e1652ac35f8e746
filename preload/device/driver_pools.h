/*
 * The driver's own stream-ordered pools, for the calls that ours does not serve. The ledger is
 * charged what they hold, which includes what they keep after a free. They also shrink by
 * themselves at a synchronise, so the charge may be too high until they are next asked, but never
 * too low.
 *
 * A record is never freed, only used again on the same device. The GPU's lock guards it, and
 * callers hold that lock except where noted.
 */
#pragma once

#include "device/gpu.h"

struct gp_driver_pool;

/*
 * These four take the lock themselves. `pool` is NULL for the current one of the stream's device,
 * and `per_thread` tells which form of the call the job made.
 */
CUresult gp_driver_pool_alloc(CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream stream,
                              bool per_thread);
CUresult gp_driver_pool_create(CUmemoryPool *pool, const CUmemPoolProps *properties);
CUresult gp_driver_pool_destroy(CUmemoryPool pool);
void gp_driver_pool_note_trim(CUmemoryPool pool);

/* Whether a request is sure to stay within the limit, but for the driver's rounding. */
bool gp_driver_pool_admits(const struct gp_driver_pool *pool, uint64_t size, bool has_waited);
void gp_driver_pool_note_alloc(struct gp_driver_pool *pool, uint64_t size);
void gp_driver_pool_note_free(struct gp_driver_pool *pool, uint64_t size, struct gp_call call);

void gp_driver_pools_refresh(struct gp_gpu *gpu);
/*
 * Makes them give up what they keep, as the driver does when memory is short. True if that was any.
 */
bool gp_driver_pools_trim(struct gp_gpu *gpu);
