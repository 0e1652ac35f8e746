/*
 * What a context's pool (context_pool.h) and a device's stream-ordered pool (stream_pool.h) have in
 * common. A record belongs to one GPU, and is never freed, only closed and opened again. So any
 * thread may walk the list and keep a pointer. The GPU's lock guards all but `next` and `gpu`.
 */
#pragma once

#include "device/backend.h"
#include "process/state.h"
#include "sync/deferred_frees.h"
#include "sync/idle_probe.h"
#include "sync/stream_events.h"

/* The idle timer runs this many times in one idle_timeout_ms. */
#define GP_IDLE_TICKS 20

struct gp_cuda_pool {
    struct gp_cuda_pool *next; /* on the same GPU */
    struct gp_gpu *gpu;
    bool is_open;
    struct gp_backend backend;
    struct gp_deferred_frees deferred;
    struct gp_pool core;
    struct gp_stream_events streams;

    /* For evict.h. */
    struct gp_idle_probe probe;
    bool is_eviction_due;
    bool is_all_wanted;                /* by the group, so that eviction is to keep nothing */
    uint64_t peaks[GP_IDLE_TICKS + 1]; /* of what a stitched pool needed, in each recent tick */
    uint64_t host_peaks[GP_IDLE_TICKS + 1]; /* of what it spilled */
    uint64_t allocations_at_tick;
};

/* The first of the GPU's records, open or closed. */
struct gp_cuda_pool *gp_pools_on(const struct gp_gpu *gpu);

#define GP_EACH_POOL(pool, gpu)                                                                    \
    for (struct gp_cuda_pool * (pool) = gp_pools_on(gpu); pool; (pool) = (pool)->next)

/* With no lock held: */

/* `block` is the live block that starts at the address, or NULL. */
typedef void gp_pool_visitor(struct gp_cuda_pool *pool, struct gp_block *block, void *argument);

static inline bool gp_pool_visit_if_owner(struct gp_cuda_pool *pool, uint64_t addr,
                                          gp_pool_visitor *visit, void *argument)
{
    gp_gpu_lock(pool->gpu);
    /* A closed pool's arena is empty. */
    struct gp_block *block = gp_arena_block_at(&pool->core.arena, addr);
    bool is_owner = block || gp_arena_chunk_around(&pool->core.arena, addr);
    if (is_owner)
        visit(pool, block && block->state == GP_BLOCK_LIVE ? block : NULL, argument);
    gp_gpu_unlock(pool->gpu);
    return is_owner;
}

/* The pool that this thread last found an address in, and a search of all the others. */
extern _Thread_local struct gp_cuda_pool *gp_last_owner;
bool gp_pools_search(uint64_t addr, gp_pool_visitor *visit, void *argument);

/* Calls `visit`, under the GPU's lock, on the pool with a chunk around `addr`; or returns false. */
static inline bool gp_pools_visit_owner(uint64_t addr, gp_pool_visitor *visit, void *argument)
{
    return addr && gp_shim_active() &&
           ((gp_last_owner && gp_pool_visit_if_owner(gp_last_owner, addr, visit, argument)) ||
            gp_pools_search(addr, visit, argument));
}

/* Whether a stitched pool has reserved any of the addresses. It locks only once there is one. */
bool gp_pools_stitched_overlaps(uint64_t addr, uint64_t size);
/* The stream is about to be destroyed. */
void gp_pools_detach(CUstream stream);
/* Ends V2's warm-up in every pool, and in those yet to be opened. */
void gp_pools_end_warmup(void);

/* With the GPU's lock held: */

/* A closed record of `size` bytes that begins with a struct gp_cuda_pool; or NULL. */
void *gp_cuda_pool_create(struct gp_gpu *gpu, size_t size);
/* `context` is NULL for the stream-ordered pool. */
void gp_cuda_pool_open(struct gp_cuda_pool *pool, CUcontext context);
/* The driver has destroyed the pool's context. */
void gp_cuda_pool_close(struct gp_cuda_pool *pool);

/* Makes reusable whatever the GPU has finished with. */
void gp_cuda_pool_poll(struct gp_cuda_pool *pool);
void gp_pools_poll(const struct gp_gpu *gpu);
