/* The calls that begin or end a graph capture, and those that destroy a stream. */
#include "alloc/ordered_frees.h"
#include "alloc/stream_pool.h"
#include "process/state.h"
#include "sync/capture.h"

/* Whatever it returns, pass `*origin` to gp_capture_begun(). */
static CUresult prepare(CUstream stream, struct gp_stream *origin)
{
    *origin = gp_capture_prepare(stream);
    return gp_ordered_frees_prepare_capture();
}

static CUresult destroy_stream(CUresult (*destroy)(CUstream), CUstream stream)
{
    if (gp_stream_is_default(stream) || gp_shim_state == GP_SHIM_OFF)
        return destroy(stream);
    gp_stream_pools_detach(stream);
    return gp_capture_destroy_stream(destroy, stream);
}

CUresult cuStreamBeginCapture(CUstream stream)
{
    struct gp_stream origin;
    CUresult result = prepare(stream, &origin);
    return gp_capture_begun(origin, result ? result : gp_driver()->cuStreamBeginCapture(stream));
}

CUresult cuStreamBeginCapture_ptsz(CUstream stream)
{
    struct gp_stream origin;
    CUresult result = prepare(gp_per_thread(stream), &origin);
    return gp_capture_begun(origin,
                            result ? result : gp_driver()->cuStreamBeginCapture_ptsz(stream));
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
    struct gp_stream origin;
    CUresult result = prepare(stream, &origin);
    return gp_capture_begun(origin,
                            result ? result : gp_driver()->cuStreamBeginCapture_v2(stream, mode));
}

CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, CUstreamCaptureMode mode)
{
    struct gp_stream origin;
    CUresult result = prepare(gp_per_thread(stream), &origin);
    return gp_capture_begun(
        origin, result ? result : gp_driver()->cuStreamBeginCapture_v2_ptsz(stream, mode));
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *nodes,
                                     const CUgraphEdgeData *edges, size_t count,
                                     CUstreamCaptureMode mode)
{
    struct gp_stream origin;
    CUresult result = prepare(stream, &origin);
    return gp_capture_begun(origin, result ? result
                                           : gp_driver()->cuStreamBeginCaptureToGraph(
                                                 stream, graph, nodes, edges, count, mode));
}

CUresult cuStreamBeginCaptureToGraph_ptsz(CUstream stream, CUgraph graph, const CUgraphNode *nodes,
                                          const CUgraphEdgeData *edges, size_t count,
                                          CUstreamCaptureMode mode)
{
    struct gp_stream origin;
    CUresult result = prepare(gp_per_thread(stream), &origin);
    return gp_capture_begun(origin, result ? result
                                           : gp_driver()->cuStreamBeginCaptureToGraph_ptsz(
                                                 stream, graph, nodes, edges, count, mode));
}

CUresult cuStreamBeginRecaptureToGraph(CUstream stream, CUstreamCaptureMode mode, CUgraph graph,
                                       CUgraphRecaptureCallback callback, void *data)
{
    struct gp_stream origin;
    CUresult result = prepare(stream, &origin);
    return gp_capture_begun(origin, result ? result
                                           : gp_driver()->cuStreamBeginRecaptureToGraph(
                                                 stream, mode, graph, callback, data));
}

CUresult cuStreamBeginRecaptureToGraph_ptsz(CUstream stream, CUstreamCaptureMode mode,
                                            CUgraph graph, CUgraphRecaptureCallback callback,
                                            void *data)
{
    struct gp_stream origin;
    CUresult result = prepare(gp_per_thread(stream), &origin);
    return gp_capture_begun(origin, result ? result
                                           : gp_driver()->cuStreamBeginRecaptureToGraph_ptsz(
                                                 stream, mode, graph, callback, data));
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    return gp_capture_ended(stream, gp_driver()->cuStreamEndCapture(stream, graph));
}

CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph)
{
    return gp_capture_ended(gp_per_thread(stream),
                            gp_driver()->cuStreamEndCapture_ptsz(stream, graph));
}

CUresult cuStreamDestroy(CUstream stream)
{
    return destroy_stream(gp_driver()->cuStreamDestroy, stream);
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    return destroy_stream(gp_driver()->cuStreamDestroy_v2, stream);
}
