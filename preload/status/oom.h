/* Out-of-memory errors: recording each one, and explaining the last at exit. */
#pragma once

#include "device/gpu.h"

/* With the GPU's lock held, so that the record shows the state that refused the request. */
void gp_oom_record(struct gp_gpu *gpu, CUcontext context, uint64_t size, struct gp_call call,
                   enum gp_status reason);
/* Prints the cause, for each device whose last request was refused. `dump` is a file, or NULL. */
void gp_oom_report(const char *dump);
