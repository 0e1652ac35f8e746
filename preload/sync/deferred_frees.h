/*
 * Blocks that the job has freed but that the GPU may still be using: plain ones given to
 * cudaFreeAsync, and those whose free could not wait. Callers hold the GPU's lock.
 */
#pragma once

#include "driver/abi.h"
#include "pool/pool.h"

struct gp_held {
    struct gp_pool *pool;
    STAILQ_HEAD(, gp_hold) waiting; /* oldest first */
    STAILQ_HEAD(, gp_hold) spare;   /* these keep their events */
    struct gp_slab holds;
    uint64_t tickets;                /* how many blocks were ever waiting */
    struct gp_distant_hold *distant; /* behind streams of other contexts */
};

void gp_held_init(struct gp_held *held, struct gp_pool *pool);
/* The context is gone, and its events with it. */
void gp_held_destroy(struct gp_held *held);

/* Frees `block`, to be reused after the next full wait. */
CUresult gp_held_add(struct gp_held *held, struct gp_block *block, struct gp_call call);
/* Frees it, to be reused once `stream` is past this point. The pool's context must be current. */
CUresult gp_held_add_behind(struct gp_held *held, struct gp_block *block, struct gp_call call,
                            CUstream stream);
/* Likewise, for a stream of any other context, which may die without our events' knowing. */
CUresult gp_held_add_elsewhere(struct gp_held *held, struct gp_block *block, struct gp_call call,
                               CUstream stream);

/*
 * Releases what the GPU is known to be past, without waiting. After a full wait, pass what
 * `held->tickets` was when it began; else 0.
 */
void gp_held_poll(struct gp_held *held, uint64_t waited_through);
/*
 * Releases all that waits in the pool's own context, onto `lane`: a barrier now stands behind it.
 */
void gp_held_release_all(struct gp_held *held, uint16_t lane);

static inline bool gp_held_any(const struct gp_held *held)
{
    return !STAILQ_EMPTY(&held->waiting) || held->distant;
}
