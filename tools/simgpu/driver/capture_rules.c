/* Which calls a graph capture forbids. Making one invalidates the capture. */
#include "sim.h"

_Thread_local CUstreamCaptureMode sim_capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static bool forbids(const struct sim_capture *capture)
{
    if (sim_capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (pthread_equal(capture->thread, pthread_self()))
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return sim_capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture->mode == sim_capture_mode;
}

static CUresult invalidate(CUstream stream)
{
    stream->capture->invalidated = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult sim_capture_check(void)
{
    CUresult result = CUDA_SUCCESS;
    for (CUstream stream = sim_streams(); stream; stream = stream->next)
        if (stream->capture && forbids(stream->capture))
            result = invalidate(stream);
    return result;
}

CUresult sim_capture_break(CUcontext context, CUstream only)
{
    CUresult result = CUDA_SUCCESS;
    for (CUstream stream = sim_streams(); stream; stream = stream->next)
        if (stream->capture && stream->context == context && (!only || stream == only))
            result = invalidate(stream);
    return result;
}
