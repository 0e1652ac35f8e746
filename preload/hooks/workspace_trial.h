/*
 * Before cudnn.benchmark searches, PyTorch's cudaMallocAsync backend tries how large a workspace it
 * could have: cacheInfo() asks cudaMemGetInfo, allocates all that is free, and frees it untouched.
 * Serving that would fill the card, and become the job's peak. So it gets an address and no memory.
 *
 * A tensor can be asked for in just the same way, so the trial is known only by who calls.
 */
#pragma once

#include "base/base.h"
#include "driver/driver.h"

/* This thread has called cuMemGetInfo since its last stream-ordered request. */
extern _Thread_local bool gp_workspace_trial_may_follow;

/* A host address of ours, which no device memory can have. */
#define GP_WORKSPACE_TRIAL_ADDRESS ((CUdeviceptr)(uintptr_t)gp_is_called_by_cache_info)

bool gp_is_called_by_cache_info(void);

/* For each stream-ordered request, with no lock held. */
static inline bool gp_is_workspace_trial(void)
{
    if (!GP_UNLIKELY(gp_workspace_trial_may_follow))
        return false;
    gp_workspace_trial_may_follow = false;
    return gp_is_called_by_cache_info();
}
