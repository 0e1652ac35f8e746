/* What the shim learns from CuPy's allocator library, cupy/cuda/memory.so. */
#pragma once

#include <stdbool.h>

#define GP_CUPY_LIBRARY "*/cupy/cuda/memory.*so"

/*
 * For a request of CuPy's: whether it would empty its pool and ask again, were cudaMalloc to fail
 * now. It does not if its pool is turned off, or if the job calls cupy.cuda.runtime.malloc itself.
 * A library that is stripped of its symbols is taken to use its pool. Call with no lock held.
 */
bool gp_cupy_would_retry(void);
