/*
 * Waiting for the GPU as the driver's free does. Call with no lock held, and cancellation off.
 *
 * A wait never invalidates a graph capture. During one it needs a little device memory, and
 * CUDA_ERROR_OUT_OF_MEMORY means that there was none, and so no wait.
 */
#pragma once

#include "device/gpu.h"

CUresult gp_wait_for_current_context(struct gp_gpu *gpu);
/* Waits for the work now queued in `context`, which is the caller's own or is referenced. */
CUresult gp_wait_for_context(CUcontext context, struct gp_gpu *gpu);
/* Waits for each context that has peer access to `owner`. The caller has no context reference. */
CUresult gp_wait_for_peers(CUcontext owner);
