/* Beginning and ending captures, and graphs as lists of work that can be launched again. */
#include "sim.h"

static CUgraph copy_of(const struct CUgraph_st *graph)
{
    CUgraph copy = sim_new(sizeof *copy);
    copy->work = sim_new((graph->count + 1) * sizeof *copy->work);
    for (; copy->count < graph->count; copy->count++)
        copy->work[copy->count] = graph->work[copy->count];
    return copy;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    SIM_ENTER(SIM_DRIVER);
    CUstreamCaptureMode before = sim_capture_mode;
    sim_capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode)
{
    SIM_ENTER(SIM_DRIVER);
    CUstream stream;
    CUresult result = sim_stream_find(handle, &stream);
    if (result != CUDA_SUCCESS)
        return result;
    if (stream == stream->context->legacy)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = sim_new(sizeof *stream->capture);
    stream->capture->mode = mode;
    stream->capture->thread = pthread_self();
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph)
{
    SIM_ENTER(SIM_DRIVER);
    CUstream stream;
    CUresult result = sim_stream_find(handle, &stream);
    if (result != CUDA_SUCCESS)
        return result;
    const struct sim_capture *capture = stream->capture;
    if (!capture)
        return CUDA_ERROR_ILLEGAL_STATE;

    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        !pthread_equal(capture->thread, pthread_self()))
        result = CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    else if (capture->invalidated)
        result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (graph)
        *graph = result == CUDA_SUCCESS ? copy_of(&capture->graph) : NULL;
    sim_capture_drop(stream);
    return result;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status)
{
    SIM_ENTER(SIM_DRIVER);
    CUstream stream;
    CUresult result = sim_stream_find(handle, &stream);
    if (result != CUDA_SUCCESS)
        return result;
    if (!stream->capture)
        *status = CU_STREAM_CAPTURE_STATUS_NONE;
    else
        *status = stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                               : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    if (!graph)
        return CUDA_ERROR_INVALID_VALUE;
    free(graph->work);
    free(graph);
    return CUDA_SUCCESS;
}

/* An executable graph is just another copy. */
CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags)
{
    (void)flags;
    if (!exec || !graph)
        return CUDA_ERROR_INVALID_VALUE;
    *exec = (CUgraphExec)copy_of(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec exec)
{
    return cuGraphDestroy((CUgraph)exec);
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream handle)
{
    SIM_ENTER(SIM_DRIVER);
    const struct CUgraph_st *graph = (CUgraph)exec;
    CUstream stream;
    CUresult result = graph ? sim_stream_find(handle, &stream) : CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; result == CUDA_SUCCESS && i < graph->count; i++)
        result = sim_submit(stream, graph->work[i]);
    return result;
}
