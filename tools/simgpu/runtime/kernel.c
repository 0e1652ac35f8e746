/* What nvcc's generated code calls: enough to load a program, and refuse its launches. */
#include "runtime.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(bugprone-reserved-identifier) */

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream)
{
    return SIM_RUN(sim_legacy.cuLaunchKernel((CUfunction)kernel, grid.x, grid.y, grid.z, block.x,
                                             block.y, block.z, shared_bytes, stream, arguments,
                                             NULL));
}

void **__cudaRegisterFatBinary(void *binary)
{
    static void *handle;
    return &handle;
}

/* Whatever its arguments, each of these has nothing to do, and reports success. */
static int succeed(void)
{
    return 0;
}

#define SAME_AS(function) __attribute__((alias(#function))) __typeof__(function)

SAME_AS(cudaLaunchKernel) cudaLaunchKernel_ptsz, __cudaLaunchKernel, __cudaLaunchKernel_ptsz;
SAME_AS(succeed) __cudaRegisterFatBinaryEnd, __cudaUnregisterFatBinary, __cudaRegisterFunction;
SAME_AS(succeed) __cudaRegisterVar, __cudaRegisterManagedVar, __cudaInitModule, __cudaGetKernel;
SAME_AS(succeed) __cudaPushCallConfiguration, __cudaPopCallConfiguration;

/* NOLINTEND(bugprone-reserved-identifier) */
