/* Telling the job "out of memory": on purpose, for the record, and once more at exit. */
#pragma once

#include "device/gpu.h"
#include "pool/pool.h"

extern bool gp_injecting;

/* Once, when the flags are known. */
void gp_refusals_prepare(void);
/* Counts a request of the job's, on any route, and says whether the flags have it fail. */
bool gp_inject(void);

static inline bool gp_inject_in(struct gp_pool *pool, uint64_t size, struct gp_call call)
{
    if (!GP_UNLIKELY(gp_injecting) || !gp_inject())
        return false;
    gp_pool_fail(pool, size, call, GP_INJECTED);
    return true;
}

/* Nothing more can be done for the request. Unlocks the GPU, and returns the job's error. */
CUresult gp_refuse(struct gp_gpu *gpu, uint64_t size, struct gp_call call, enum gp_status reason);
/*
 * Says why, for each device whose last request was refused. `dump` tells more, unless it is NULL.
 */
void gp_refusals_sum_up(const char *dump);
