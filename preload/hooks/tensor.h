/*
 * What is done when PyTorch or Paddle tells its profiler of a tensor. The framework holds its
 * allocator's lock meanwhile, as it does in cudaMalloc. Without track_tensors, the GPU's lock is
 * taken only when the cache has grown, and for the first tensor after a refusal or a traced peak.
 */
#pragma once

#include "base/base.h"

struct gp_tensor {
    int device;
    uint64_t addr, size, stream;
};

/* Whether the stream of a new tensor would be recorded. */
bool gp_tensor_needs_stream(void);
void gp_tensor_made(struct gp_tensor tensor);
void gp_tensor_freed(struct gp_tensor tensor);
/* The framework has given up on a tensor of that size. */
void gp_tensor_refused(int device, uint64_t size);
/* The blocks that these addresses lie in are segments of the framework's cache. */
void gp_tensor_mark_segments(int device, uint64_t addr, uint64_t size);
