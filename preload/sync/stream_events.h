/*
 * Which stream each lane of a stitched pool stands for (pool/stitch.h), and which of that stream's
 * frees have completed. Callers hold the GPU's lock, and nothing here waits.
 *
 * With one stream, freed blocks are reused in stream order, so we record a CUDA event only when
 * polled. With several, every free records one: an event recorded later would also cover later
 * work, and a stream that waited for it could end up waiting for itself. The exception is a stream
 * that only frees and reuses one block of at most a page, on a device with no limit.
 */
#pragma once

#include "driver/event.h"
#include "pool/pool.h"

#define GP_EVENTS_PER_STREAM 64

/* Frees go by the pool's numbering. */
struct gp_lane_stream {
    struct gp_stream stream;
    bool is_attached;     /* the stream still exists */
    uint64_t attached_at; /* the ledger's count of allocations when it got the lane */
    uint64_t last_free;
    uint64_t completed; /* the frees up to this one are known to have completed */
    /* Freed and not taken again, at most; and the latest request, if those bytes covered it. */
    uint64_t free_bytes, reused_bytes;

    /* A ring. The newest event is recorded again at each free, until it covers a page's worth. */
    unsigned oldest, count;
    uint64_t newest_bytes;
    bool newest_is_late; /* it was not recorded at its free, so it may cover later work */
    struct gp_lane_event {
        struct gp_cuda_event event;
        uint64_t through; /* the last free that it covers */
    } events[GP_EVENTS_PER_STREAM];
};

struct gp_stream_events {
    struct gp_pool *pool;
    uint16_t end; /* of the lanes in use, which start at 1 */
    struct gp_lane_stream *lanes[GP_MAX_LANES];
};

void gp_stream_events_init(struct gp_stream_events *events, struct gp_pool *pool);
/* Every stream's context is gone. */
void gp_stream_events_destroy(struct gp_stream_events *events);

static inline bool gp_lane_belongs_to(const struct gp_stream_events *events, uint16_t lane,
                                      struct gp_stream stream)
{
    const struct gp_lane_stream *known = events->lanes[lane];
    return known && known->is_attached && gp_stream_equal(known->stream, stream);
}

/* Whether the GPU may still be using memory that was freed on the lane. */
bool gp_lane_is_pending(const struct gp_stream_events *events, uint16_t lane);
/* The stream's lane, or GP_CLEAN. */
uint16_t gp_stream_events_find_lane(const struct gp_stream_events *events, struct gp_stream stream);
/* The same, but one is assigned if it has none; GP_CLEAN if none can be had. */
uint16_t gp_stream_events_lane(struct gp_stream_events *events, struct gp_stream stream);

/* The pool has just served `size` bytes to the lane. */
static inline void gp_stream_events_note_alloc(struct gp_stream_events *events, uint16_t number,
                                               uint64_t size)
{
    struct gp_lane_stream *lane = events->lanes[number];

    lane->reused_bytes = size <= lane->free_bytes ? size : 0;
    lane->free_bytes -= lane->reused_bytes;
}

/* The pool has just freed `size` bytes on the lane, behind the work now queued on its stream. */
void gp_stream_events_note_free(struct gp_stream_events *events, uint16_t lane, uint64_t size);
/*
 * Notes a free without recording an event: the block becomes reusable when this stream's earlier
 * frees complete.
 */
void gp_stream_events_note_free_without_event(struct gp_stream_events *events, uint16_t lane);
/* Notes a free whose event has to wait for a poll after the captures in progress. */
void gp_stream_events_note_free_in_capture(struct gp_stream_events *events, uint16_t lane);
/*
 * Call before such a free. A pool's only lane would merge it with clean or completed neighbours,
 * which then nobody else could have during the capture. False if the host has no memory.
 */
bool gp_stream_events_isolate(struct gp_stream_events *events);

/*
 * Tells the pool which frees have completed, on every lane. Returns the number of the oldest free
 * whose event is still queued, or UINT64_MAX.
 */
uint64_t gp_stream_events_poll(struct gp_stream_events *events);
/* Makes the lane's stream wait for one other lane's frees, and gives it that memory; or false. */
bool gp_stream_events_borrow(struct gp_stream_events *events, uint16_t lane);

/* The stream is about to be destroyed, and a new one may then get its handle. */
void gp_stream_events_detach(struct gp_stream_events *events, CUstream stream);
/* The context is gone, and its work and events with it. */
void gp_stream_events_forget(struct gp_stream_events *events, CUcontext context);
