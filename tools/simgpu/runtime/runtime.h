/*
 * simgpu's runtime: a libcudart for programs with no kernels. NVIDIA's own needs private tables of
 * the real driver's. This one reaches its driver as that one does, by dlopen, one dlsym and then
 * cuGetProcAddress for each call, so a preloaded library meets the same look-ups.
 *
 * It is built once for each CUDA major version, SIM_RUNTIME_VERSION, under that version's soname.
 */
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

/* Each driver call, and the version that the real runtime asks for it by. */
#define SIM_DRIVER_CALLS(X)                                                                        \
    X(cuInit, 2000)                                                                                \
    X(cuDriverGetVersion, 2020)                                                                    \
    X(cuDeviceGetCount, 2000)                                                                      \
    X(cuDeviceGetName, 2000)                                                                       \
    X(cuDeviceGetUuid, 11040)                                                                      \
    X(cuDeviceGetAttribute, 2000)                                                                  \
    X(cuDeviceTotalMem, 3020)                                                                      \
    X(cuDeviceCanAccessPeer, 4000)                                                                 \
    X(cuDevicePrimaryCtxRetain, 7000)                                                              \
    X(cuDevicePrimaryCtxRelease, 7000)                                                             \
    X(cuDevicePrimaryCtxReset, 7000)                                                               \
    X(cuDevicePrimaryCtxGetState, 7000)                                                            \
    X(cuCtxGetCurrent, 4000)                                                                       \
    X(cuCtxSetCurrent, 4000)                                                                       \
    X(cuCtxGetDevice, 2000)                                                                        \
    X(cuCtxSynchronize, 2000)                                                                      \
    X(cuCtxEnablePeerAccess, 4000)                                                                 \
    X(cuCtxDisablePeerAccess, 4000)                                                                \
    X(cuMemAlloc, 3020)                                                                            \
    X(cuMemAllocPitch, 3020)                                                                       \
    X(cuMemAllocManaged, 6000)                                                                     \
    X(cuMemFree, 3020)                                                                             \
    X(cuArray3DCreate, 3020)                                                                       \
    X(cuArrayDestroy, 2000)                                                                        \
    X(cuMipmappedArrayCreate, 5000)                                                                \
    X(cuMipmappedArrayDestroy, 5000)                                                               \
    X(cuMemHostAlloc, 2020)                                                                        \
    X(cuMemFreeHost, 2000)                                                                         \
    X(cuMemGetInfo, 3020)                                                                          \
    X(cuMemAllocAsync, 11020)                                                                      \
    X(cuMemAllocFromPoolAsync, 11020)                                                              \
    X(cuMemFreeAsync, 11020)                                                                       \
    X(cuDeviceGetDefaultMemPool, 11020)                                                            \
    X(cuDeviceGetMemPool, 11020)                                                                   \
    X(cuDeviceSetMemPool, 11020)                                                                   \
    X(cuMemPoolCreate, 11020)                                                                      \
    X(cuMemPoolDestroy, 11020)                                                                     \
    X(cuMemPoolGetAttribute, 11020)                                                                \
    X(cuMemPoolSetAttribute, 11020)                                                                \
    X(cuMemPoolSetAccess, 11020)                                                                   \
    X(cuMemPoolTrimTo, 11020)                                                                      \
    X(cuMemcpy, 4000)                                                                              \
    X(cuMemcpyAsync, 4000)                                                                         \
    X(cuMemsetD8Async, 3020)                                                                       \
    X(cuPointerGetAttributes, 7000)                                                                \
    X(cuIpcGetMemHandle, 4010)                                                                     \
    X(cuIpcOpenMemHandle, 4010)                                                                    \
    X(cuIpcCloseMemHandle, 4010)                                                                   \
    X(cuStreamCreate, 2000)                                                                        \
    X(cuStreamDestroy, 4000)                                                                       \
    X(cuStreamSynchronize, 2000)                                                                   \
    X(cuStreamQuery, 2000)                                                                         \
    X(cuStreamWaitEvent, 3020)                                                                     \
    X(cuStreamBeginCapture, 10010)                                                                 \
    X(cuStreamEndCapture, 10000)                                                                   \
    X(cuStreamIsCapturing, 10000)                                                                  \
    X(cuThreadExchangeStreamCaptureMode, 10010)                                                    \
    X(cuLaunchHostFunc, 10000)                                                                     \
    X(cuLaunchKernel, 4000)                                                                        \
    X(cuEventCreate, 2000)                                                                         \
    X(cuEventDestroy, 4000)                                                                        \
    X(cuEventRecord, 2000)                                                                         \
    X(cuEventQuery, 2000)                                                                          \
    X(cuEventSynchronize, 2000)                                                                    \
    X(cuEventElapsedTime, 2000)                                                                    \
    X(cuDeviceGetGraphMemAttribute, 11040)                                                         \
    X(cuDeviceGraphMemTrim, 11040)                                                                 \
    X(cuGraphCreate, 10000)                                                                        \
    X(cuGraphAddMemAllocNode, 11040)                                                               \
    X(cuGraphAddMemFreeNode, 11040)                                                                \
    X(cuGraphUpload, 11010)                                                                        \
    X(cuGraphInstantiateWithFlags, 11040)                                                          \
    X(cuGraphLaunch, 10000)                                                                        \
    X(cuGraphDestroy, 10000)                                                                       \
    X(cuGraphExecDestroy, 10000)

struct sim_calls {
#define SIM_DECLARE(name, version) __typeof__(name) *(name);
    SIM_DRIVER_CALLS(SIM_DECLARE)
};

/* As resolved for the legacy default stream, and for the per-thread one. */
extern struct sim_calls sim_legacy, sim_per_thread;

/* Loads and initialises the driver. */
CUresult sim_load(void);
/* Also makes a context current. */
CUresult sim_ready(void);
/* The runtime's codes are the driver's. This also sets the thread's last error. */
cudaError_t sim_report(CUresult result);

/* Evaluates `call`, on a table of driver calls, only once that is filled and a context current. */
#define SIM_RUN(call)                                                                              \
    __extension__({                                                                                \
        CUresult readiness = sim_ready();                                                          \
        sim_report(readiness == CUDA_SUCCESS ? (call) : readiness);                                \
    })
