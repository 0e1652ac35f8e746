/*
 * Graph captures in progress. Synchronising a context invalidates them, whatever their mode and
 * thread. So the shim synchronises only when there are none, and none can begin meanwhile. A
 * capture can spread to other contexts through events, so one count covers the process.
 */
#pragma once

#include "device/gpu.h"

extern atomic_uint gp_captures;
extern _Atomic uint64_t gp_captures_ended; /* this rises before gp_captures falls */

/*
 * The error, if any, that a capture gives to an allocation or a free on this thread now. Freeing
 * NULL does nothing else, and if it fails, it invalidates the capture as the job's call would have.
 */
static inline CUresult gp_capture_check(void)
{
    bool any = atomic_load_explicit(&gp_captures, memory_order_relaxed) > 0;
    return GP_UNLIKELY(any) ? gp_driver()->cuMemFree_v2(0) : CUDA_SUCCESS;
}

/* Whether work on the stream would go into a graph. If the driver will not say, assume so. */
static inline CUresult gp_capture_query(CUstream stream, bool *is_capturing)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = CUDA_SUCCESS;

    if (GP_UNLIKELY(atomic_load_explicit(&gp_captures, memory_order_relaxed) > 0))
        result = gp_driver()->cuStreamIsCapturing(stream, &status);
    *is_capturing = result != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE;
    return result;
}

static inline void gp_capture_allow(struct gp_gpu *gpu)
{
    gpu->synchronizing--;
}

/* False if a capture is in progress. Else none begins on `gpu` until gp_capture_allow(). */
static inline bool gp_capture_prevent(struct gp_gpu *gpu)
{
    gpu->synchronizing++;
    if (gp_captures == 0)
        return true;
    gp_capture_allow(gpu);
    return false;
}

/* Counts a capture before the driver begins it. Pass the result to gp_capture_begun(). */
struct gp_stream gp_capture_prepare(CUstream stream);
/* These three take the result of the driver's call, and return it. */
CUresult gp_capture_begun(struct gp_stream stream, CUresult result);
CUresult gp_capture_begun_to_graph(struct gp_stream stream, CUresult result);
CUresult gp_capture_ended(CUstream stream, CUresult result);
/* The graph of the capture that began on this stream, or NULL. */
CUgraph gp_capture_graph(CUstream stream);
/* Whether the job gave that capture a graph of its own. */
bool gp_capture_is_to_graph(CUstream stream);
/* Destroys a stream by the driver's call, which ends any capture on it. */
CUresult gp_capture_destroy_stream(CUresult (*destroy)(CUstream), CUstream stream);
/* The context is gone, and its captures with it. */
void gp_capture_forget(CUcontext context);
