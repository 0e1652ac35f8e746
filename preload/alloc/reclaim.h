/* What can still be done for a refused request, by waiting. */
#pragma once

#include "alloc/context_pool.h"

/*
 * Waits for memory that is freed but not yet reusable, with the lock let go meanwhile. False if
 * there was none. `requester` may be NULL.
 */
bool gp_reclaim(struct gp_gpu *gpu, const struct gp_context *requester);
/*
 * That, after a trim of the driver's pools and before gpu_allocator_retry_time, asking the pool
 * again each time. If the context dies, the refusal stands.
 */
enum gp_status gp_reclaim_and_retry(struct gp_context *context, uint64_t size, struct gp_call call,
                                    enum gp_status refusal, struct gp_block **block);
