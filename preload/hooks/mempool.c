/*
 * The calls on a memory pool. Each goes to the driver, which checks it and still serves graphs from
 * that pool, and then acts on ours too if the pool is a default one that we stand in for.
 */
#include "alloc/context_pool.h"
#include "device/driver_pools.h"
#include "driver/driver.h"

/* Locked. `device` is used if `pool` is NULL. */
static struct gp_context *standing_in_for(CUmemoryPool pool, CUdevice device)
{
    for (struct gp_context *record = gp_contexts(); record; record = record->next) {
        if (!record->stream_ordered)
            continue;
        gp_gpu_lock(record->gpu);
        if (pool ? record->default_pool == pool : record->gpu->ledger.device == device)
            return record;
        gp_context_unlock(record);
    }
    return NULL;
}

static struct gp_gauge *gauge_of(struct gp_context *record, CUmemPool_attribute attribute)
{
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
        return &record->pool.stitched.backed;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        return &record->pool.requested;
    default:
        return NULL;
    }
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    CUresult result = gp_driver()->cuMemPoolGetAttribute(pool, attribute, value);
    struct gp_context *record = result == CUDA_SUCCESS ? standing_in_for(pool, -1) : NULL;
    if (!record)
        return result;

    const struct gp_gauge *gauge = gauge_of(record, attribute);
    bool high = attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH ||
                attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH;
    if (gauge)
        *(cuuint64_t *)value += high ? gauge->peak : gauge->now;
    gp_context_unlock(record);
    return result;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    CUresult result = gp_driver()->cuMemPoolSetAttribute(pool, attribute, value);
    struct gp_context *record = result == CUDA_SUCCESS ? standing_in_for(pool, -1) : NULL;
    if (!record)
        return result;

    /* All that the driver lets a caller do to a gauge is reset its peak. */
    struct gp_gauge *gauge = gauge_of(record, attribute);
    if (gauge)
        gauge->peak = gauge->now;
    else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        record->release_threshold = *(cuuint64_t *)value;
    gp_context_unlock(record);
    return result;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep)
{
    CUresult result = gp_driver()->cuMemPoolTrimTo(pool, keep);
    gp_driver_pool_note_trim(pool);
    struct gp_context *record = result == CUDA_SUCCESS ? standing_in_for(pool, -1) : NULL;
    if (!record)
        return result;

    gp_context_poll(record);
    gp_pool_trim_to(&record->pool, keep);
    gp_context_unlock(record);
    return result;
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *grants, size_t count)
{
    CUresult result = gp_driver()->cuMemPoolSetAccess(pool, grants, count);
    struct gp_context *record = result == CUDA_SUCCESS ? standing_in_for(pool, -1) : NULL;
    if (!record)
        return result;

    for (const CUmemAccessDesc *grant = grants; grant < grants + count && !result; grant++)
        if (grant->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
            grant->location.id < GP_MAX_DEVICES)
            result = gp_virtual_share(&record->backend.virtual_memory, &record->pool,
                                      grant->location.id, grant->flags != 0);
    gp_context_unlock(record);
    return result;
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool)
{
    CUresult result = gp_driver()->cuDeviceSetMemPool(device, pool);
    struct gp_context *record = result == CUDA_SUCCESS ? standing_in_for(NULL, device) : NULL;
    if (record) {
        record->current_pool = pool;
        gp_context_unlock(record);
    }
    return result;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    return gp_driver_pool_create(pool, properties);
}

/* Destroying a device's current pool makes the default one current again. */
CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    CUresult result = gp_driver_pool_destroy(pool);

    for (struct gp_context *record = gp_contexts(); record && !result; record = record->next) {
        gp_gpu_lock(record->gpu);
        if (record->current_pool == pool)
            record->current_pool = record->default_pool;
        gp_context_unlock(record);
    }
    return result;
}
