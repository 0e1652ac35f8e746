/* Beginning and ending captures. */
#include "sim.h"

static cuuint64_t last_id;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    SIM_ENTER(SIM_DRIVER);
    CUstreamCaptureMode before = sim_capture_mode;
    sim_capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

static CUresult begin(CUstream handle, CUstreamCaptureMode mode, CUgraph jobs_graph)
{
    CUstream stream;
    CUresult result = sim_stream_find(handle, &stream);
    if (result != CUDA_SUCCESS)
        return result;
    if (stream == stream->context->legacy)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = sim_new(sizeof *stream->capture);
    stream->capture->graph = jobs_graph ? jobs_graph : sim_graph_new();
    stream->capture->is_jobs_graph = jobs_graph;
    stream->capture->id = ++last_id;
    stream->capture->mode = mode;
    stream->capture->thread = pthread_self();
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode)
{
    SIM_ENTER(SIM_DRIVER);
    return begin(handle, mode, NULL);
}

#if CUDA_VERSION >= 12030
CUresult cuStreamBeginCaptureToGraph(CUstream handle, CUgraph graph, const CUgraphNode *after,
                                     const CUgraphEdgeData *edges, size_t count,
                                     CUstreamCaptureMode mode)
{
    SIM_ENTER(SIM_DRIVER);
    (void)after, (void)edges, (void)count;
    return graph ? begin(handle, mode, graph) : CUDA_ERROR_INVALID_VALUE;
}
#endif

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph)
{
    SIM_ENTER(SIM_DRIVER);
    CUstream stream;
    CUresult result = sim_stream_find(handle, &stream);
    if (result != CUDA_SUCCESS)
        return result;
    struct sim_capture *capture = stream->capture;
    if (!capture)
        return CUDA_ERROR_ILLEGAL_STATE;

    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        !pthread_equal(capture->thread, pthread_self()))
        result = CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    else if (capture->invalidated)
        result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (graph)
        *graph = result == CUDA_SUCCESS ? capture->graph : NULL;
    if (graph && *graph)
        capture->graph = NULL;
    sim_capture_drop(stream);
    return result;
}

static CUstreamCaptureStatus status_of(CUstream stream)
{
    if (!stream->capture)
        return CU_STREAM_CAPTURE_STATUS_NONE;
    return stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                        : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status)
{
    SIM_ENTER(SIM_DRIVER);
    CUstream stream;
    CUresult result = sim_stream_find(handle, &stream);
    if (result == CUDA_SUCCESS)
        *status = status_of(stream);
    return result;
}

/* A captured graph shows no dependencies. */
CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **nodes, size_t *count)
{
    SIM_ENTER(SIM_DRIVER);
    CUstream stream;
    CUresult result = status ? sim_stream_find(handle, &stream) : CUDA_ERROR_INVALID_VALUE;
    if (result != CUDA_SUCCESS || (*status = status_of(stream)) != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return result;
    if (id)
        *id = stream->capture->id;
    if (graph)
        *graph = stream->capture->graph;
    if (nodes)
        *nodes = NULL;
    if (count)
        *count = 0;
    return CUDA_SUCCESS;
}
