/*
 * Chunks that a pool has released, but that the driver has yet to free. cuMemFree waits for the
 * GPU, and the GPU may be waiting for work that another thread will launch after its own
 * allocation. So a thread only queues chunks under the GPU's lock, and frees them once it unlocks.
 */
#pragma once

#include "base/lock.h"
#include "base/slab.h"
#include "driver/abi.h"

#include <stdatomic.h>
#include <sys/queue.h>

/* One GPU's. A zeroed one is empty. */
struct gp_pending_releases {
    struct gp_slab records;
    LIST_HEAD(, gp_pending_release) all; /* in any thread's queue */
    uint64_t queued;                     /* bytes, by all threads so far */
    atomic_uint_fast64_t freed;          /* of those */
};

struct gp_released_chunk {
    CUcontext context;
    uint64_t addr, size;
    CUmemoryPool pool_to_trim; /* afterwards; may be NULL */
};

/* The calling thread's queue. It is empty unless the thread holds a GPU's lock. */
extern _Thread_local struct gp_pending_release *gp_release_queue;

/* With the GPU's lock held: */

static inline uint64_t gp_pending_releases_bytes(const struct gp_pending_releases *pending)
{
    return pending->queued - pending->freed;
}

void gp_pending_releases_add(struct gp_pending_releases *pending, struct gp_released_chunk chunk);
/* Frees this thread's queue, and waits for the other threads'. The lock stays held throughout. */
void gp_pending_releases_drain(struct gp_pending_releases *pending);
/*
 * Frees the context's chunks before it dies, since their addresses could then get new owners. It
 * does not leave them to their threads, which may be waiting for another context's work.
 */
void gp_pending_releases_finish(struct gp_pending_releases *pending, CUcontext context);

/* With no lock held: */

/* Waits until as many bytes have been freed as `queued`. */
void gp_pending_releases_await(const struct gp_pending_releases *pending, uint64_t queued);
/* Frees this thread's queue, just after it has released `gpu_lock`. */
void gp_pending_releases_flush(struct gp_pending_releases *pending, struct gp_lock *gpu_lock);
