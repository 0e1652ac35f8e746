#include "alloc/stream_pool.h"

#include "alloc/reclaim.h"
#include "device/driver_pools.h"
#include "startup.h"
#include "status/oom.h"
#include "sync/capture.h"
#include "tracing/stack.h"

/* The lane that this thread used last, which spares the next call its questions to the driver. */
static _Thread_local struct {
    struct gp_stream_id id;
    struct gp_context *record;
    uint16_t lane;
} recent;

static uint64_t this_thread(void)
{
    static atomic_uint_fast64_t threads;
    static _Thread_local uint64_t number;
    return number ? number : (number = ++threads);
}

static struct gp_stream_id identify(CUstream stream)
{
    struct gp_stream_id id = {.stream = stream ? stream : CU_STREAM_LEGACY};

    if (id.stream == CU_STREAM_LEGACY || id.stream == CU_STREAM_PER_THREAD)
        gp_driver()->cuCtxGetCurrent(&id.context);
    else if (id.stream == recent.id.stream)
        id.context = recent.id.context; /* if the handle has recurred, its lane is detached */
    if (id.stream == CU_STREAM_PER_THREAD)
        id.thread = this_thread();
    return id;
}

/* Completes `id`, and gives its device; or -1 if it is invalid, or a green context's. */
static CUdevice look_up(struct gp_stream_id *id)
{
    /* A green context would take our events with it. */
    if (!gp_driver_is_ordinary(id->stream) ||
        gp_driver()->cuStreamGetCtx(id->stream, &id->context) != CUDA_SUCCESS)
        return -1;
    return gp_driver_device_of(id->context);
}

static uint16_t assign_lane(struct gp_context *record, struct gp_stream_id id)
{
    recent.id = id;
    recent.record = record;
    return recent.lane = gp_lanes_find(&record->lanes, id);
}

/* The record of the stream's device, locked, and the stream's lane; or NULL for the driver to
 * serve. */
static struct gp_context *lock_lane(CUstream stream, uint16_t *lane)
{
    struct gp_stream_id id = identify(stream);
    struct gp_context *record = recent.record;

    if (record && id.stream == recent.id.stream) {
        gp_gpu_lock(record->gpu);
        if (gp_lane_is(&record->lanes, *lane = recent.lane, id))
            return record;
        gp_context_unlock(record);
    }
    CUdevice device = look_up(&id);
    if (device < 0 || !(record = gp_context_stream_ordered(device, id.context)))
        return NULL;
    if ((*lane = assign_lane(record, id)) != GP_CLEAN)
        return record;
    gp_context_unlock(record);
    return NULL;
}

static bool policy_allows(const struct gp_context *record, CUmemPool_attribute reuse)
{
    int allowed = 1;
    gp_driver()->cuMemPoolGetAttribute(record->default_pool, reuse, &allowed);
    return allowed;
}

static void keep_to_threshold(struct gp_context *record)
{
    if (GP_UNLIKELY(record->pool.stitched.backed.now > record->release_threshold)) {
        gp_lanes_poll(&record->lanes);
        gp_pool_trim_to(&record->pool, record->release_threshold);
    }
}

static uint64_t shortfall(struct gp_pool *pool, size_t size, uint16_t lane)
{
    size = gp_round_up(gp_min(size, GP_SIZE_MAX), pool->policy.alignment);
    return gp_stitch_shortfall(pool, size, lane);
}

/* A wait ties two streams together, so none is made for a request that would fail anyway. */
static bool borrow(struct gp_context *record, size_t size, uint16_t lane)
{
    struct gp_pool *pool = &record->pool;
    uint64_t growth =
        gp_min(gp_ledger_room(pool->ledger), pool->device->ops->available(pool->device));
    bool borrowed = false;

    if (size > growth + (pool->stitched.backed.now - pool->requested.now) ||
        !policy_allows(record, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES))
        return false;
    while (shortfall(pool, size, lane) > growth && gp_lanes_borrow(&record->lanes, lane))
        borrowed = true;
    return borrowed;
}

/* Other streams' memory is looked at only rather than grow, and waited for only if that fails. */
static enum gp_status allocate(struct gp_context *record, size_t size, struct gp_call call,
                               struct gp_block **block)
{
    struct gp_pool *pool = &record->pool;

    if (gp_inject_in(pool, size, call))
        return GP_INJECTED;
    if (GP_UNLIKELY(gp_held_any(&record->held)))
        gp_held_poll(&record->held, 0);
    if (GP_UNLIKELY(gp_stitch_has_excess_views(&pool->stitched)) ||
        (pool->stitched.shared && shortfall(pool, size, call.lane) > 0 &&
         policy_allows(record, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC)))
        gp_lanes_poll(&record->lanes);

    enum gp_status status = gp_pool_alloc(pool, size, call, block);
    if (gp_is_refusal(status) && pool->stitched.shared && borrow(record, size, call.lane))
        status = gp_pool_alloc(pool, size, call, block);
    if (!gp_is_refusal(status))
        return status;

    record->lanes.lanes[call.lane]->users++;
    status = gp_reclaim_and_retry(record, size, call, status, block);
    record->lanes.lanes[call.lane]->users--;
    return status;
}

/* False if the call is the driver's to serve. `pool` is NULL for the device's current one. */
static bool serve(CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream stream,
                  CUresult *result)
{
    if (!out || size == 0 || !(gp_shim_active() || gp_shim_start()) || gp_capture_holds(stream))
        return false;
    gp_stack_note();
    if (!gp_shim_flags.stream_ordered)
        return false;

    struct gp_call call = {.api = GP_API_MEM_ALLOC_ASYNC, .stream = (uintptr_t)stream};
    struct gp_context *record = lock_lane(stream, &call.lane);
    if (!record)
        return false;
    if ((pool ? pool : record->current_pool) != record->default_pool) {
        gp_context_unlock(record);
        return false;
    }

    struct gp_block *block = NULL;
    enum gp_status status = GP_OK;
    if ((*result = gp_capture_check()) == CUDA_SUCCESS) {
        status = allocate(record, size, call, &block);
        *result = gp_backend_result(&record->backend, status);
    }
    if (GP_UNLIKELY(gp_is_refusal(status) || status == GP_INJECTED)) {
        gp_refuse(record->gpu, size, call, status);
        return true;
    }
    if (block)
        *out = block->span.addr;
    gp_context_unlock(record);

    if (block && gp_shim_flags.fill_value >= 0)
        gp_driver()->cuMemsetD8Async(*out, gp_shim_flags.fill_value, size, stream);
    if (block && gp_shim_flags.sync_after_alloc)
        gp_driver()->cuStreamSynchronize(stream);
    return true;
}

static CUresult request(CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream stream,
                        bool per_thread)
{
    CUresult result;
    return serve(out, size, pool, per_thread ? gp_per_thread(stream) : stream, &result)
               ? result
               : gp_driver_pool_alloc(out, size, pool, stream, per_thread);
}

CUresult cuMemAllocAsync(CUdeviceptr *out, size_t size, CUstream stream)
{
    return request(out, size, NULL, stream, false);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *out, size_t size, CUstream stream)
{
    return request(out, size, NULL, stream, true);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream stream)
{
    return pool ? request(out, size, pool, stream, false)
                : gp_driver()->cuMemAllocFromPoolAsync(out, size, pool, stream);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *out, size_t size, CUmemoryPool pool,
                                      CUstream stream)
{
    return pool ? request(out, size, pool, stream, true)
                : gp_driver()->cuMemAllocFromPoolAsync_ptsz(out, size, pool, stream);
}

/* Unlocks the record. */
static void finish_free(struct gp_context *record)
{
    keep_to_threshold(record);
    gp_gpu_note_free(record->gpu);
    gp_context_unlock(record);
}

void gp_async_free_now(struct gp_context *record, struct gp_block *block)
{
    /* The job is done with the block, but the owner before it on that stream may not be. */
    uint16_t lane = gp_lane_is_pending(&record->lanes, block->lane) ? block->lane : GP_CLEAN;

    gp_pool_free(&record->pool, block, (struct gp_call){.api = GP_API_MEM_FREE, .lane = lane});
    if (lane != GP_CLEAN)
        gp_lanes_note_rider(&record->lanes, lane);
    finish_free(record);
}

CUresult gp_async_free(struct gp_context *record, struct gp_block *block, CUstream stream)
{
    struct gp_call call = {GP_API_MEM_FREE_ASYNC, recent.lane, (uintptr_t)stream};
    struct gp_stream_id id = identify(stream);
    uint64_t size = block->span.size;

    if (GP_UNLIKELY(!gp_lane_is(&record->lanes, call.lane, id)))
        call.lane = look_up(&id) == record->gpu->ledger.device ? assign_lane(record, id) : GP_CLEAN;
    if (GP_UNLIKELY(call.lane == GP_CLEAN)) {
        CUresult result = gp_held_add_elsewhere(&record->held, block, call, stream);
        gp_context_unlock(record);
        return result;
    }
    gp_pool_free(&record->pool, block, call);
    gp_lanes_note_free(&record->lanes, call.lane, size);
    finish_free(record);
    return CUDA_SUCCESS;
}

void gp_async_detach(CUstream stream)
{
    for (struct gp_context *record = gp_contexts(); record; record = record->next) {
        if (!record->stream_ordered)
            continue;
        gp_gpu_lock(record->gpu);
        gp_lanes_detach(&record->lanes, stream);
        gp_context_unlock(record);
    }
}
