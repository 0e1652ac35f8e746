/* Graph capture: what a capture forbids, and graphs as lists of work that can be launched again. */
#include "sim.h"

#include <pthread.h>

struct CUgraph_st {
    struct sim_work *work;
    size_t count;
};

struct sim_capture {
    struct CUgraph_st graph;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool invalidated;
};

static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static bool forbids(const struct sim_capture *capture)
{
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (pthread_equal(capture->thread, pthread_self()))
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture->mode == thread_mode;
}

static CUresult invalidate(CUstream stream)
{
    stream->capture->invalidated = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult sim_capture_verdict(void)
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

CUresult sim_capture_add(CUstream stream, const struct sim_work *work)
{
    struct CUgraph_st *graph = &stream->capture->graph;
    if (stream->capture->invalidated)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

    struct sim_work *longer = realloc(graph->work, (graph->count + 1) * sizeof *longer);
    if (!longer)
        abort();
    longer[graph->count++] = *work;
    graph->work = longer;
    return CUDA_SUCCESS;
}

void sim_capture_drop(CUstream stream)
{
    if (stream->capture)
        free(stream->capture->graph.work);
    free(stream->capture);
    stream->capture = NULL;
}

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
    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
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
