/*
 * Blocks that the job has freed but that the GPU may still be using: those of cudaFreeAsync, and
 * those whose free could not wait. Callers hold the GPU's lock.
 */
#pragma once

#include "abi.h"
#include "pool/pool.h"

struct gp_held {
    struct gp_pool *pool;
    STAILQ_HEAD(, gp_hold) waiting; /* oldest first */
    STAILQ_HEAD(, gp_hold) spare;   /* these keep their events */
    struct gp_slab holds;
    uint64_t tickets; /* how many blocks were ever held */
};

void gp_held_init(struct gp_held *held, struct gp_pool *pool);
/* The context is gone, and its events with it. */
void gp_held_destroy(struct gp_held *held);

/* Frees `block`, to be reused after the next full wait. */
CUresult gp_held_add(struct gp_held *held, struct gp_block *block, struct gp_call call);
/* Likewise, or as soon as `stream` is past this point. The pool's context must be current. */
CUresult gp_held_add_behind(struct gp_held *held, struct gp_block *block, struct gp_call call,
                            CUstream stream);
/* A full wait has ended, which began when `held->tickets` was `tickets`. */
void gp_held_release_through(struct gp_held *held, uint64_t tickets);
/* Releases what the GPU is known to be past, without waiting. */
void gp_held_poll(struct gp_held *held);

static inline bool gp_held_any(const struct gp_held *held)
{
    return !STAILQ_EMPTY(&held->waiting);
}
