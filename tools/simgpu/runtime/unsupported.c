/* Calls that PyTorch's libraries need in order to load, for features that simgpu does not have. */
#include "runtime.h"

#include <stdio.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

static cudaError_t refuse(const char *call)
{
    fprintf(stderr, "simgpu: %s is not simulated\n", call);
    return sim_report(CUDA_ERROR_NOT_SUPPORTED);
}

cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t *handle, cudaEvent_t event)
{
    return refuse(__func__);
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *event, cudaIpcEventHandle_t handle)
{
    return refuse(__func__);
}

cudaError_t cudaDeviceSetGraphMemAttribute(int device, enum cudaGraphMemAttributeType attribute,
                                           void *value)
{
    return refuse(__func__);
}

/* The parameters of these two differ between CUDA's versions, so their declarations are avoided. */
cudaError_t get_dependencies(void) __asm__("cudaGraphNodeGetDependencies");
cudaError_t get_capture_info(void) __asm__("cudaStreamGetCaptureInfo");

cudaError_t get_dependencies(void)
{
    return refuse("cudaGraphNodeGetDependencies");
}

cudaError_t get_capture_info(void)
{
    return refuse("cudaStreamGetCaptureInfo");
}
