/* What can still be done for a refused request, by waiting. */
#pragma once

#include "context.h"

/*
 * Waits for memory that is freed but not yet reusable, and for gpu_allocator_retry_time, asking the
 * pool again each time. It lets go of the lock meanwhile; if the context dies, the refusal stands.
 */
enum gp_status gp_reclaim_and_retry(struct gp_context *context, uint64_t size, struct gp_call call,
                                    enum gp_status refusal, struct gp_block **block);
