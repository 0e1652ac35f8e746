/*
 * The calls on a memory pool. Each goes to the driver, which checks it and still serves graphs from
 * that pool. If ours replaces that pool (alloc/stream_pool.h), the call then acts on ours too.
 */
#include "alloc/stream_pool.h"
#include "device/driver_pools.h"

/* Our pool that replaces `handle`, if the driver's call on it has succeeded; else NULL. */
static struct gp_stream_pool *replacement_of(CUmemoryPool handle, CUresult result)
{
    struct gp_stream_pool *found = NULL;

    for (struct gp_gpu *gpu = NULL; result == CUDA_SUCCESS && !found && (gpu = gp_gpu_next(gpu));) {
        /* Under the lock: a pool that is opening may have copied the setting before the call. */
        gp_gpu_lock(gpu);
        struct gp_stream_pool *pool = gp_stream_pool_on(gpu);
        found = pool && pool->default_pool == handle ? pool : NULL;
        gp_gpu_unlock(gpu);
    }
    return found;
}

static struct gp_gauge *gauge_of(struct gp_stream_pool *pool, CUmemPool_attribute attribute)
{
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
        return &pool->base.core.stitched.committed;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        return &pool->base.core.requested;
    default:
        return NULL;
    }
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value)
{
    CUresult result = gp_driver()->cuMemPoolGetAttribute(handle, attribute, value);
    struct gp_stream_pool *pool = replacement_of(handle, result);
    const struct gp_gauge *gauge = pool ? gauge_of(pool, attribute) : NULL;
    if (!gauge)
        return result;

    bool is_peak = attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH ||
                   attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH;
    gp_gpu_lock(pool->base.gpu);
    *(cuuint64_t *)value += is_peak ? gauge->peak : gauge->now;
    gp_gpu_unlock(pool->base.gpu);
    return result;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value)
{
    CUresult result = gp_driver()->cuMemPoolSetAttribute(handle, attribute, value);
    struct gp_stream_pool *pool = replacement_of(handle, result);
    if (!pool)
        return result;

    struct gp_gauge *gauge = gauge_of(pool, attribute);
    gp_gpu_lock(pool->base.gpu);
    if (gauge) /* all that the driver lets a caller do to one is to reset its peak */
        gauge->peak = gauge->now;
    else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        pool->release_threshold = pool->kept_when_idle = *(cuuint64_t *)value;
    gp_gpu_unlock(pool->base.gpu);
    return result;
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep)
{
    CUresult result = gp_driver()->cuMemPoolTrimTo(handle, keep);
    gp_driver_pool_note_trim(handle);
    struct gp_stream_pool *pool = replacement_of(handle, result);
    if (!pool)
        return result;

    gp_gpu_lock(pool->base.gpu);
    gp_cuda_pool_poll(&pool->base);
    gp_pool_trim_to(&pool->base.core, keep);
    gp_gpu_unlock(pool->base.gpu);
    return result;
}

CUresult cuMemPoolSetAccess(CUmemoryPool handle, const CUmemAccessDesc *grants, size_t count)
{
    CUresult result = gp_driver()->cuMemPoolSetAccess(handle, grants, count);
    struct gp_stream_pool *pool = replacement_of(handle, result);
    if (!pool)
        return result;

    gp_gpu_lock(pool->base.gpu);
    for (const CUmemAccessDesc *grant = grants; grant < grants + count && !result; grant++) {
        CUdevice peer = gp_location_device(&grant->location);
        if (peer >= 0 && peer < GP_MAX_DEVICES)
            result =
                gp_vmm_share(&pool->base.backend.vmm, &pool->base.core, peer, grant->flags != 0);
    }
    gp_gpu_unlock(pool->base.gpu);
    return result;
}

static CUresult note_current(CUdevice device, CUmemoryPool handle, CUresult result)
{
    struct gp_gpu *gpu = result == CUDA_SUCCESS ? gp_gpu_in_use(device) : NULL;
    if (!gpu)
        return result;

    gp_gpu_lock(gpu);
    struct gp_stream_pool *pool = gp_stream_pool_on(gpu);
    if (pool)
        pool->current_pool = handle;
    gp_gpu_unlock(gpu);
    return result;
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool handle)
{
    return note_current(device, handle, gp_driver()->cuDeviceSetMemPool(device, handle));
}

/* The location may be a locality domain that is the whole device, so the driver is asked. */
CUresult cuMemSetMemPool(CUmemLocation *location, CUmemAllocationType type, CUmemoryPool handle)
{
    CUresult result = gp_driver()->cuMemSetMemPool(location, type, handle);
    if (result != CUDA_SUCCESS || type != CU_MEM_ALLOCATION_TYPE_PINNED)
        return result;

    CUdevice device = gp_location_device(location);
    if (device >= 0)
        gp_driver()->cuDeviceGetMemPool(&handle, device);
    return note_current(device, handle, result);
}

CUresult cuMemGetMemPool(CUmemoryPool *handle, CUmemLocation *location, CUmemAllocationType type)
{
    CUresult result = gp_driver()->cuMemGetMemPool(handle, location, type);
    return result ? result : gp_driver_pool_note(*handle, location, type);
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *handle, CUmemLocation *location,
                                CUmemAllocationType type)
{
    CUresult result = gp_driver()->cuMemGetDefaultMemPool(handle, location, type);
    return result ? result : gp_driver_pool_note(*handle, location, type);
}

CUresult cuMemPoolCreate(CUmemoryPool *handle, const CUmemPoolProps *properties)
{
    return gp_driver_pool_create(handle, properties);
}

/* Destroying a device's current pool makes the default one current again. */
CUresult cuMemPoolDestroy(CUmemoryPool handle)
{
    CUresult result = gp_driver_pool_destroy(handle);
    if (result != CUDA_SUCCESS)
        return result;

    GP_EACH_GPU (gpu) {
        gp_gpu_lock(gpu);
        struct gp_stream_pool *pool = gp_stream_pool_on(gpu);
        if (pool && pool->current_pool == handle)
            pool->current_pool = pool->default_pool;
        gp_gpu_unlock(gpu);
    }
    return result;
}
