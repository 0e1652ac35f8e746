/* cuMemAlloc, served from the current context's pool. */
#pragma once

#include "driver/abi.h"

/* The shim is active, `current` is not NULL, and `size` is not 0. Call with no lock held. */
CUresult gp_malloc(CUcontext current, size_t size, CUdeviceptr *out);
