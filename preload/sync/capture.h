/*
 * Graph captures in progress. Synchronising a context invalidates them, whatever their mode and
 * thread, so the shim does it only when there are none, and none can begin meanwhile. A capture can
 * spread to other contexts through events, so one count covers the process.
 */
#pragma once

#include "device/gpu.h"
#include "driver/driver.h"

extern atomic_uint gp_captures;

/*
 * What the driver says of an allocation or a free on this thread, now. Freeing NULL does nothing
 * else, and if the answer is no, it invalidates the capture just as the job's own call would have.
 */
static inline CUresult gp_capture_check(void)
{
    bool any = atomic_load_explicit(&gp_captures, memory_order_relaxed) > 0;
    return GP_UNLIKELY(any) ? gp_driver()->cuMemFree_v2(0) : CUDA_SUCCESS;
}

/* Whether work on the stream would go into a graph, or is forbidden by one; or may be. */
static inline CUresult gp_capture_ask(CUstream stream, bool *holds)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = CUDA_SUCCESS;

    if (GP_UNLIKELY(atomic_load_explicit(&gp_captures, memory_order_relaxed) > 0))
        result = gp_driver()->cuStreamIsCapturing(stream, &status);
    *holds = result != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE;
    return result;
}

static inline bool gp_capture_holds(CUstream stream)
{
    bool holds;
    gp_capture_ask(stream, &holds);
    return holds;
}

static inline void gp_capture_admit(struct gp_gpu *gpu)
{
    gpu->synchronizing--;
}

/* False if a capture is in progress. Else none begins on `gpu` until gp_capture_admit(). */
static inline bool gp_capture_exclude(struct gp_gpu *gpu)
{
    gpu->synchronizing++;
    if (gp_captures == 0)
        return true;
    gp_capture_admit(gpu);
    return false;
}

/* The context is gone, and its captures with it. */
void gp_capture_forget(CUcontext context);
