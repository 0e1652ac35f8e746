/*
 * Which stream each of a stitched pool's lanes stands for (pool/stitch.h), and how far the GPU has
 * come on it. Callers hold the GPU's lock, and nothing here waits.
 *
 * With one stream nobody needs to know, so a free records no event until someone asks. With more,
 * each free does: an event recorded later would also cover later work, and a stream that waited for
 * it could wait for itself.
 */
#pragma once

#include "driver/abi.h"
#include "pool/pool.h"

/* A stream of NULL stands for all the context's streams. The legacy one is CU_STREAM_LEGACY. */
struct gp_stream_id {
    CUstream stream;
    CUcontext context;
    uint64_t thread; /* for CU_STREAM_PER_THREAD; never the same for two threads */
};

#define GP_MARKERS 64

struct gp_stream_lane {
    struct gp_stream_id id;
    bool attached;  /* the stream still exists */
    unsigned users; /* threads that need the lane to stay theirs while they let go of the lock */
    uint64_t last_free; /* by the pool's numbering */
    uint64_t reached;   /* the GPU is known to be past the frees up to this one */
    uint64_t unsealed; /* bytes freed under the newest marker, which is moved until it has enough */
    bool late; /* the newest marker was not recorded at its free, so it may cover later work */
    unsigned oldest, count;
    struct {
        CUevent event;
        uint64_t through;
    } markers[GP_MARKERS];
};

struct gp_lanes {
    struct gp_pool *pool;
    uint16_t end; /* of the lanes in use, which start at 1 */
    struct gp_stream_lane *lanes[GP_MAX_LANES];
};

void gp_lanes_init(struct gp_lanes *lanes, struct gp_pool *pool);
/* Every lane's context is gone. */
void gp_lanes_destroy(struct gp_lanes *lanes);

static inline bool gp_lane_is(const struct gp_lanes *lanes, uint16_t lane, struct gp_stream_id id)
{
    const struct gp_stream_lane *known = lanes->lanes[lane];
    return known && known->attached && known->id.stream == id.stream &&
           known->id.context == id.context && known->id.thread == id.thread;
}

/* The stream's lane, assigned if it has none; or GP_CLEAN if none can be had. */
uint16_t gp_lanes_find(struct gp_lanes *lanes, struct gp_stream_id id);
/* Whether the GPU may still be using memory that was freed on the lane. */
bool gp_lane_is_pending(const struct gp_lanes *lanes, uint16_t lane);

/* The pool has just freed `size` bytes on the lane, at the stream's present position. */
void gp_lanes_note_free(struct gp_lanes *lanes, uint16_t lane, uint64_t size);
/* Likewise, but the block only has to wait for what the lane's earlier frees wait for. */
void gp_lanes_note_rider(struct gp_lanes *lanes, uint16_t lane);

/*
 * Tells the pool what the GPU has passed, on every lane. Returns the number of the
 * oldest free that it is still known to be coming to, or UINT64_MAX.
 */
uint64_t gp_lanes_poll(struct gp_lanes *lanes);
/* Makes the lane's stream wait for one other lane's frees, and gives it that memory; or false. */
bool gp_lanes_borrow(struct gp_lanes *lanes, uint16_t lane);

/* The stream is about to be destroyed, and its handle may then recur. */
void gp_lanes_detach(struct gp_lanes *lanes, CUstream stream);
/* The context is gone, and its work and events with it. */
void gp_lanes_forget(struct gp_lanes *lanes, CUcontext context);
