/*
 * Out-of-memory errors: recording each one, and explaining the last at exit. Callers hold the GPU's
 * lock, so that a record shows the state that refused the request.
 */
#pragma once

#include "device/gpu.h"

void gp_oom_record(struct gp_gpu *gpu, CUcontext context, uint64_t size, struct gp_call call,
                   enum gp_route direct, enum gp_status reason);
/* PyTorch has given up on a tensor. */
void gp_oom_record_tensor(struct gp_gpu *gpu, uint64_t size);
/* Whether the first tensor after a refusal, if it took a new block, is the one that was refused. */
bool gp_oom_was_retry(const struct gp_gpu *gpu, uint64_t size);
/* Explains the latest refusal, if it may be why the process ends. `dump` is a file, or NULL. */
void gp_oom_say_cause(const struct gp_gpu *gpu, const char *dump, uint8_t status);
