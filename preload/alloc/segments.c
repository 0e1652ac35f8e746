#include "alloc/segments.h"

#include "device/peers.h"
#include "ipc/exports.h"
#include "sync/capture.h"

/*
 * A graph may be launched on any stream, and may use any segment that exists when its capture ends.
 * PyTorch relies on cudaFree to wait for those launches.
 */
static void follow_captures(struct gp_context_pool *pool)
{
    uint64_t ended = gp_captures_ended;

    if (GP_UNLIKELY(pool->captures_seen != ended)) {
        pool->captures_seen = ended;
        pool->last_captured_serial = pool->base.gpu->ledger.usage.allocations;
    }
}

uint16_t gp_segment_lane(struct gp_context_pool *pool, CUstream handle)
{
    struct gp_stream_events *streams = &pool->base.streams;
    struct gp_stream stream = gp_stream_guess(handle, pool->context), actual;
    bool is_capturing;

    /* A green context shares the primary one's pool, but has a default stream of its own. */
    if (stream.thread || stream.context != pool->context)
        return pool->fence_lane;
    gp_capture_query(handle, &is_capturing);
    if (is_capturing)
        return pool->fence_lane;
    follow_captures(pool);

    uint16_t lane = gp_stream_events_find_lane(streams, stream);
    if (GP_UNLIKELY(lane == GP_CLEAN) && !gp_stream_is_green(handle) &&
        gp_stream_identify(handle, &actual) == CUDA_SUCCESS && gp_stream_equal(actual, stream))
        lane = gp_stream_events_lane(streams, stream);
    return lane == GP_CLEAN ? pool->fence_lane : lane;
}

static bool belongs_to_its_stream(const struct gp_context_pool *pool, const struct gp_block *block)
{
    const struct gp_lane_stream *lane = pool->base.streams.lanes[block->lane];

    /* Another process may be using an exported one. */
    return block->lane != GP_CLEAN && block->lane != pool->fence_lane && lane->is_attached &&
           block->serial > gp_max(lane->attached_at, pool->last_captured_serial) &&
           block->export_slot == 0 &&
           gp_stream_guess(lane->stream.handle, pool->context).context == pool->context;
}

static void free_on_lane(struct gp_cuda_pool *pool, struct gp_block *block)
{
    CUstream stream = pool->streams.lanes[block->lane]->stream.handle;
    gp_pool_free(&pool->core, block,
                 (struct gp_call){GP_API_MEM_FREE, block->lane, .stream = (uintptr_t)stream});
}

static bool revoke_if_held(struct gp_block *block, CUresult deferral)
{
    if (deferral == CUDA_SUCCESS)
        gp_exports_revoke(block);
    return deferral == CUDA_SUCCESS;
}

/* Any stream may have joined the capture, so no event can be recorded. */
static bool free_during_capture(struct gp_context_pool *pool, struct gp_block *block,
                                struct gp_call call)
{
    struct gp_cuda_pool *base = &pool->base;
    uint16_t lane = block->lane;

    if (!belongs_to_its_stream(pool, block) || !gp_stream_events_isolate(&base->streams))
        return revoke_if_held(block, gp_deferred_add_past_captures(&base->deferred, block, call));
    free_on_lane(base, block);
    gp_stream_events_note_free_in_capture(&base->streams, lane);
    return true;
}

/* A graph may run on a peer's stream, of which an event of this context says nothing. */
static bool free_without_capture(struct gp_context_pool *pool, struct gp_block *block,
                                 struct gp_call call)
{
    struct gp_cuda_pool *base = &pool->base;
    struct gp_stream all_streams = {.context = pool->context};
    uint16_t lane = block->lane;
    uint64_t size = block->span.size;

    /* What was freed during a capture needs an event now, or else the wait of an ordinary free. */
    if (base->deferred.without_event > 0 &&
        (gp_peers_any(pool->context) || !gp_deferred_cover(&base->deferred, all_streams)))
        return false;
    if (!belongs_to_its_stream(pool, block))
        return (block->serial > pool->last_captured_serial || !gp_peers_any(pool->context)) &&
               revoke_if_held(block,
                              gp_deferred_add_on_stream(&base->deferred, block, call, all_streams));
    free_on_lane(base, block);
    gp_stream_events_note_free(&base->streams, lane, size);
    return true;
}

bool gp_segment_free(struct gp_context_pool *pool, struct gp_block *block, struct gp_call call)
{
    bool has_capture = !gp_capture_prevent(pool->base.gpu);

    follow_captures(pool);
    bool is_freed = (has_capture ? free_during_capture : free_without_capture)(pool, block, call);
    if (!has_capture)
        gp_capture_allow(pool->base.gpu);
    return is_freed;
}
