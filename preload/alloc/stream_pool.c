#include "alloc/stream_pool.h"

#include "alloc/context_pool.h"
#include "alloc/ordered_frees.h"
#include "base/cancel.h"
#include "driver/context.h"
#include "process/state.h"

static struct gp_stream_pool *_Atomic pools[GP_MAX_DEVICES];

struct gp_stream_pool *gp_stream_pool_on(const struct gp_gpu *gpu)
{
    return atomic_load_explicit(&pools[gp_gpu_device(gpu)], memory_order_acquire);
}

static bool copy_peer_access(struct gp_stream_pool *pool, CUmemoryPool default_pool)
{
    int devices = 0;

    if (gp_is_transient_error(gp_driver()->cuDeviceGetCount(&devices)))
        return false;
    for (CUdevice peer = 0; peer < devices && peer < GP_MAX_DEVICES; peer++) {
        CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = peer};
        CUmemAccess_flags access = CU_MEM_ACCESS_FLAGS_PROT_NONE;
        if (gp_is_transient_error(
                gp_driver()->cuMemPoolGetAccess(&access, default_pool, &location)))
            return false;
        if (access != CU_MEM_ACCESS_FLAGS_PROT_NONE)
            gp_backend_share(&pool->base.backend, peer);
    }
    return true;
}

/* Takes over what the job has set on the driver's pool so far. */
static bool replace_default_pool(struct gp_stream_pool *pool)
{
    const struct gp_driver *driver = gp_driver();
    CUdevice device = gp_gpu_device(pool->base.gpu);
    CUmemoryPool default_pool;
    cuuint64_t threshold = 0;

    if (driver->cuDeviceGetDefaultMemPool(&default_pool, device) != CUDA_SUCCESS ||
        driver->cuDeviceGetMemPool(&pool->current_pool, device) != CUDA_SUCCESS ||
        gp_is_transient_error(driver->cuMemPoolGetAttribute(
            default_pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold)) ||
        !copy_peer_access(pool, default_pool))
        return false;
    /* The driver applies its default of 0 only at a synchronise. At each free it would be slow. */
    pool->release_threshold = threshold ? threshold : GP_UNLIMITED;
    pool->kept_when_idle = threshold;
    pool->default_pool = default_pool;
    return true;
}

static struct gp_stream_pool *open_locked(struct gp_gpu *gpu)
{
    struct gp_stream_pool *pool = gp_stream_pool_on(gpu);

    if (!pool && (pool = gp_cuda_pool_create(gpu, sizeof *pool))) {
        uint64_t max_idle = gp_policy_stream_ordered_max_idle(gp_shim_flags);
        gp_cuda_pool_open(&pool->base, NULL);
        if (max_idle != GP_UNLIMITED)
            gp_pool_set_max_idle(&pool->base.core, max_idle);
        pools[gp_gpu_device(gpu)] = pool;
    }
    return pool && (pool->default_pool || replace_default_pool(pool)) ? pool : NULL;
}

/* False if the GPU can have no such pool. */
static bool prepare(struct gp_gpu *gpu, CUcontext context)
{
    struct gp_context_pool *keeper;

    if (!gp_vmm_is_supported(gp_gpu_device(gpu))) {
        GP_SAY_ONCE("device %d has no virtual memory, so the driver serves its cudaMallocAsync "
                    "despite serve_stream_ordered",
                    gp_gpu_device(gpu));
        return false;
    }
    if (gp_gpu_open(gpu) != CUDA_SUCCESS)
        return false;
    /* The reserve is plain memory, so a context's pool has to take it. */
    if (gp_shim_flags->reserve)
        gp_context_pool_open(gpu, context, &keeper);
    return true;
}

struct gp_stream_pool *gp_stream_pool_for(CUstream handle, struct gp_stream *stream)
{
    if (gp_stream_is_green(handle) || gp_stream_identify(handle, stream) != CUDA_SUCCESS)
        return NULL;
    CUdevice device = gp_context_device(stream->context);
    if (device < 0 || gp_ordered_frees_note_context(stream->context) != CUDA_SUCCESS)
        return NULL;

    struct gp_gpu *gpu = &gp_gpus[device];
    struct gp_stream_pool *pool = gp_stream_pool_on(gpu);
    if (pool && pool->default_pool)
        return pool;
    if (!pool && !prepare(gpu, stream->context))
        return NULL;

    GP_CANCEL_GUARD();
    gp_gpu_lock(gpu);
    pool = open_locked(gpu);
    gp_gpu_unlock(gpu);
    return pool;
}
