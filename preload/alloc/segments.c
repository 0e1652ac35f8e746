#include "alloc/segments.h"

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
    struct gp_stream stream = gp_stream_in(handle, pool->context), actual;

    if (gp_captures > 0 || stream.thread)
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
           block->export_slot == 0;
}

bool gp_segment_free(struct gp_context_pool *pool, struct gp_block *block)
{
    struct gp_cuda_pool *base = &pool->base;

    if (!gp_capture_prevent(base->gpu))
        return false;
    follow_captures(pool);
    /* What was freed during a capture becomes reusable at the next ordinary free. */
    bool is_ordered = belongs_to_its_stream(pool, block) && base->deferred.without_event == 0;
    if (is_ordered) {
        uint16_t lane = block->lane;
        uint64_t size = block->span.size;
        CUstream stream = base->streams.lanes[lane]->stream.handle;
        gp_pool_free(&base->core, block,
                     (struct gp_call){GP_API_MEM_FREE, lane, (uintptr_t)stream});
        gp_stream_events_note_free(&base->streams, lane, size);
    }
    gp_capture_allow(base->gpu);
    return is_ordered;
}
