#include "device/driver_pools.h"

#include "alloc/direct.h"
#include "startup.h"
#include "sync/capture.h"

#include <stdlib.h>

struct gp_driver_pool {
    struct gp_driver_pool *next;
    struct gp_gpu *gpu;
    CUmemoryPool _Atomic handle; /* NULL once it is destroyed; its blocks live on until freed */
    uint64_t live, held;
};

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
static struct gp_driver_pool *enrol(CUmemoryPool handle, CUdevice device)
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
    if (pool)
        pool->handle = handle;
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
    measure(pool);
    if (pool->gpu->in_use)
        gp_direct_set_driver_pools(&pool->gpu->ledger, held_on(pool->gpu));
}

bool gp_driver_pool_admits(const struct gp_driver_pool *pool, uint64_t size, bool has_waited)
{
    const struct gp_ledger *ledger = &pool->gpu->ledger;
    uint64_t room = gp_ledger_room(ledger);
    uint64_t rounding = gp_ledger_overshoot(ledger);

    if (size + rounding <= room)
        return true;
    /*
     * Whether the pool can use what it keeps cannot be known beforehand. Only a small request is
     * trusted to that. A queued free is its stream's alone, so those are waited for first; but only
     * once, since other threads keep queueing more.
     */
    return size <= GP_DRIVER_POOL_STEP && rounding < GP_DRIVER_POOL_STEP &&
           size + rounding <= room + (pool->held - pool->live) &&
           (has_waited || !gp_queued_any(&pool->gpu->queued));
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
        return; /* the claim that found it gone asks the pool next */
    if (call.api != GP_API_MEM_FREE_ASYNC || !pool->handle)
        recharge(pool);
    /* With no limit, it is the driver that refuses, and it waits for its own frees. */
    if (call.api == GP_API_MEM_FREE_ASYNC && pool->gpu->ledger.limit != GP_UNLIMITED)
        gp_queued_note(&pool->gpu->queued, (CUstream)call.stream);
}

static void survey(struct gp_gpu *gpu, bool trim)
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
    gp_direct_set_driver_pools(&gpu->ledger, held_on(gpu));
}

void gp_driver_pools_refresh(struct gp_gpu *gpu)
{
    survey(gpu, false);
}

bool gp_driver_pools_trim(struct gp_gpu *gpu)
{
    uint64_t before = held_on(gpu);
    survey(gpu, true);
    return held_on(gpu) < before;
}

/* Enrols it if it is that device's default pool. */
static CUresult try_default(CUmemoryPool handle, CUdevice device, struct gp_driver_pool **pool)
{
    CUmemoryPool found;
    CUresult result = gp_driver()->cuDeviceGetDefaultMemPool(&found, device);
    if (result == CUDA_SUCCESS && found == handle && !(*pool = enrol(handle, device)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return result;
}

/*
 * It stays NULL for a pool that is on no device of ours: the host's, a managed or an imported one.
 */
static CUresult find_pool(CUmemoryPool handle, CUstream stream, struct gp_driver_pool **pool)
{
    CUcontext context;
    CUdevice device = -1;
    int count = 0;

    if ((*pool = record_of(handle)))
        return CUDA_SUCCESS;
    CUresult result = gp_driver()->cuStreamGetCtx(stream, &context);
    if (result == CUDA_SUCCESS)
        result = gp_driver_ask_device(context, &device);
    if (device >= 0 && !handle)
        result = gp_driver()->cuDeviceGetMemPool(&handle, device);
    if (result != CUDA_SUCCESS || device < 0 || (*pool = record_of(handle)))
        return result;

    result = try_default(handle, device, pool);
    if (!*pool && !gp_is_transient_error(result))
        result = gp_driver()->cuDeviceGetCount(&count);
    for (device = 0;
         device < count && device < GP_MAX_DEVICES && !*pool && !gp_is_transient_error(result);
         device++)
        result = try_default(handle, device, pool);
    return result;
}

/* The pool to charge, if any. Unless this succeeds, the request fails. */
static CUresult find_payer(CUmemoryPool handle, CUstream stream, struct gp_driver_pool **pool)
{
    bool is_captured; /* a graph's memory is taken when it is launched, where no hook sees it */
    CUresult result = gp_capture_ask(stream, &is_captured);

    if (!is_captured) {
        if ((result = gp_capture_check()) != CUDA_SUCCESS)
            return result;
        result = find_pool(handle, stream, pool);
    }
    return gp_is_transient_error(result) ? result : CUDA_SUCCESS;
}

CUresult gp_driver_pool_alloc(CUdeviceptr *out, size_t size, CUmemoryPool handle, CUstream given,
                              bool per_thread)
{
    const struct gp_driver *driver = gp_driver();
    __typeof__(cuMemAllocAsync) *from_current =
        per_thread ? driver->cuMemAllocAsync_ptsz : driver->cuMemAllocAsync;
    __typeof__(cuMemAllocFromPoolAsync) *from_pool =
        per_thread ? driver->cuMemAllocFromPoolAsync_ptsz : driver->cuMemAllocFromPoolAsync;
    CUstream stream = per_thread ? gp_per_thread(given) : given;
    struct gp_call call = {handle ? GP_API_MEM_ALLOC_FROM_POOL : GP_API_MEM_ALLOC_ASYNC,
                           .stream = (uintptr_t)stream};
    struct gp_driver_pool *pool = NULL;
    CUresult result = gp_shim_state != GP_SHIM_OFF && out && size > 0
                          ? find_payer(handle, stream, &pool)
                          : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        return result;

    struct gp_claim claim =
        gp_claim_on(pool ? (CUdevice)(pool->gpu - gp_gpus) : -1, GP_STREAM_ORDERED, call, size);
    claim.owner = pool;
    while (gp_claim_attempt(&claim))
        claim.result =
            handle ? from_pool(out, size, handle, given) : from_current(out, size, given);
    return gp_claim_settle(&claim, claim.result || !out ? 0 : *out);
}

CUresult gp_driver_pool_create(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    CUresult result = gp_driver()->cuMemPoolCreate(pool, properties);
    if (result != CUDA_SUCCESS || gp_shim_state == GP_SHIM_OFF ||
        properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
        properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        properties->location.id >= GP_MAX_DEVICES || enrol(*pool, properties->location.id))
        return result;
    gp_driver()->cuMemPoolDestroy(*pool);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult gp_driver_pool_destroy(CUmemoryPool handle)
{
    struct gp_driver_pool *pool = gp_shim_state == GP_SHIM_OFF ? NULL : record_of(handle);
    if (!pool)
        return gp_driver()->cuMemPoolDestroy(handle);

    /* Under the lock, so that nobody asks a dead pool its size. The call does not wait. */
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
