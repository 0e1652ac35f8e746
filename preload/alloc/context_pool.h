/* The pool that serves cuMemAlloc in one context. It is closed when the context is destroyed. */
#pragma once

#include "alloc/pools.h"
#include "sync/fence.h"

struct gp_context_pool {
    struct gp_cuda_pool base; /* first */
    struct gp_context_pool *next;
    CUcontext _Atomic context; /* NULL while closed. It changes only under the GPU's lock */
    struct gp_fence fence;
    uint16_t fence_lane; /* in a stitched pool, the lane of what is freed behind the fence */
    uint64_t captures_seen, last_captured_serial; /* for segments.h */
};

/* NULL if `pool` is the stream-ordered one. */
static inline struct gp_context_pool *gp_as_context_pool(struct gp_cuda_pool *pool)
{
    return pool->core.route == GP_PLAIN ? (struct gp_context_pool *)pool : NULL;
}

/* The first of the GPU's records, open or closed. Any thread may walk the list. */
struct gp_context_pool *gp_context_pools_on(const struct gp_gpu *gpu);

/* With the GPU's lock held: */

/* NULL if the context has no pool. */
struct gp_context_pool *gp_context_pool_find(const struct gp_gpu *gpu, CUcontext context);
/* The driver has destroyed the context. */
void gp_context_pool_close(const struct gp_gpu *gpu, CUcontext context);

/* With no lock held, once the GPU is open: */

/* Opens the context's pool, unless it is open. It may be closed again by the time of its use. */
CUresult gp_context_pool_open(struct gp_gpu *gpu, CUcontext context, struct gp_context_pool **pool);
