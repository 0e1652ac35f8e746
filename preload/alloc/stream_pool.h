/*
 * serve_stream_ordered: cuMemAllocAsync on a device's default pool. Like the driver's, our pool for
 * it belongs to the device and outlives any context. Its record is among the contexts', with no
 * context behind its handle.
 */
#pragma once

#include "alloc/context_pool.h"

/* Frees one of its blocks on a stream that is not capturing. Unlocks the record. */
CUresult gp_async_free(struct gp_context *record, struct gp_block *block, CUstream stream);
/* cuMemFree of one of its blocks, which, like the driver's, does not wait. Unlocks the record. */
void gp_async_free_now(struct gp_context *record, struct gp_block *block);
/* The stream is about to be destroyed. */
void gp_async_detach(CUstream stream);
