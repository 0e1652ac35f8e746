#include "driver/stream.h"

uint64_t gp_thread_number(void)
{
    static atomic_uint_fast64_t threads;
    static _Thread_local uint64_t number;
    return number ? number : (number = ++threads);
}

CUresult gp_stream_identify(CUstream handle, struct gp_stream *stream)
{
    *stream = gp_stream_in(handle, NULL);
    return gp_driver()->cuStreamGetCtx(stream->handle, &stream->context);
}

CUresult gp_stream_graph(CUstream handle, CUgraph *graph)
{
    CUstreamCaptureStatus status;
    CUresult result =
        gp_driver()->cuStreamGetCaptureInfo_v2(handle, &status, NULL, graph, NULL, NULL);

    if (result != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        *graph = NULL;
    return result;
}

bool gp_stream_is_green(CUstream handle)
{
    CUgreenCtx green = NULL;
    gp_driver()->cuStreamGetGreenCtx(handle, &green);
    return green;
}
