#include "alloc/reclaim.h"

#include "base/clock.h"
#include "device/driver_pools.h"
#include "startup.h"
#include "sync/wait.h"

static bool reclaim_held(struct gp_context *context)
{
    CUcontext handle = context->handle;
    uint32_t pool = context->pool.id;
    uint64_t tickets = context->held.tickets;
    if (!handle || STAILQ_EMPTY(&context->held.waiting))
        return false;

    gp_context_unlock(context);
    gp_lifetimes_pin();
    bool waited = context->handle == handle && gp_wait_for(handle, context->gpu) == CUDA_SUCCESS;
    gp_lifetimes_unpin();
    gp_gpu_lock(context->gpu);
    if (context->handle && context->pool.id == pool)
        gp_held_poll(&context->held, waited ? tickets : 0);
    return true;
}

static bool reclaim_from_streams(struct gp_context *context, bool with_lanes)
{
    uint64_t frees = with_lanes ? context->pool.stitched.frees : 0;
    uint64_t deadline = gp_now_ns() + GP_STREAM_PATIENCE_NS;
    uint32_t pool = context->pool.id;
    bool pending = context->held.distant;

    for (uint16_t lane = 1; with_lanes && lane < context->lanes.end; lane++)
        pending |= gp_lane_is_pending(&context->lanes, lane);
    while (pending && context->handle && context->pool.id == pool && gp_now_ns() < deadline) {
        gp_held_poll(&context->held, 0);
        if (gp_lanes_poll(&context->lanes) > frees && !context->held.distant)
            break;
        gp_context_unlock(context);
        gp_pause();
        gp_gpu_lock(context->gpu);
    }
    return pending;
}

bool gp_reclaim(struct gp_gpu *gpu, const struct gp_context *requester)
{
    bool reclaimed = gp_queued_await(gpu);
    reclaimed |= gp_driver_pools_trim(gpu);

    for (struct gp_context *context = gp_contexts(); context; context = context->next) {
        if (context->gpu != gpu)
            continue;
        /* A pool's only lane is the requester's to use already. */
        reclaimed |= reclaim_held(context);
        reclaimed |=
            reclaim_from_streams(context, context != requester || context->pool.stitched.shared);
    }
    return reclaimed;
}

enum gp_status gp_reclaim_and_retry(struct gp_context *context, uint64_t size, struct gp_call call,
                                    enum gp_status refusal, struct gp_block **block)
{
    int64_t patience_ms = gp_shim_flags.retry_ms;
    uint64_t deadline = gp_now_ns() + patience_ms * GP_NS_PER_MS;
    uint32_t pool = context->pool.id;
    enum gp_status status = refusal;

    /* A request that no card could serve is not worth a wait. */
    if (size > gp_min(context->pool.stitched.capacity, context->gpu->ledger.limit))
        return status;
    if (gp_driver_pools_trim(context->gpu))
        status = gp_pool_alloc(&context->pool, size, call, block);
    while (gp_is_refusal(status)) {
        bool freed = gp_reclaim(context->gpu, context) ||
                     (patience_ms > 0 && gp_gpu_await_free(context->gpu, deadline));
        if (!freed || !context->handle || context->pool.id != pool)
            break;
        status = gp_pool_alloc(&context->pool, size, call, block);
        if (patience_ms <= 0 || gp_now_ns() >= deadline)
            break;
    }
    return status;
}
