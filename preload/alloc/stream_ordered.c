#include "alloc/stream_ordered.h"

#include "alloc/evict.h"
#include "alloc/give_back.h"
#include "alloc/reclaim.h"
#include "alloc/spill.h"
#include "driver/context.h"

/* What this thread used last, which spares its next call the queries to the driver. */
static _Thread_local struct {
    struct gp_stream_pool *pool;
    struct gp_stream stream;
    uint16_t lane;
} recent;

/* GP_CLEAN if the stream is not the recent one, or has lost its lane. */
static uint16_t recent_lane(const struct gp_stream_pool *pool, struct gp_stream stream)
{
    return gp_lane_belongs_to(&pool->base.streams, recent.lane, stream) ? recent.lane : GP_CLEAN;
}

static uint16_t assign_lane(struct gp_stream_pool *pool, struct gp_stream stream)
{
    recent.pool = pool;
    recent.stream = stream;
    return recent.lane = gp_stream_events_lane(&pool->base.streams, stream);
}

static bool policy_allows(const struct gp_stream_pool *pool, CUmemPool_attribute reuse)
{
    int allowed = 1;
    gp_driver()->cuMemPoolGetAttribute(pool->default_pool, reuse, &allowed);
    return allowed;
}

/* Borrowing makes one stream wait for another, so skip it if the request would still fail. */
static bool borrow(struct gp_stream_pool *pool, const struct gp_request *request)
{
    struct gp_pool *core = &pool->base.core;
    uint64_t growth =
        gp_min(gp_budget_room(core->ledger), core->device->ops->available(core->device));
    bool has_borrowed = false;

    if (request->size > growth + (gp_stitch_all_pages(&core->stitched) - core->requested.now) ||
        !policy_allows(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES))
        return false;
    while (gp_request_shortfall(request) > growth &&
           gp_stream_events_borrow(&pool->base.streams, request->call.lane))
        has_borrowed = true;
    return has_borrowed;
}

/* Other streams' frees are polled only to avoid growing, and waited for only if growing fails. */
static enum gp_status place(struct gp_stream_pool *pool, const struct gp_request *request,
                            struct gp_block **block)
{
    struct gp_pool *core = &pool->base.core;

    if (gp_request_is_injected(request)) {
        gp_pool_fail(core, request->size, request->call, GP_INJECTED);
        return GP_INJECTED;
    }
    if (GP_UNLIKELY(gp_deferred_any(&pool->base.deferred)))
        gp_deferred_poll(&pool->base.deferred, 0);
    if (GP_UNLIKELY(gp_stitch_has_excess_views(&core->stitched)) ||
        (core->stitched.shared && gp_request_shortfall(request) > 0 &&
         policy_allows(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC)))
        gp_stream_events_poll(&pool->base.streams);

    enum gp_status status = gp_request_place(request, block);
    if (GP_UNLIKELY(gp_is_refusal(status)) && core->stitched.shared && borrow(pool, request))
        status = gp_request_place(request, block);
    return status;
}

/* With the GPU's lock held. */
static CUresult attempt(struct gp_stream_pool *pool, struct gp_request *request, CUdeviceptr *out)
{
    struct gp_block *block;

    request->gpu = pool->base.gpu;
    request->pool = &pool->base;
    pool->base.backend.query_context = request->context;
    enum gp_status status = place(pool, request, &block);
    if (status == GP_OK) {
        gp_stream_events_note_alloc(&pool->base.streams, request->call.lane, block->span.size);
        *out = block->span.addr;
        return CUDA_SUCCESS;
    }
    CUresult error = gp_backend_result(&pool->base.backend, status);
    if (!gp_reclaim_plan(request, status))
        gp_request_fail(request, status);
    return error;
}

static void apply_debugging_flags(CUdeviceptr addr, size_t size, CUstream stream)
{
    if (gp_shim_flags->fill_value >= 0)
        gp_driver()->cuMemsetD8Async(addr, gp_shim_flags->fill_value, size, stream);
    if (gp_shim_flags->sync_after_alloc)
        gp_driver()->cuStreamSynchronize(stream);
}

bool gp_stream_ordered_alloc(CUdeviceptr *out, size_t size, CUmemoryPool mempool, CUstream handle,
                             CUresult *result)
{
    struct gp_request request = {
        .size = size,
        .call = {.api = GP_API_MEM_ALLOC_ASYNC, .stream = (uintptr_t)handle},
    };
    struct gp_stream stream = gp_stream_guess(handle, recent.stream.context);
    struct gp_stream_pool *pool = gp_stream_equal(stream, recent.stream) ? recent.pool : NULL;

    for (;; pool = NULL) {
        bool is_guess = pool;
        if (!is_guess) {
            if (!(pool = gp_stream_pool_for(handle, &stream)))
                return false;
            gp_idle_timer_start();
            gp_give_back_start(pool->base.gpu);
        }

        gp_gpu_lock(pool->base.gpu);
        request.context = stream.context;
        request.call.lane = is_guess ? recent_lane(pool, stream) : assign_lane(pool, stream);
        bool is_ours = request.call.lane != GP_CLEAN &&
                       (mempool ? mempool : pool->current_pool) == pool->default_pool;
        if (is_ours)
            *result = attempt(pool, &request, out);
        gp_gpu_unlock(pool->base.gpu);

        if (GP_UNLIKELY(is_guess && request.call.lane == GP_CLEAN))
            continue;
        if (!is_ours)
            return false;
        if (!gp_request_continues(&request))
            break;
    }
    if (GP_UNLIKELY(request.call.may_spill))
        gp_spill_end(*result == CUDA_SUCCESS);
    if (*result == CUDA_SUCCESS)
        apply_debugging_flags(*out, size, handle);
    return true;
}

/* A poll applies max_idle_mb to the frees that it finds complete. */
static void trim_after_free(struct gp_stream_pool *pool)
{
    struct gp_pool *core = &pool->base.core;

    if (GP_UNLIKELY(core->stitched.committed.now > pool->release_threshold ||
                    gp_pool_may_exceed_max_idle(core))) {
        gp_stream_events_poll(&pool->base.streams);
        gp_pool_trim_to(core, pool->release_threshold);
    }
}

void gp_stream_ordered_free_now(struct gp_stream_pool *pool, struct gp_block *block)
{
    /* The job is done with the block, but its previous owner on that stream may not be. */
    uint16_t lane = gp_lane_is_pending(&pool->base.streams, block->lane) ? block->lane : GP_CLEAN;

    gp_pool_free(&pool->base.core, block, (struct gp_call){.api = GP_API_MEM_FREE, .lane = lane});
    if (lane != GP_CLEAN)
        gp_stream_events_note_free_without_event(&pool->base.streams, lane);
    trim_after_free(pool);
}

/* GP_CLEAN if the stream is another device's or a green context's, and so can have no lane here. */
static uint16_t lane_for_free(struct gp_stream_pool *pool, CUstream handle)
{
    struct gp_stream stream = gp_stream_guess(handle, recent.stream.context);
    uint16_t lane = recent_lane(pool, stream);

    if (GP_UNLIKELY(lane == GP_CLEAN) && !gp_stream_is_green(handle) &&
        gp_stream_identify(handle, &stream) == CUDA_SUCCESS &&
        gp_context_device(stream.context) == gp_gpu_device(pool->base.gpu))
        lane = assign_lane(pool, stream);
    return lane;
}

CUresult gp_stream_ordered_free(struct gp_stream_pool *pool, struct gp_block *block,
                                CUstream stream)
{
    struct gp_call call = {GP_API_MEM_FREE_ASYNC, lane_for_free(pool, stream),
                           .stream = (uintptr_t)stream};
    uint64_t size = block->span.size;

    if (GP_UNLIKELY(call.lane == GP_CLEAN))
        return gp_deferred_add_cross_context(&pool->base.deferred, block, call, stream);
    gp_pool_free(&pool->base.core, block, call);
    gp_stream_events_note_free(&pool->base.streams, call.lane, size);
    trim_after_free(pool);
    return CUDA_SUCCESS;
}
