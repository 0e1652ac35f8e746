#include "sync/stream_events.h"

#include "sync/capture.h"

#include <stdlib.h>

/* Beyond this many, a lane with nothing pending is taken from its stream rather than a new one
 * made. */
#define USUAL_LANES 64

void gp_lanes_init(struct gp_lanes *lanes, struct gp_pool *pool)
{
    *lanes = (struct gp_lanes){.pool = pool, .end = 1};
}

void gp_lanes_destroy(struct gp_lanes *lanes)
{
    for (uint16_t lane = 1; lane < lanes->end; lane++)
        free(lanes->lanes[lane]);
    gp_lanes_init(lanes, lanes->pool);
}

bool gp_lane_is_pending(const struct gp_lanes *lanes, uint16_t lane)
{
    return lane != GP_CLEAN &&
           lanes->lanes[lane]->last_free > lanes->pool->stitched.lanes[lane]->passed;
}

static unsigned newest(const struct gp_stream_lane *lane)
{
    return (lane->oldest + lane->count - 1) % GP_MARKERS;
}

/* Whether a marker stands behind the lane's last free, or the GPU is past it. */
static bool is_covered(const struct gp_stream_lane *lane)
{
    return (lane->count ? lane->markers[newest(lane)].through : lane->reached) == lane->last_free;
}

/* Whether the GPU is still on its way to a marker; an error means that it will never arrive. */
static bool advance(struct gp_stream_lane *lane)
{
    CUresult result = CUDA_SUCCESS;
    CUstreamCaptureMode mode = gp_driver_relax();

    while (lane->count > 0 && (result = gp_driver()->cuEventQuery(
                                   lane->markers[lane->oldest].event)) == CUDA_SUCCESS) {
        lane->reached = lane->markers[lane->oldest].through;
        lane->oldest = (lane->oldest + 1) % GP_MARKERS;
        lane->count--;
    }
    gp_driver_restore_mode(mode);
    return result == CUDA_ERROR_NOT_READY;
}

/* Puts a marker at the stream's present position. The stream is not capturing. */
static void mark(struct gp_stream_lane *lane, bool keep_newest, bool late)
{
    if (keep_newest && lane->count == GP_MARKERS)
        advance(lane);
    bool adds = lane->count == 0 || (keep_newest && lane->count < GP_MARKERS);
    unsigned slot = adds ? (lane->oldest + lane->count) % GP_MARKERS : newest(lane);
    CUevent *event = &lane->markers[slot].event;
    bool pushed;

    CUresult result = gp_driver_enter(lane->id.context, &pushed);
    if (result == CUDA_SUCCESS && !*event)
        result = gp_driver()->cuEventCreate(event, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS)
        result = lane->id.stream ? gp_driver()->cuEventRecord(*event, lane->id.stream)
                                 : gp_driver()->cuCtxRecordEvent(lane->id.context, *event);
    gp_driver_leave(pushed);
    if (result != CUDA_SUCCESS)
        return;
    lane->markers[slot].through = lane->last_free;
    lane->late = late;
    lane->count += adds;
    lane->unsealed = adds ? 0 : lane->unsealed;
}

static bool is_idle(const struct gp_stream_lane *lane)
{
    bool pushed, idle = gp_driver_enter(lane->id.context, &pushed) == CUDA_SUCCESS &&
                        gp_driver()->cuStreamQuery(lane->id.stream) == CUDA_SUCCESS;
    gp_driver_leave(pushed);
    return idle;
}

/* Marks frees that recorded no event. Not during a capture, which the stream may have joined. */
static void cover(const struct gp_lanes *lanes, struct gp_stream_lane *lane)
{
    struct gp_gpu *gpu = &gp_gpus[lanes->pool->ledger->device];

    if (is_covered(lane) || !lane->attached || lane->id.thread || !gp_capture_exclude(gpu))
        return;
    if (lane->id.stream && is_idle(lane)) {
        lane->reached = lane->last_free;
        lane->count = 0;
    } else {
        mark(lane, true, true);
    }
    gp_capture_admit(gpu);
}

void gp_lanes_note_free(struct gp_lanes *lanes, uint16_t number, uint64_t size)
{
    const struct gp_stitched *stitched = &lanes->pool->stitched;
    struct gp_stream_lane *lane = lanes->lanes[number];

    lane->last_free = stitched->frees;
    /* Only its own thread can name a per-thread stream, so there it is now or never. */
    if (stitched->shared || lane->id.thread) {
        mark(lane, lane->unsealed >= stitched->page, false);
        lane->unsealed += size;
    }
}

void gp_lanes_note_rider(struct gp_lanes *lanes, uint16_t number)
{
    struct gp_stream_lane *lane = lanes->lanes[number];
    bool covered = is_covered(lane);

    lane->last_free = lanes->pool->stitched.frees;
    if (covered)
        *(lane->count ? &lane->markers[newest(lane)].through : &lane->reached) = lane->last_free;
}

uint64_t gp_lanes_poll(struct gp_lanes *lanes)
{
    uint64_t awaited = UINT64_MAX;

    for (uint16_t number = 1; number < lanes->end; number++) {
        struct gp_stream_lane *lane = lanes->lanes[number];
        uint64_t passed = lanes->pool->stitched.lanes[number]->passed;
        if (lane->last_free <= passed)
            continue;
        cover(lanes, lane);
        if (advance(lane))
            awaited = gp_min(awaited, lane->reached + 1);
        if (lane->reached > passed)
            gp_pool_pass(lanes->pool, number, lane->reached);
    }
    return awaited;
}

bool gp_lanes_borrow(struct gp_lanes *lanes, uint16_t borrower)
{
    CUstream stream = lanes->lanes[borrower]->id.stream;
    for (uint16_t number = 1; number < lanes->end; number++) {
        const struct gp_stream_lane *lane = lanes->lanes[number];
        if (number == borrower || lane->count == 0 || lane->late || !is_covered(lane) ||
            !gp_fit_find(&lanes->pool->stitched.lanes[number]->free, GP_FIT_STEPS) ||
            gp_driver()->cuStreamWaitEvent(stream, lane->markers[newest(lane)].event, 0) !=
                CUDA_SUCCESS)
            continue;
        gp_pool_hand_over(lanes->pool, number, borrower);
        gp_lanes_note_free(lanes, borrower, 0);
        return true;
    }
    return false;
}

static void drop_markers(struct gp_stream_lane *lane, bool destroy)
{
    for (size_t i = 0; i < GP_MARKERS; i++) {
        if (destroy && lane->markers[i].event)
            gp_driver()->cuEventDestroy_v2(lane->markers[i].event);
        lane->markers[i].event = NULL;
    }
    lane->count = 0;
}

static uint16_t vacant_lane(struct gp_lanes *lanes)
{
    for (uint16_t lane = 1; lane < lanes->end; lane++)
        if (!gp_lane_is_pending(lanes, lane) && lanes->lanes[lane]->users == 0 &&
            (!lanes->lanes[lane]->attached || lanes->end > USUAL_LANES))
            return lane;

    if (lanes->end == GP_MAX_LANES || !gp_pool_open_lane(lanes->pool, lanes->end) ||
        !(lanes->lanes[lanes->end] = calloc(1, sizeof(struct gp_stream_lane))))
        return GP_CLEAN;
    /* A new lane changes placement, so the trace names it. */
    gp_pool_pass(lanes->pool, lanes->end, 0);
    return lanes->end++;
}

uint16_t gp_lanes_find(struct gp_lanes *lanes, struct gp_stream_id id)
{
    for (uint16_t lane = 1; lane < lanes->end; lane++)
        if (gp_lane_is(lanes, lane, id))
            return lane;

    gp_lanes_poll(lanes);
    uint16_t number = vacant_lane(lanes);
    if (number != GP_CLEAN) {
        struct gp_stream_lane *lane = lanes->lanes[number];
        if (lane->id.context != id.context)
            drop_markers(lane, true);
        lane->id = id;
        lane->attached = true;
    }
    return number;
}

void gp_lanes_detach(struct gp_lanes *lanes, CUstream stream)
{
    for (uint16_t number = 1; number < lanes->end; number++) {
        struct gp_stream_lane *lane = lanes->lanes[number];
        CUstreamCaptureStatus status;
        if (!lane->attached || lane->id.stream != stream)
            continue;
        /* If it cannot be marked, its memory waits for the context's end. */
        if (!is_covered(lane) &&
            gp_driver()->cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
            status == CU_STREAM_CAPTURE_STATUS_NONE)
            mark(lane, true, true);
        lane->attached = false;
    }
}

void gp_lanes_forget(struct gp_lanes *lanes, CUcontext context)
{
    for (uint16_t number = 1; number < lanes->end; number++) {
        struct gp_stream_lane *lane = lanes->lanes[number];
        if (lane->id.context != context)
            continue;
        drop_markers(lane, false);
        lane->id = (struct gp_stream_id){0};
        lane->attached = false;
        lane->reached = lane->last_free;
        if (gp_lane_is_pending(lanes, number))
            gp_pool_pass(lanes->pool, number, lane->reached);
    }
}
