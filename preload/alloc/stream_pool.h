/*
 * serve_stream_ordered: the pool that serves cuMemAllocAsync in place of a device's default pool.
 * Like the driver's, it belongs to the device and outlives every context, so it is never closed.
 */
#pragma once

#include "alloc/pools.h"

struct gp_stream_pool {
    struct gp_cuda_pool base; /* first */
    /* The driver's pool that this one replaces. It is set once, before anything is served. */
    CUmemoryPool _Atomic default_pool;
    CUmemoryPool current_pool;  /* of the device, which the job may have changed to another */
    uint64_t release_threshold; /* applied at each free */
    uint64_t kept_when_idle;    /* the job's threshold, even if that is the default of 0 */
};

/* NULL if `pool` is a context's. */
static inline struct gp_stream_pool *gp_as_stream_pool(struct gp_cuda_pool *pool)
{
    return pool->core.route == GP_STREAM_ORDERED ? (struct gp_stream_pool *)pool : NULL;
}

/* NULL if the GPU has none. It needs no lock. */
struct gp_stream_pool *gp_stream_pool_on(const struct gp_gpu *gpu);

/* With no lock held: */

/*
 * The pool of the stream's device, which is opened if need be. NULL if the driver has to serve the
 * stream: it is invalid or a green context's, or the device has no virtual memory.
 */
struct gp_stream_pool *gp_stream_pool_for(CUstream handle, struct gp_stream *stream);
