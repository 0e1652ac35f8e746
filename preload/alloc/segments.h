/*
 * Under --compact, a segment of PyTorch's cache belongs to the stream that it was made for. PyTorch
 * frees it only when every other stream is done with it, so the free is ordered on that one stream,
 * as cudaFreeAsync would be.
 *
 * Without our settings PyTorch would not have made these frees. So they avoid waiting for the GPU,
 * which may itself be waiting for the job, as a receive does that was posted before its send.
 *
 * Callers hold the GPU's lock.
 */
#pragma once

#include "alloc/context_pool.h"

/* The lane for a new segment. If the stream can have none, the segment is an ordinary block. */
uint16_t gp_segment_lane(struct gp_context_pool *pool, CUstream handle);
/*
 * Frees a segment in its stream's order, or failing that, behind all of the context's work. False
 * if the free has to be an ordinary one.
 */
bool gp_segment_free(struct gp_context_pool *pool, struct gp_block *block, struct gp_call call);
