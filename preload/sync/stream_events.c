#include "sync/stream_events.h"

#include "base/pages.h"
#include "driver/context.h"
#include "sync/capture.h"

/* Beyond this many lanes, a new stream takes over one with no pending free, if there is one. A
 * fence keeps its lane. */
#define USUAL_LANES 64

void gp_stream_events_init(struct gp_stream_events *events, struct gp_pool *pool)
{
    *events = (struct gp_stream_events){.pool = pool, .end = 1};
}

void gp_stream_events_destroy(struct gp_stream_events *events)
{
    for (uint16_t lane = 1; lane < events->end; lane++)
        gp_pages_put(events->lanes[lane], sizeof(struct gp_lane_stream));
    gp_stream_events_init(events, events->pool);
}

bool gp_lane_is_pending(const struct gp_stream_events *events, uint16_t lane)
{
    return lane != GP_CLEAN &&
           events->lanes[lane]->last_free > events->pool->stitched.lanes[lane]->passed;
}

/* `position` counts from the oldest. */
static struct gp_lane_event *event_at(struct gp_lane_stream *lane, unsigned position)
{
    return &lane->events[(lane->oldest + position) % GP_EVENTS_PER_STREAM];
}

/* The last free that has completed, or that a queued event covers. */
static uint64_t *covered_through(struct gp_lane_stream *lane)
{
    return lane->count ? &event_at(lane, lane->count - 1)->through : &lane->completed;
}

static bool is_covered(struct gp_lane_stream *lane)
{
    return *covered_through(lane) == lane->last_free;
}

/* Drops completed events. True if one is still queued; one in error never completes. */
static bool retire_events(struct gp_lane_stream *lane)
{
    CUresult result = CUDA_SUCCESS;

    while (lane->count > 0 &&
           (result = gp_cuda_event_query(&event_at(lane, 0)->event)) == CUDA_SUCCESS) {
        lane->completed = event_at(lane, 0)->through;
        lane->oldest = (lane->oldest + 1) % GP_EVENTS_PER_STREAM;
        lane->count--;
    }
    return result == CUDA_ERROR_NOT_READY;
}

/* Covers the lane's frees: with a new event, or unless `keep_newest` by moving the newest one. */
static void record(struct gp_lane_stream *lane, bool keep_newest, bool is_late)
{
    if (keep_newest && lane->count == GP_EVENTS_PER_STREAM)
        retire_events(lane);
    bool adds = lane->count == 0 || (keep_newest && lane->count < GP_EVENTS_PER_STREAM);
    struct gp_lane_event *slot = event_at(lane, adds ? lane->count : lane->count - 1);

    if (gp_cuda_event_record(&slot->event, lane->stream) != CUDA_SUCCESS)
        return;
    slot->through = lane->last_free;
    lane->newest_is_late = is_late;
    lane->count += adds;
    lane->newest_bytes = adds ? 0 : lane->newest_bytes;
}

static bool is_idle(struct gp_stream stream)
{
    bool pushed, idle = gp_context_enter(stream.context, &pushed) == CUDA_SUCCESS &&
                        gp_driver()->cuStreamQuery(stream.handle) == CUDA_SUCCESS;
    gp_context_leave(pushed);
    return idle;
}

/* Covers the frees that recorded no event. Not during a capture: the stream may have joined it. */
static void cover(const struct gp_stream_events *events, struct gp_lane_stream *lane)
{
    struct gp_gpu *gpu = &gp_gpus[events->pool->ledger->device];

    if (is_covered(lane) || !lane->is_attached || lane->stream.thread || !gp_capture_prevent(gpu))
        return;
    if (lane->stream.handle && is_idle(lane->stream)) {
        lane->completed = lane->last_free;
        lane->count = 0;
    } else {
        record(lane, true, true);
    }
    gp_capture_allow(gpu);
}

/*
 * Without an event, a block cannot be lent, and a request that needs it is refused if the stream
 * stays busy. So that is risked only for a page at most, and never under a limit.
 */
static bool only_reuses_small_block(const struct gp_pool *pool, const struct gp_lane_stream *lane)
{
    return lane->free_bytes <= gp_min(lane->reused_bytes, pool->stitched.page) &&
           pool->ledger->limit == GP_UNLIMITED;
}

void gp_stream_events_note_free(struct gp_stream_events *events, uint16_t number, uint64_t size)
{
    const struct gp_stitched *stitched = &events->pool->stitched;
    struct gp_lane_stream *lane = events->lanes[number];

    lane->last_free = stitched->frees;
    lane->free_bytes += size;
    bool may_lend = stitched->shared && (size == 0 || !only_reuses_small_block(events->pool, lane));
    /* Only its own thread can name a per-thread stream, so its event cannot be left for later. */
    if (may_lend || lane->stream.thread) {
        record(lane, lane->newest_bytes >= stitched->page, false);
        lane->newest_bytes += size;
    }
}

void gp_stream_events_note_free_without_event(struct gp_stream_events *events, uint16_t number)
{
    struct gp_lane_stream *lane = events->lanes[number];
    bool was_covered = is_covered(lane);

    lane->last_free = events->pool->stitched.frees;
    if (was_covered)
        *covered_through(lane) = lane->last_free;
}

void gp_stream_events_note_free_in_capture(struct gp_stream_events *events, uint16_t number)
{
    events->lanes[number]->last_free = events->pool->stitched.frees;
}

uint64_t gp_stream_events_poll(struct gp_stream_events *events)
{
    uint64_t oldest_queued = UINT64_MAX;

    for (uint16_t number = 1; number < events->end; number++) {
        struct gp_lane_stream *lane = events->lanes[number];
        if (!gp_lane_is_pending(events, number))
            continue;
        cover(events, lane);
        if (retire_events(lane))
            oldest_queued = gp_min(oldest_queued, lane->completed + 1);
        if (lane->completed > events->pool->stitched.lanes[number]->passed)
            gp_pool_pass(events->pool, number, lane->completed);
        if (!gp_lane_is_pending(events, number))
            lane->free_bytes = 0;
    }
    return oldest_queued;
}

/* Whether the lane has free memory, and an event that covers its frees and nothing later. */
static bool can_lend(const struct gp_stream_events *events, uint16_t number)
{
    struct gp_lane_stream *lane = events->lanes[number];
    return lane->count > 0 && !lane->newest_is_late && is_covered(lane) &&
           gp_fit_find(&events->pool->stitched.lanes[number]->free[GP_ON_DEVICE], GP_FIT_STEPS);
}

bool gp_stream_events_borrow(struct gp_stream_events *events, uint16_t borrower)
{
    CUstream stream = events->lanes[borrower]->stream.handle;

    for (uint16_t number = 1; number < events->end; number++) {
        struct gp_lane_stream *lender = events->lanes[number];
        if (number == borrower || !can_lend(events, number))
            continue;
        CUevent event = event_at(lender, lender->count - 1)->event.handle;
        if (gp_driver()->cuStreamWaitEvent(stream, event, 0) == CUDA_SUCCESS) {
            gp_pool_hand_over(events->pool, number, borrower);
            gp_stream_events_note_free(events, borrower, 0);
            events->lanes[borrower]->free_bytes += lender->free_bytes;
            lender->free_bytes = 0;
            return true;
        }
    }
    return false;
}

static uint64_t bytes_in_holes(const struct gp_pool *pool, uint16_t number)
{
    const struct gp_fit *holes = &pool->stitched.lanes[number]->free[GP_ON_DEVICE];
    uint64_t bytes = 0;

    for (struct gp_span *hole = gp_fit_find(holes, GP_FIT_STEPS); hole;
         hole = gp_fit_next(holes, hole))
        bytes += hole->size;
    return bytes;
}

static uint16_t unused_lane(struct gp_stream_events *events)
{
    for (uint16_t lane = 1; lane < events->end; lane++)
        if (!gp_lane_is_pending(events, lane) &&
            (!events->lanes[lane]->is_attached ||
             (events->end > USUAL_LANES && events->lanes[lane]->stream.handle)))
            return lane;

    if (events->end == GP_MAX_LANES || !gp_pool_open_lane(events->pool, events->end) ||
        !(events->lanes[events->end] = gp_pages_get(sizeof(struct gp_lane_stream))))
        return GP_CLEAN;
    /* While the first lane was the only one, its frees took in their clean neighbours. */
    if (events->end == 2)
        events->lanes[1]->free_bytes = bytes_in_holes(events->pool, 1);
    /* A new lane changes placement, so replay must learn of it from an event. */
    gp_pool_pass(events->pool, events->end, 0);
    return events->end++;
}

bool gp_stream_events_isolate(struct gp_stream_events *events)
{
    gp_stream_events_poll(events);
    if (!events->pool->stitched.shared)
        unused_lane(events); /* which opens a second one */
    return events->pool->stitched.shared;
}

uint16_t gp_stream_events_find_lane(const struct gp_stream_events *events, struct gp_stream stream)
{
    for (uint16_t lane = 1; lane < events->end; lane++)
        if (gp_lane_belongs_to(events, lane, stream))
            return lane;
    return GP_CLEAN;
}

uint16_t gp_stream_events_lane(struct gp_stream_events *events, struct gp_stream stream)
{
    uint16_t number = gp_stream_events_find_lane(events, stream);
    if (number != GP_CLEAN)
        return number;

    gp_stream_events_poll(events);
    number = unused_lane(events);
    if (number != GP_CLEAN) {
        struct gp_lane_stream *lane = events->lanes[number];
        lane->stream = stream;
        lane->is_attached = true;
        lane->attached_at = events->pool->ledger->usage.allocations;
        lane->count = 0;
    }
    return number;
}

void gp_stream_events_detach(struct gp_stream_events *events, CUstream stream)
{
    for (uint16_t number = 1; number < events->end; number++) {
        struct gp_lane_stream *lane = events->lanes[number];
        CUstreamCaptureStatus status;
        if (!lane->is_attached || lane->stream.handle != stream)
            continue;
        /* If no event can be recorded, the lane's memory is not reused until the context ends. */
        if (!is_covered(lane) &&
            gp_driver()->cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
            status == CU_STREAM_CAPTURE_STATUS_NONE)
            record(lane, true, true);
        lane->is_attached = false;
    }
}

void gp_stream_events_forget(struct gp_stream_events *events, CUcontext context)
{
    for (uint16_t number = 1; number < events->end; number++) {
        struct gp_lane_stream *lane = events->lanes[number];
        /* A lane keeps its events when it passes to a stream of another context. */
        for (size_t i = 0; i < GP_EVENTS_PER_STREAM; i++)
            gp_cuda_event_forget(&lane->events[i].event, context);
        if (lane->stream.context != context)
            continue;
        lane->stream = (struct gp_stream){0};
        lane->is_attached = false;
        lane->count = 0;
        lane->completed = lane->last_free;
        if (gp_lane_is_pending(events, number))
            gp_pool_pass(events->pool, number, lane->completed);
    }
}
