/* Waiting for the GPU as the driver's free does. Call with no lock held. */
#pragma once

#include "gpu.h"

/*
 * Returns when the work queued so far in `context`, and in each context that can reach its memory,
 * is done. It never invalidates a graph capture. During one, waiting takes a little device memory,
 * and CUDA_ERROR_OUT_OF_MEMORY means that there was none, and so no wait.
 */
CUresult gp_wait_for(CUcontext context, struct gp_gpu *gpu);
