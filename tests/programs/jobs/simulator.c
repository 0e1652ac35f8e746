/* simgpu's runtime, beyond what the conformance test asks of it. */
#include "harness.h"

CASE(launch_a_kernel)
{
    dim3 one = {1, 1, 1};
    EQUAL(cudaLaunchKernel(&one, one, one, NULL, 0, NULL), cudaErrorNotSupported);
}

static void note_call(cudaStream_t stream, cudaError_t status, void *called)
{
    *(bool *)called = !stream && status == cudaSuccess;
}

CASE(everyday_runtime_calls)
{
    char rows[2][4] = {"abc", "def"}, back[2][4] = {"", ""};
    bool called = false;
    void *pitched;
    size_t pitch;

    OK(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
    OK(cudaHostRegister(rows, sizeof rows, 0));
    OK(cudaMallocPitch(&pitched, &pitch, 4, 2));
    OK(cudaMemcpy2D(pitched, pitch, rows, 4, 4, 2, cudaMemcpyHostToDevice));
    OK(cudaStreamAddCallback(NULL, note_call, &called, 0));
    OK(cudaMemcpy2D(back, 4, pitched, pitch, 4, 2, cudaMemcpyDeviceToHost));
    CHECK(called && memcmp(rows, back, sizeof rows) == 0);
    CHECK(holds((char *)pitched + pitch, 1, 'd'));
    OK(cudaHostUnregister(rows));
}
