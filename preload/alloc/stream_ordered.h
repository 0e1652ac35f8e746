/* Allocation and free in the stream-ordered pool (stream_pool.h), never during a capture. */
#pragma once

#include "alloc/stream_pool.h"

/*
 * False if the driver has to serve the call; else `*result` has the answer. `mempool` is NULL for
 * the device's current pool. The shim is active, and the caller holds no lock.
 */
bool gp_stream_ordered_alloc(CUdeviceptr *out, size_t size, CUmemoryPool mempool, CUstream stream,
                             CUresult *result);

/* With the GPU's lock held: */

CUresult gp_stream_ordered_free(struct gp_stream_pool *pool, struct gp_block *block,
                                CUstream stream);
/* cuMemFree, which does not wait for such a block; the driver's does not either. */
void gp_stream_ordered_free_now(struct gp_stream_pool *pool, struct gp_block *block);
