/* Waiting for the GPU as the driver's free does. Call with no lock held. */
#pragma once

#include "device/gpu.h"

/*
 * Returns when the work queued so far in `context`, and in each context that can reach its memory,
 * is done. It never invalidates a graph capture. During one, waiting takes a little device memory,
 * and CUDA_ERROR_OUT_OF_MEMORY means that there was none, and so no wait.
 */
CUresult gp_wait_for(CUcontext context, struct gp_gpu *gpu);

/* Between these no context is destroyed, so one that is not the caller's own can be waited for. */
void gp_lifetimes_pin(void);
void gp_lifetimes_unpin(void);
/* For the destroyer, before any other lock; it ends with gp_lifetimes_unpin(). */
void gp_lifetimes_seize(void);
