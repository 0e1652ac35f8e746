#include "alloc/reclaim.h"

#include "alloc/group_wait.h"
#include "alloc/spill.h"
#include "base/cancel.h"
#include "base/thread.h"
#include "device/driver_pools.h"
#include "device/graph_pool.h"
#include "process/state.h"
#include "status/dump.h"
#include "status/oom.h"
#include "sync/wait.h"

/* A stream may be waiting for the very thread that is short of memory, so the wait has an end. */
#define STREAM_TIMEOUT_NS (5 * GP_NS_PER_S)
/* A stream that reaches a free wakes nobody, so a request that waits for one looks this often. */
#define STREAM_POLL_NS (10 * GP_NS_PER_MS)
/* Nor does another process that frees. Each look is an event in the trace, so these are rarer. */
#define NEIGHBOUR_POLL_NS (100 * GP_NS_PER_MS)

/* A request can already use all that was freed on its own lane, if that is its pool's only one. */
static bool could_use_lanes(const struct gp_request *request, const struct gp_cuda_pool *pool)
{
    return pool != request->pool || pool->core.stitched.shared ||
           request->call.lane != pool->core.stitched.first_lane;
}

static bool has_pending_frees(const struct gp_request *request, const struct gp_cuda_pool *pool)
{
    bool is_pending = gp_deferred_any(&pool->deferred);

    for (uint16_t lane = 1; could_use_lanes(request, pool) && lane < pool->streams.end; lane++)
        is_pending |= gp_lane_is_pending(&pool->streams, lane);
    return is_pending;
}

/*
 * A graph launch that began during the wait has prevented the trim, or has filled the graphs' pool
 * again. Another wait is worth making if what that pool keeps would be enough.
 */
static bool was_overtaken(const struct gp_request *request)
{
    const struct gp_ledger *ledger = &request->gpu->ledger;

    return gp_graph_pool_launches_begun(request->gpu) != request->launches_seen &&
           gp_excess(request->size, gp_gpu_room(request->gpu)) <=
               gp_direct_idle(ledger, GP_GRAPH) &&
           gp_now_ns() < request->launches_deadline_ns;
}

static enum gp_next_step plan_wait_for_streams(struct gp_request *request)
{
    request->launches_seen = gp_graph_pool_launches_begun(request->gpu);
    if (request->launches_deadline_ns == 0)
        request->launches_deadline_ns = gp_now_ns() + STREAM_TIMEOUT_NS;
    return GP_STEP_WAIT_FOR_STREAMS;
}

/* The least that the request would add to what the process holds. */
static uint64_t least_growth(const struct gp_request *request)
{
    if (request->pool && gp_pool_is_stitched(&request->pool->core))
        return gp_request_shortfall(request);
    return gp_excess(gp_min(request->size, GP_SIZE_MAX),
                     gp_direct_idle(&request->gpu->ledger, request->direct));
}

/* Whether the process would have more room if the other members held less. */
static bool is_group_in_the_way(const struct gp_request *request)
{
    struct gp_gpu *gpu = request->gpu;

    return gp_member_sum(gpu->member, GP_UNLIMITED).others > 0 &&
           gp_gpu_group_room(gpu, gp_gpu_available(gpu, request->context, GP_SIZE_MAX)) <
               gp_budget_room(&gpu->ledger);
}

static bool plan_wait_for_group(const struct gp_request *request, enum gp_status status)
{
    struct gp_gpu *gpu = request->gpu;
    uint64_t need = least_growth(request), on_host = gp_min(gp_spill_room(request->pool), need);
    bool is_spilling = gp_spill_is_under_way(request->pool, need);

    /* It will spill whatever the others do, but all that they give back keeps more of it fast. */
    if (on_host > 0 && !gp_group_could_make_room(gpu, need, status) &&
        is_group_in_the_way(request)) {
        need -= on_host;
        is_spilling = true;
    }
    return gp_group_wait_plan(gpu, need, status, request->has_waited_for_group, is_spilling);
}

static enum gp_next_step choose_step(struct gp_request *request, enum gp_status status)
{
    struct gp_gpu *gpu = request->gpu;
    bool is_pending =
        gp_driver_frees_poll(&gpu->driver_frees, UINT64_MAX) || gp_graph_pool_is_launching(gpu);

    GP_EACH_POOL (pool, gpu)
        is_pending |= has_pending_frees(request, pool);
    if (!request->has_waited) {
        bool has_trimmed = gp_driver_pools_trim(gpu);
        /* A pool has given up its idle chunks already. A direct request's retry does that. */
        if (request->retries == 0 && (has_trimmed || request->direct))
            return GP_STEP_RETRY;
        /* A driver's pool is always asked again: its frees complete without our knowing. */
        if (is_pending || has_trimmed || request->direct == GP_STREAM_ORDERED)
            return plan_wait_for_streams(request);
    } else if (status == GP_OVER_LIMIT && was_overtaken(request)) {
        return plan_wait_for_streams(request);
    }
    if (gpu->member && plan_wait_for_group(request, status))
        return GP_STEP_WAIT_FOR_GROUP;
    uint64_t now = gp_now_ns();
    request->frees_seen = gpu->frees;
    request->wake_ns = request->deadline_ns;
    if (is_pending || status == GP_DEVICE_FULL || gpu->member)
        request->wake_ns =
            gp_min(request->wake_ns, now + (is_pending ? STREAM_POLL_NS : NEIGHBOUR_POLL_NS));
    if (now >= request->deadline_ns)
        return GP_STEP_NONE;
    if (request->has_waited_for_group)
        gp_group_ask_again(gpu);
    return GP_STEP_WAIT_FOR_FREE;
}

bool gp_reclaim_plan(struct gp_request *request, enum gp_status status)
{
    const struct gp_ledger *ledger = &request->gpu->ledger;
    uint64_t capacity = request->direct == GP_MANAGED ? GP_UNLIMITED : ledger->capacity;

    assert(gp_lock_is_held(&request->gpu->lock));
    if (status == GP_POSTPONED) {
        request->releases_seen = request->gpu->pending_releases.queued;
        request->next = GP_STEP_WAIT_FOR_RELEASES;
        return true;
    }
    bool could_fit = request->size <= gp_min(capacity, ledger->limit);
    bool could_spill = gp_spill_may_serve(request->pool, request->size);
    if (!gp_is_refusal(status) || request->call.may_spill || !(could_fit || could_spill))
        return false;
    if (request->retries == 0 && could_fit && gp_shim_flags->retry_ms > 0)
        request->deadline_ns = gp_now_ns() + gp_shim_flags->retry_ms * GP_NS_PER_MS;
    request->next = choose_step(request, status);
    if (request->next == GP_STEP_NONE && could_spill)
        request->next = GP_STEP_SPILL;
    return request->next != GP_STEP_NONE;
}

void gp_request_fail(struct gp_request *request, enum gp_status status)
{
    if (!gp_is_refusal(status) && status != GP_INJECTED)
        return;
    gp_oom_record(request->gpu, request->context, request->size, request->call, request->direct,
                  status);
    request->next = GP_STEP_DUMP;
}

static void wait_for_driver_frees(struct gp_gpu *gpu)
{
    uint64_t deadline = gp_now_ns() + STREAM_TIMEOUT_NS, through = 0;

    for (;; gp_thread_pause()) {
        gp_gpu_lock(gpu);
        through = through ? through : gp_driver_frees_await(&gpu->driver_frees);
        bool is_queued = gp_driver_frees_poll(&gpu->driver_frees, through);
        gp_gpu_unlock(gpu);
        if (!is_queued || gp_now_ns() >= deadline)
            return;
    }
}

/* A cudaFree that could not wait has no event, so this waits for its whole context instead. */
static void wait_for_deferred_frees(struct gp_cuda_pool *pool)
{
    GP_CANCEL_GUARD();
    struct gp_context_ref ref;

    gp_gpu_lock(pool->gpu);
    uint32_t id = pool->core.id;
    struct gp_deferred_mark mark = gp_deferred_mark(&pool->deferred);
    CUcontext context = pool->deferred.without_event > 0 ? pool->backend.context : NULL;
    if (context)
        gp_context_ref(&ref, context);
    gp_gpu_unlock(pool->gpu);
    if (!context)
        return;

    CUresult result = gp_wait_for_context(context, pool->gpu);
    gp_context_unref(&ref);
    if (result == CUDA_SUCCESS)
        result = gp_wait_for_peers(context);

    gp_gpu_lock(pool->gpu);
    /* With another id, the record has passed to another context. */
    if (pool->core.id == id && result == CUDA_SUCCESS)
        gp_deferred_poll_after_wait(&pool->deferred, mark);
    gp_gpu_unlock(pool->gpu);
}

/* Waits for the frees that were queued on streams when it began. */
static void wait_for_stream_frees(const struct gp_request *request, struct gp_cuda_pool *pool)
{
    uint64_t deadline = gp_now_ns() + STREAM_TIMEOUT_NS;
    uint64_t on_lanes = UINT64_MAX, deferred = UINT64_MAX;

    for (;; gp_thread_pause()) {
        gp_gpu_lock(pool->gpu);
        on_lanes = gp_min(on_lanes, could_use_lanes(request, pool) ? pool->core.stitched.frees : 0);
        deferred = gp_min(deferred, pool->deferred.count);
        gp_deferred_poll(&pool->deferred, 0);
        bool is_queued = has_pending_frees(request, pool) &&
                         (gp_stream_events_poll(&pool->streams) <= on_lanes ||
                          gp_deferred_is_queued(&pool->deferred, deferred));
        gp_gpu_unlock(pool->gpu);
        if (!is_queued || gp_now_ns() >= deadline)
            return;
    }
}

static void wait_for_streams(const struct gp_request *request)
{
    struct gp_gpu *gpu = request->gpu;

    gp_graph_pool_await_launches(gpu, gp_now_ns() + STREAM_TIMEOUT_NS);
    wait_for_driver_frees(gpu);
    GP_EACH_POOL (pool, gpu) {
        wait_for_deferred_frees(pool);
        wait_for_stream_frees(request, pool);
    }
    gp_gpu_lock(gpu);
    gp_driver_pools_trim(gpu);
    gp_gpu_unlock(gpu);
}

bool gp_request_take_step(struct gp_request *request)
{
    enum gp_next_step step = request->next;

    request->next = GP_STEP_NONE;
    if (step == GP_STEP_EVICT) {
        request->cannot_evict = !gp_evict_for(request->gpu, request->size);
        return true;
    }
    if (step == GP_STEP_WAIT_FOR_RELEASES) {
        request->postponements++;
        gp_pending_releases_await(&request->gpu->pending_releases, request->releases_seen);
        return true;
    }
    request->retries++;
    if (step == GP_STEP_WAIT_FOR_GROUP) {
        request->has_waited_for_group = true;
        gp_group_wait(request->gpu);
        return true;
    }
    if (step == GP_STEP_SPILL)
        return request->call.may_spill = gp_spill_begin(request->gpu, request->size);
    request->has_waited = step == GP_STEP_WAIT_FOR_STREAMS;
    if (step == GP_STEP_WAIT_FOR_STREAMS)
        wait_for_streams(request);
    else if (step == GP_STEP_WAIT_FOR_FREE)
        gp_gpu_await_free(request->gpu, request->frees_seen, request->wake_ns);
    else if (step == GP_STEP_DUMP)
        gp_dump_at_refusal(request->gpu);
    return step != GP_STEP_DUMP;
}
