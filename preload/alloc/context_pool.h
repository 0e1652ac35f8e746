/*
 * The contexts that have a pool. A record is never freed, only closed and used again for the same
 * device, so any thread may walk the list; all but `handle`, `gpu` and `stream_ordered` is read
 * under the GPU's lock. Each function here that returns a context returns it with that lock held.
 */
#pragma once

#include "device/backend.h"
#include "sync/deferred_frees.h"
#include "sync/fence.h"
#include "sync/stream_events.h"

struct gp_context {
    struct gp_context *next;
    struct gp_gpu *gpu;
    CUcontext _Atomic handle; /* NULL while closed */
    bool stream_ordered;      /* the device's pool of async.h, which is never closed */
    struct gp_backend backend;
    struct gp_barrier barrier;
    struct gp_held held;
    struct gp_pool pool;
    struct gp_lanes lanes;
    uint16_t barrier_lane; /* in a stitched pool, for what is freed behind the barrier */

    /* If stream_ordered: */
    bool stands_in; /* until then it serves nothing */
    CUmemoryPool default_pool, current_pool;
    uint64_t release_threshold;
};

/* The first of all records, open or closed; NULL unless the shim is active. */
struct gp_context *gp_contexts(void);

/* The calling thread's context, opened if this is its first allocation; NULL to leave it to the
 * driver. */
struct gp_context *gp_context_current(CUresult *result);
struct gp_context *gp_context_of(CUcontext handle);
/* The device's stream-ordered pool, opened by way of one of its contexts; NULL if it cannot be. */
struct gp_context *gp_context_stream_ordered(CUdevice device, CUcontext way);
/*
 * The context with a chunk around `addr`, or NULL. `block` gets the live block that starts there.
 */
struct gp_context *gp_context_owning(uint64_t addr, struct gp_block **block);

/* Makes reusable whatever the GPU is known to be past. The caller holds the GPU's lock. */
void gp_context_poll(struct gp_context *context);
/* The same for each context on the GPU. */
void gp_contexts_poll(const struct gp_gpu *gpu);
/* The driver has destroyed this context. The caller holds the GPU's lock. */
void gp_context_close(struct gp_context *context);
/* Ends V2's warm-up in every pool, and in those yet to be opened. */
void gp_contexts_end_warmup(void);

static inline void gp_context_unlock(struct gp_context *context)
{
    gp_gpu_unlock(context->gpu);
}
