/*
 * cuMemFree and cuMemFreeAsync, of any address. Only one that is in none of our chunks goes to the
 * driver: a stale pointer that happens to be a chunk's base would free the whole chunk. Call these
 * with no lock held.
 */
#pragma once

#include "driver/abi.h"
#include "process/callers.h"

CUresult gp_free(CUdeviceptr addr, enum gp_caller caller);
/* `forward` is the driver's form of the job's call, in which `given` means `stream`. */
CUresult gp_free_async(CUdeviceptr addr, CUstream stream, __typeof__(cuMemFreeAsync) *forward,
                       CUstream given);
