/* The stream calls. */
#include "sim.h"

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    SIM_ENTER(SIM_CONTEXT);
    if (!stream || flags > CU_STREAM_NON_BLOCKING)
        return CUDA_ERROR_INVALID_VALUE;
    *stream = sim_stream_new(sim_current(), flags != CU_STREAM_NON_BLOCKING);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    (void)priority;
    return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy_v2(CUstream handle)
{
    SIM_ENTER(SIM_DRIVER);
    CUstream stream;
    CUresult result = sim_stream_find(handle, &stream);
    if (result == CUDA_SUCCESS && stream != handle)
        result = CUDA_ERROR_INVALID_HANDLE;
    if (result == CUDA_SUCCESS)
        sim_stream_retire(stream);
    return result;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context)
{
    SIM_ENTER(SIM_DRIVER);
    CUstream stream;
    CUresult result = sim_stream_find(handle, &stream);
    if (result == CUDA_SUCCESS && stream->capture && stream->capture->invalidated)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (result == CUDA_SUCCESS)
        *context = stream->context;
    return result;
}

/* The point that the stream reaches when all that it now depends on is done. */
static CUresult present_mark(CUstream handle, struct sim_mark *mark)
{
    CUstream stream;
    CUresult result = sim_stream_find(handle, &stream);
    if (result == CUDA_SUCCESS)
        result = sim_capture_break(stream->context, stream);
    if (result == CUDA_SUCCESS && stream == stream->context->legacy)
        result = sim_submit(stream, (struct sim_work){0});
    if (result == CUDA_SUCCESS)
        *mark = sim_tail(stream);
    return result;
}

CUresult cuStreamSynchronize(CUstream handle)
{
    SIM_ENTER(SIM_UNSAFE);
    struct sim_mark mark;
    CUresult result = present_mark(handle, &mark);
    if (result == CUDA_SUCCESS)
        sim_wait(mark);
    sim_pools_release(false);
    return result;
}

CUresult cuStreamQuery(CUstream handle)
{
    SIM_ENTER(SIM_UNSAFE);
    struct sim_mark mark;
    CUresult result = present_mark(handle, &mark);
    return result == CUDA_SUCCESS && !sim_reached(mark) ? CUDA_ERROR_NOT_READY : result;
}

static void call_host(const struct sim_work *work)
{
    work->function(work->to);
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void *data)
{
    SIM_ENTER(SIM_DRIVER);
    CUstream stream;
    CUresult result = function ? sim_stream_find(handle, &stream) : CUDA_ERROR_INVALID_VALUE;
    if (result != CUDA_SUCCESS)
        return result;
    return sim_submit(stream,
                      (struct sim_work){.run = call_host, .function = function, .to = data});
}
