/* The other ABIs of each call, older, newer and per-thread-stream, in terms of the main one. */
#include "sim.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

#define FORM(symbol, parameters, call)                                                             \
    CUresult symbol parameters                                                                     \
    {                                                                                              \
        sim_called_as(#symbol);                                                                    \
        return call;                                                                               \
    }

static CUstream own(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD;
}

static CUresult synchronize(CUcontext context)
{
    CUresult result = context ? cuCtxPushCurrent_v2(context) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        return result;
    result = cuCtxSynchronize();
    if (context)
        cuCtxPopCurrent_v2(NULL);
    return result;
}

// clang-format off
FORM(cuCtxCreate_v3, (CUcontext *c, CUexecAffinityParam *p, int n, unsigned f, CUdevice d),
     cuCtxCreate_v2(c, f, d))
FORM(cuCtxCreate_v4, (CUcontext *c, CUctxCreateParams *p, unsigned f, CUdevice d),
     cuCtxCreate_v2(c, f, d))
FORM(cuCtxDestroy, (CUcontext c), cuCtxDestroy_v2(c))
FORM(cuCtxSynchronize_v2, (CUcontext c), synchronize(c))
FORM(cuDevicePrimaryCtxRelease, (CUdevice d), cuDevicePrimaryCtxRelease_v2(d))
FORM(cuDevicePrimaryCtxReset, (CUdevice d), cuDevicePrimaryCtxReset_v2(d))
FORM(cuEventElapsedTime_v2, (float *ms, CUevent a, CUevent b), cuEventElapsedTime(ms, a, b))
FORM(cuIpcOpenMemHandle, (CUdeviceptr *p, CUipcMemHandle h, unsigned f),
     cuIpcOpenMemHandle_v2(p, h, f))
FORM(cuStreamBeginCapture, (CUstream s), cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_GLOBAL))
FORM(cuStreamDestroy, (CUstream s), cuStreamDestroy_v2(s))

FORM(cuEventRecord_ptsz, (CUevent e, CUstream s), cuEventRecord(e, own(s)))
FORM(cuGraphLaunch_ptsz, (CUgraphExec g, CUstream s), cuGraphLaunch(g, own(s)))
FORM(cuGraphUpload_ptsz, (CUgraphExec g, CUstream s), cuGraphUpload(g, own(s)))
FORM(cuLaunchHostFunc_ptsz, (CUstream s, CUhostFn f, void *d), cuLaunchHostFunc(own(s), f, d))
FORM(cuMemAllocAsync_ptsz, (CUdeviceptr *p, size_t n, CUstream s), cuMemAllocAsync(p, n, own(s)))
FORM(cuMemAllocFromPoolAsync_ptsz, (CUdeviceptr *p, size_t n, CUmemoryPool m, CUstream s),
     cuMemAllocFromPoolAsync(p, n, m, own(s)))
FORM(cuMemFreeAsync_ptsz, (CUdeviceptr p, CUstream s), cuMemFreeAsync(p, own(s)))
FORM(cuMemcpyAsync_ptsz, (CUdeviceptr to, CUdeviceptr from, size_t n, CUstream s),
     cuMemcpyAsync(to, from, n, own(s)))
FORM(cuMemsetD8Async_ptsz, (CUdeviceptr p, unsigned char b, size_t n, CUstream s),
     cuMemsetD8Async(p, b, n, own(s)))
FORM(cuStreamBeginCapture_ptsz, (CUstream s), cuStreamBeginCapture(own(s)))
FORM(cuStreamBeginCapture_v2_ptsz, (CUstream s, CUstreamCaptureMode m),
     cuStreamBeginCapture_v2(own(s), m))
FORM(cuStreamEndCapture_ptsz, (CUstream s, CUgraph *g), cuStreamEndCapture(own(s), g))
FORM(cuStreamIsCapturing_ptsz, (CUstream s, CUstreamCaptureStatus *c),
     cuStreamIsCapturing(own(s), c))
FORM(cuStreamQuery_ptsz, (CUstream s), cuStreamQuery(own(s)))
FORM(cuStreamSynchronize_ptsz, (CUstream s), cuStreamSynchronize(own(s)))
FORM(cuStreamWaitEvent_ptsz, (CUstream s, CUevent e, unsigned f), cuStreamWaitEvent(own(s), e, f))
#if CUDA_VERSION >= 12030
FORM(cuStreamBeginCaptureToGraph_ptsz,
     (CUstream s, CUgraph g, const CUgraphNode *a, const CUgraphEdgeData *e, size_t n,
      CUstreamCaptureMode m),
     cuStreamBeginCaptureToGraph(own(s), g, a, e, n, m))
#endif
// clang-format on

/* The ABI of 32-bit pointers, which a 64-bit process gets only if it asks for CUDA 3.1 or older. */
CUresult cuMemAlloc(CUdeviceptr_v1 *out, unsigned size)
{
    SIM_ENTER(SIM_DRIVER);
    return CUDA_ERROR_INVALID_CONTEXT;
}

/* With no graphics API to take the work, a capture to CIG is a relaxed one whose graph is dropped.
 */
#if CUDA_VERSION < 13020
typedef void CUstreamCigCaptureParams;
#endif
// clang-format off
FORM(cuStreamBeginCaptureToCig, (CUstream s, CUstreamCigCaptureParams *p),
     cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_RELAXED))
FORM(cuStreamEndCaptureToCig, (CUstream s), cuStreamEndCapture(s, NULL))
// clang-format on
