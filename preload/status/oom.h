/*
 * Out-of-memory errors: recording each one, and explaining the last at exit. Callers hold the GPU's
 * lock, so that a record shows the state that refused the request.
 */
#pragma once

#include "device/gpu.h"

void gp_oom_record(struct gp_gpu *gpu, CUcontext context, uint64_t size, struct gp_call call,
                   enum gp_status reason);
/* A framework has given up on a tensor. False if the latest record tells that already. */
bool gp_oom_record_tensor(struct gp_gpu *gpu, uint64_t size);
/* Of the latest refusal. `dump` is a file, or NULL. */
void gp_oom_say_cause(const struct gp_gpu *gpu, const char *dump);
