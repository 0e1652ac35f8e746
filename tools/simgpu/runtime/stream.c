/* Streams, events, and all work that is queued on a stream. */
#include "runtime.h"

#include <stdlib.h>

#pragma GCC diagnostic ignored "-Wunused-parameter" /* with unified addresses, a copy's kind */

/* A call, and its form for programs built with a per-thread default stream. */
#define BOTH_FORMS(name, parameters, call)                                                         \
    cudaError_t name parameters                                                                    \
    {                                                                                              \
        return SIM_RUN(sim_legacy.call);                                                           \
    }                                                                                              \
    cudaError_t name##_ptsz parameters                                                             \
    {                                                                                              \
        return SIM_RUN(sim_per_thread.call);                                                       \
    }

// clang-format off
BOTH_FORMS(cudaMallocAsync, (void **p, size_t n, cudaStream_t s),
           cuMemAllocAsync((CUdeviceptr *)p, n, s))
BOTH_FORMS(cudaMallocFromPoolAsync, (void **p, size_t n, cudaMemPool_t m, cudaStream_t s),
           cuMemAllocFromPoolAsync((CUdeviceptr *)p, n, m, s))
BOTH_FORMS(cudaFreeAsync, (void *p, cudaStream_t s), cuMemFreeAsync((uintptr_t)p, s))
BOTH_FORMS(cudaMemcpyAsync,
           (void *to, const void *from, size_t n, enum cudaMemcpyKind kind, cudaStream_t s),
           cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, n, s))
BOTH_FORMS(cudaMemsetAsync, (void *p, int byte, size_t n, cudaStream_t s),
           cuMemsetD8Async((uintptr_t)p, byte, n, s))
BOTH_FORMS(cudaLaunchHostFunc, (cudaStream_t s, cudaHostFn_t f, void *d), cuLaunchHostFunc(s, f, d))
BOTH_FORMS(cudaStreamSynchronize, (cudaStream_t s), cuStreamSynchronize(s))
BOTH_FORMS(cudaStreamQuery, (cudaStream_t s), cuStreamQuery(s))
BOTH_FORMS(cudaStreamWaitEvent, (cudaStream_t s, cudaEvent_t e, unsigned f),
           cuStreamWaitEvent(s, e, f))
BOTH_FORMS(cudaStreamBeginCapture, (cudaStream_t s, enum cudaStreamCaptureMode m),
           cuStreamBeginCapture(s, (CUstreamCaptureMode)m))
BOTH_FORMS(cudaStreamEndCapture, (cudaStream_t s, cudaGraph_t *g), cuStreamEndCapture(s, g))
BOTH_FORMS(cudaStreamIsCapturing, (cudaStream_t s, enum cudaStreamCaptureStatus *c),
           cuStreamIsCapturing(s, (CUstreamCaptureStatus *)c))
BOTH_FORMS(cudaEventRecord, (cudaEvent_t e, cudaStream_t s), cuEventRecord(e, s))
/* Its flags matter only in a capture, where no event can be recorded here. */
BOTH_FORMS(cudaEventRecordWithFlags, (cudaEvent_t e, cudaStream_t s, unsigned f),
           cuEventRecord(e, s))
BOTH_FORMS(cudaGraphLaunch, (cudaGraphExec_t g, cudaStream_t s), cuGraphLaunch(g, s))
BOTH_FORMS(cudaGraphUpload, (cudaGraphExec_t g, cudaStream_t s), cuGraphUpload(g, s))

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind)
// clang-format on
{
    return SIM_RUN(sim_legacy.cuMemcpy((uintptr_t)to, (uintptr_t)from, size));
}

cudaError_t cudaMemcpy_ptds(void *to, const void *from, size_t size, enum cudaMemcpyKind kind)
{
    cudaError_t error = cudaMemcpyAsync_ptsz(to, from, size, kind, NULL);
    return error == cudaSuccess ? cudaStreamSynchronize_ptsz(NULL) : error;
}

cudaError_t cudaMemcpyPeer(void *to, int to_device, const void *from, int from_device, size_t size)
{
    return cudaMemcpy(to, from, size, cudaMemcpyDefault);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device,
                                size_t size, cudaStream_t stream)
{
    return cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream);
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                              size_t width, size_t height, enum cudaMemcpyKind kind,
                              cudaStream_t stream)
{
    cudaError_t error = cudaSuccess;
    for (size_t row = 0; row < height && error == cudaSuccess; row++)
        error = cudaMemcpyAsync((char *)to + row * to_pitch, (const char *)from + row * from_pitch,
                                width, kind, stream);
    return error;
}

cudaError_t cudaMemcpy2D(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                         size_t width, size_t height, enum cudaMemcpyKind kind)
{
    cudaError_t error =
        cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, NULL);
    return error == cudaSuccess ? cudaStreamSynchronize(NULL) : error;
}

struct callback {
    cudaStreamCallback_t function;
    cudaStream_t stream;
    void *data;
};

static void call_back(void *argument)
{
    struct callback *callback = argument;
    callback->function(callback->stream, cudaSuccess, callback->data);
    free(callback);
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void *data,
                                  unsigned flags)
{
    struct callback *callback = malloc(sizeof *callback);
    if (!callback)
        return sim_report(CUDA_ERROR_OUT_OF_MEMORY);
    *callback = (struct callback){function, stream, data};
    cudaError_t error = cudaLaunchHostFunc(stream, call_back, callback);
    if (error != cudaSuccess)
        free(callback);
    return error; /* NOLINT(clang-analyzer-unix.Malloc): call_back() frees it */
}

cudaError_t cudaMemset(void *memory, int byte, size_t size)
{
    return cudaMemsetAsync(memory, byte, size, NULL);
}

cudaError_t cudaMemset_ptds(void *memory, int byte, size_t size)
{
    return cudaMemsetAsync_ptsz(memory, byte, size, NULL);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    return SIM_RUN(sim_legacy.cuStreamCreate(stream, flags));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority)
{
    return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamCreate(cudaStream_t *stream)
{
    return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    return SIM_RUN(sim_legacy.cuStreamDestroy(stream));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
    return SIM_RUN(sim_legacy.cuThreadExchangeStreamCaptureMode((CUstreamCaptureMode *)mode));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    return SIM_RUN(sim_legacy.cuEventCreate(event, flags));
}

cudaError_t cudaEventCreate(cudaEvent_t *event)
{
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    return SIM_RUN(sim_legacy.cuEventDestroy(event));
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    return SIM_RUN(sim_legacy.cuEventQuery(event));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return SIM_RUN(sim_legacy.cuEventSynchronize(event));
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    return SIM_RUN(sim_legacy.cuEventElapsedTime(ms, start, end));
}
