#include "device/driver_pools.h"

#include "base/cancel.h"
#include "device/graph_pool.h"
#include "pool/direct.h"
#include "process/state.h"

#include <stdlib.h>

static struct gp_driver_pool *_Atomic records;

static struct gp_driver_pool *next_on(const struct gp_gpu *gpu, struct gp_driver_pool *pool)
{
    for (pool = pool ? pool->next : records; pool && pool->gpu != gpu;)
        pool = pool->next;
    return pool;
}

#define EACH_POOL(pool, gpu)                                                                       \
    for (struct gp_driver_pool * (pool) = next_on(gpu, NULL); pool; (pool) = next_on(gpu, pool))

static struct gp_driver_pool *record_of(CUmemoryPool handle)
{
    struct gp_driver_pool *pool = handle ? records : NULL;
    while (pool && pool->handle != handle)
        pool = pool->next;
    return pool;
}

/* Takes the lock. NULL if the host has no memory. */
static struct gp_driver_pool *add_record(CUmemoryPool handle, CUdevice device, bool is_managed)
{
    struct gp_gpu *gpu = &gp_gpus[device];

    gp_gpu_lock(gpu);
    struct gp_driver_pool *pool = record_of(handle);
    EACH_POOL (spare, gpu)
        if (!pool && !spare->handle && spare->held == 0)
            pool = spare;
    if (!pool && (pool = calloc(1, sizeof *pool))) {
        pool->gpu = gpu;
        pool->next = records;
        while (!atomic_compare_exchange_weak(&records, &pool->next, pool))
            continue;
    }
    if (pool) {
        pool->is_managed = is_managed;
        pool->handle = handle;
    }
    gp_gpu_unlock(gpu);
    return pool;
}

static uint64_t held_on(const struct gp_gpu *gpu)
{
    uint64_t held = 0;
    EACH_POOL (pool, gpu)
        held += pool->held;
    return held;
}

/* If the driver will not say, the last figure stands. */
static void measure(struct gp_driver_pool *pool)
{
    cuuint64_t reserved = pool->handle ? pool->held : 0;
    CUstreamCaptureMode mode = gp_driver_relax();

    if (pool->handle)
        gp_driver()->cuMemPoolGetAttribute(pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                                           &reserved);
    gp_driver_restore_mode(mode);
    pool->held = gp_max(reserved, pool->live);
}

static void recharge(struct gp_driver_pool *pool)
{
    if (pool->is_managed)
        return;
    measure(pool);
    if (pool->gpu->in_use)
        gp_direct_set_driver_pools(&pool->gpu->ledger, GP_STREAM_ORDERED, held_on(pool->gpu));
}

uint64_t gp_driver_pool_tolerance(const struct gp_driver_pool *pool, uint64_t size, bool has_waited)
{
    const struct gp_ledger *ledger = &pool->gpu->ledger;
    struct gp_driver_frees *frees = &pool->gpu->driver_frees;
    uint64_t allowance = gp_gpu_allowance(pool->gpu, size);
    uint64_t room = gp_excess(allowance, ledger->admitted), idle = pool->held - pool->live;

    if (size <= room)
        return 0;
    /*
     * Other streams cannot use a free that is still queued, so those are waited for first; but only
     * once, since threads keep queueing more.
     */
    if (gp_driver_frees_poll(frees, UINT64_MAX) && !has_waited)
        return 0;
    /*
     * We cannot know beforehand whether the pool will use what it keeps, or grow. A request of at
     * most one step is trusted to it. A larger one may count on the rest of the pool's last step,
     * less the frees that are still queued, if the steps that it needs beyond that fit. Either way,
     * a wrong guess costs one step.
     */
    if (size <= GP_DRIVER_POOL_STEP)
        return gp_excess(ledger->admitted, allowance) < GP_DRIVER_POOL_STEP ? idle : 0;
    uint64_t usable =
        gp_min(gp_excess(idle, gp_driver_frees_queued_bytes(frees)), GP_DRIVER_POOL_STEP);
    return gp_round_up(size - usable, GP_DRIVER_POOL_STEP) <= room ? usable : 0;
}

void gp_driver_pool_note_alloc(struct gp_driver_pool *pool, uint64_t size)
{
    pool->live += size;
    recharge(pool);
}

void gp_driver_pool_note_free(struct gp_driver_pool *pool, uint64_t size, struct gp_call call)
{
    pool->live -= size;
    if (call.api == GP_API_NONE)
        return; /* the allocation that found the block gone measures the pool next */
    if (call.api != GP_API_MEM_FREE_ASYNC || !pool->handle)
        recharge(pool);
    /* With no limit, it is the driver that refuses, and it waits for its own frees. */
    if (call.api == GP_API_MEM_FREE_ASYNC && gp_gpu_is_limited(pool->gpu))
        gp_driver_frees_note(&pool->gpu->driver_frees, gp_gpu_device(pool->gpu),
                             (CUstream)call.stream, size);
}

static void measure_all(struct gp_gpu *gpu, bool trim)
{
    if (held_on(gpu) == 0)
        return;
    CUstreamCaptureMode mode = gp_driver_relax();
    EACH_POOL (pool, gpu) {
        if (trim && pool->handle && pool->held > pool->live)
            gp_driver()->cuMemPoolTrimTo(pool->handle, 0);
        if (pool->held > 0)
            measure(pool);
    }
    gp_driver_restore_mode(mode);
    gp_direct_set_driver_pools(&gpu->ledger, GP_STREAM_ORDERED, held_on(gpu));
}

void gp_driver_pools_refresh(struct gp_gpu *gpu)
{
    measure_all(gpu, false);
    gp_graph_pool_refresh(gpu);
}

bool gp_driver_pools_trim(struct gp_gpu *gpu)
{
    uint64_t before = held_on(gpu);
    measure_all(gpu, true);
    return gp_graph_pool_trim(gpu) || held_on(gpu) < before;
}

/* Adds a record if `handle` is that device's default pool. */
static CUresult try_default(CUmemoryPool handle, CUdevice device, struct gp_driver_pool **pool)
{
    CUmemoryPool found;
    CUresult result = gp_driver()->cuDeviceGetDefaultMemPool(&found, device);
    if (result == CUDA_SUCCESS && found == handle && !(*pool = add_record(handle, device, false)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return result;
}

CUresult gp_driver_pool_find(CUmemoryPool handle, CUdevice device, struct gp_driver_pool **pool)
{
    CUresult result = handle ? CUDA_SUCCESS : gp_driver()->cuDeviceGetMemPool(&handle, device);
    int count = 0;

    if ((*pool = record_of(handle)) || result != CUDA_SUCCESS)
        return result;
    /* Every other call that gives the job a pool adds a record, so this is a device's default. */
    result = try_default(handle, device, pool);
    if (!*pool && !gp_is_transient_error(result))
        result = gp_driver()->cuDeviceGetCount(&count);
    for (device = 0;
         device < count && device < GP_MAX_DEVICES && !*pool && !gp_is_transient_error(result);
         device++)
        result = try_default(handle, device, pool);
    return result;
}

CUresult gp_driver_pool_note(CUmemoryPool handle, const CUmemLocation *location,
                             CUmemAllocationType type)
{
    bool is_managed = type == CU_MEM_ALLOCATION_TYPE_MANAGED;
    /* A managed pool is charged to no device, so any device's lock can guard its record. */
    CUdevice device = is_managed ? 0 : gp_location_device(location);

    if (gp_shim_state == GP_SHIM_OFF || device < 0 || device >= GP_MAX_DEVICES || record_of(handle))
        return CUDA_SUCCESS;
    return add_record(handle, device, is_managed) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult gp_driver_pool_create(CUmemoryPool *handle, const CUmemPoolProps *properties)
{
    CUresult result = gp_driver()->cuMemPoolCreate(handle, properties);
    if (result != CUDA_SUCCESS)
        return result;
    result = gp_driver_pool_note(*handle, &properties->location, properties->allocType);
    if (result != CUDA_SUCCESS)
        gp_driver()->cuMemPoolDestroy(*handle);
    return result;
}

CUresult gp_driver_pool_destroy(CUmemoryPool handle)
{
    struct gp_driver_pool *pool = gp_shim_state == GP_SHIM_OFF ? NULL : record_of(handle);
    if (!pool)
        return gp_driver()->cuMemPoolDestroy(handle);

    /* Under the lock, so that nobody asks a dead pool its size. The call does not wait. */
    GP_CANCEL_GUARD();
    gp_gpu_lock(pool->gpu);
    CUresult result = gp_driver()->cuMemPoolDestroy(handle);
    if (result == CUDA_SUCCESS) {
        pool->handle = NULL;
        recharge(pool);
        gp_gpu_note_free(pool->gpu);
    }
    gp_gpu_unlock(pool->gpu);
    return result;
}

void gp_driver_pool_note_trim(CUmemoryPool handle)
{
    struct gp_driver_pool *pool = gp_shim_active() ? record_of(handle) : NULL;
    if (!pool)
        return;
    gp_gpu_lock(pool->gpu);
    recharge(pool);
    gp_gpu_note_free(pool->gpu);
    gp_gpu_unlock(pool->gpu);
}
