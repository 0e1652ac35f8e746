/*
 * Giving idle memory back although no request lacks it: to keep within the caching strategy's bound
 * (pool/caching.h), and when idle_timeout_ms has passed. A chunk is released only when its context
 * is idle (sync/idle_probe.h). Otherwise that is left to the next cudaFree, which waits anyway.
 */
#pragma once

#include "alloc/pools.h"

/* Starts the thread that applies idle_timeout_ms, unless it runs. Call with no lock held. */
void gp_idle_timer_start(void);
/* With the GPU's lock held. `pool` is the request's, or NULL if the driver serves it. */
bool gp_evict_is_needed(struct gp_gpu *gpu, const struct gp_cuda_pool *pool, uint64_t size);
/* Makes room within the bound for `size` more. False if it had to give up. Call with no lock held.
 */
bool gp_evict_for(struct gp_gpu *gpu, uint64_t size);
/*
 * Leaves that to the next cudaFree. Call it under the same hold of the lock as the allocation:
 * before that, the timer or another free would find the pool within its bound, and forget it.
 */
void gp_evict_later(struct gp_gpu *gpu, uint64_t size);
/* Gives back all that is idle but the reserve, now or at the next cudaFree. Hold no lock. */
void gp_evict_all(struct gp_gpu *gpu);
/* With the GPU's lock held, just after a wait for the pool's context. */
void gp_evict_due(struct gp_cuda_pool *pool);
