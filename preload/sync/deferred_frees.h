/*
 * Blocks that the job has freed but that the GPU may still be using: cudaMalloc blocks given to
 * cudaFreeAsync, and blocks whose cudaFree could not wait. The pool keeps them in the state "held"
 * until they are known to be reusable. Callers hold the GPU's lock.
 */
#pragma once

#include "driver/event.h"
#include "pool/pool.h"
#include "sync/capture.h"

struct gp_deferred_frees {
    struct gp_pool *pool;
    STAILQ_HEAD(, gp_deferred_free) queue; /* in the pool's own context, oldest first */
    STAILQ_HEAD(, gp_deferred_free) spare; /* these keep their events */
    struct gp_slab records;
    uint64_t count;              /* of all that were ever queued, which numbers them */
    uint64_t last_past_captures; /* the latest from gp_deferred_add_past_captures() */
    size_t without_event;        /* in the queue */
    struct gp_cross_context_free *cross_context;
};

void gp_deferred_init(struct gp_deferred_frees *frees, struct gp_pool *pool);
/* The context is gone, and its events with it. */
void gp_deferred_destroy(struct gp_deferred_frees *frees);

/* Frees `block`. It is reused after the next wait for the whole context. */
CUresult gp_deferred_add(struct gp_deferred_frees *frees, struct gp_block *block,
                         struct gp_call call);
/*
 * The same, but a wait during a capture does not count. It skips the capturing streams, and so the
 * work that they were given before.
 */
CUresult gp_deferred_add_past_captures(struct gp_deferred_frees *frees, struct gp_block *block,
                                       struct gp_call call);
/* Frees it. It is reused when the work now queued on `stream`, of the pool's context, is done. */
CUresult gp_deferred_add_on_stream(struct gp_deferred_frees *frees, struct gp_block *block,
                                   struct gp_call call, struct gp_stream stream);
/*
 * The same for a stream of another context. That could destroy an event of ours at any time, so a
 * host function on the stream reports the completion instead.
 */
CUresult gp_deferred_add_cross_context(struct gp_deferred_frees *frees, struct gp_block *block,
                                       struct gp_call call, CUstream stream);

/* Gives an event on `stream` to each free that has none. False if that fails for any. */
bool gp_deferred_cover(struct gp_deferred_frees *frees, struct gp_stream stream);

/*
 * Makes reusable what the GPU has finished with, without waiting. If the whole context has been
 * seen idle, pass what `frees->count` was then; else 0.
 */
void gp_deferred_poll(struct gp_deferred_frees *frees, uint64_t waited_through);

struct gp_deferred_mark {
    uint64_t count, captures_ended;
};

static inline struct gp_deferred_mark gp_deferred_mark(const struct gp_deferred_frees *frees)
{
    return (struct gp_deferred_mark){frees->count, gp_captures_ended};
}

/* The poll after a wait for the context and its peers. Take `mark` before the wait. */
void gp_deferred_poll_after_wait(struct gp_deferred_frees *frees, struct gp_deferred_mark mark);
/* After a poll: whether a stream has yet to reach a free with a number up to `through`. */
bool gp_deferred_is_queued(const struct gp_deferred_frees *frees, uint64_t through);
/* A fence now covers the whole queue, so its blocks are reusable on the fence's lane. */
void gp_deferred_release_all(struct gp_deferred_frees *frees, uint16_t lane);

static inline bool gp_deferred_any(const struct gp_deferred_frees *frees)
{
    return !STAILQ_EMPTY(&frees->queue) || frees->cross_context;
}
