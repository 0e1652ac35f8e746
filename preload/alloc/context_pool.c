#include "alloc/context_pool.h"

#include "base/cancel.h"
#include "driver/context.h"
#include "process/state.h"

static struct gp_context_pool *_Atomic records[GP_MAX_DEVICES];

struct gp_context_pool *gp_context_pools_on(const struct gp_gpu *gpu)
{
    return atomic_load_explicit(&records[gp_gpu_device(gpu)], memory_order_acquire);
}

/* With a `context` of NULL, it finds a closed record. */
static struct gp_context_pool *record_of(const struct gp_gpu *gpu, CUcontext context)
{
    struct gp_context_pool *pool = gp_context_pools_on(gpu);
    while (pool && pool->context != context)
        pool = pool->next;
    return pool;
}

struct gp_context_pool *gp_context_pool_find(const struct gp_gpu *gpu, CUcontext context)
{
    assert(gp_lock_is_held(&gpu->lock) && context);
    return record_of(gpu, context);
}

static struct gp_context_pool *closed_record(struct gp_gpu *gpu)
{
    struct gp_context_pool *pool = record_of(gpu, NULL);

    if (!pool && (pool = gp_cuda_pool_create(gpu, sizeof *pool))) {
        pool->next = gp_context_pools_on(gpu);
        records[gp_gpu_device(gpu)] = pool;
    }
    return pool;
}

static void init_fence(struct gp_context_pool *pool, CUcontext context)
{
    struct gp_stream all_streams = {.context = context};
    /* Where every free goes back to the driver, there is no reuse to order. */
    bool is_wanted = gp_shim_flags->free_mode == GP_FREE_ORDERED &&
                     pool->base.core.policy.placement != GP_NO_REUSE;

    pool->fence_lane = GP_CLEAN;
    if (is_wanted && gp_pool_is_stitched(&pool->base.core)) {
        pool->fence_lane = gp_stream_events_lane(&pool->base.streams, all_streams);
        is_wanted = pool->fence_lane != GP_CLEAN;
    }
    gp_fence_init(&pool->fence, context, is_wanted);
}

/* Fails if the context has been destroyed, or a kernel has faulted in it. */
static CUresult check_context(CUcontext context)
{
    size_t free_bytes, total;
    bool pushed;
    CUresult result = gp_context_enter(context, &pushed);

    if (result == CUDA_SUCCESS)
        result = gp_driver()->cuMemGetInfo_v2(&free_bytes, &total);
    gp_context_leave(pushed);
    return result;
}

static CUresult open_locked(struct gp_gpu *gpu, CUcontext context, struct gp_context_pool **opened)
{
    if ((*opened = gp_context_pool_find(gpu, context)))
        return CUDA_SUCCESS;

    CUresult result = check_context(context);
    if (result != CUDA_SUCCESS)
        return result;
    struct gp_context_pool *pool = closed_record(gpu);
    if (!pool)
        return CUDA_ERROR_OUT_OF_MEMORY;

    gp_cuda_pool_open(&pool->base, context);
    init_fence(pool, context);
    pool->context = context;
    *opened = pool;
    return CUDA_SUCCESS;
}

CUresult gp_context_pool_open(struct gp_gpu *gpu, CUcontext context, struct gp_context_pool **pool)
{
    if ((*pool = record_of(gpu, context)))
        return CUDA_SUCCESS;
    if (gp_shim_flags->stitched && !gp_vmm_is_supported(gp_gpu_device(gpu))) {
        GP_SAY_ONCE("device %d has no virtual memory; turn off use_virtual_memory_auto_growth",
                    gp_gpu_device(gpu));
        return CUDA_ERROR_NOT_SUPPORTED;
    }

    GP_CANCEL_GUARD();
    gp_gpu_lock(gpu);
    CUresult result = open_locked(gpu, context, pool);
    gp_gpu_unlock(gpu);
    return result;
}

void gp_context_pool_close(const struct gp_gpu *gpu, CUcontext context)
{
    struct gp_context_pool *pool = gp_context_pool_find(gpu, context);
    if (!pool)
        return;
    pool->context = NULL;
    pool->fence = (struct gp_fence){0};
    gp_cuda_pool_close(&pool->base);
}
