/* The calls that begin or end a graph capture, and those that destroy a stream. */
#include "alloc/graph.h"
#include "alloc/ordered_frees.h"
#include "alloc/pools.h"
#include "process/state.h"
#include "sync/capture.h"

/*
 * A stream's latest frees get their event only at a poll, and none during a capture. Without it,
 * their memory could not make way for the graph's blocks.
 */
static void poll_pools(void)
{
    GP_EACH_GPU (gpu) {
        gp_gpu_lock(gpu);
        if (gp_gpu_is_limited(gpu) || gp_shim_flags->compact)
            gp_pools_poll(gpu);
        gp_gpu_unlock(gpu);
    }
}

/* Whatever it returns, pass `*origin` to gp_capture_begun(). */
static CUresult prepare(CUstream stream, struct gp_stream *origin)
{
    poll_pools();
    *origin = gp_capture_prepare(stream);
    return gp_ordered_frees_prepare_capture();
}

static CUresult destroy_stream(CUresult (*destroy)(CUstream), CUstream stream)
{
    if (gp_stream_is_default(stream) || gp_shim_state == GP_SHIM_OFF)
        return destroy(stream);
    gp_pools_detach(stream);
    gp_graph_drop_blocks(gp_capture_graph(stream));
    return gp_capture_destroy_stream(destroy, stream);
}

/* `stream` is what the job's handle, `given`, means. */
static CUresult end_capture(__typeof__(cuStreamEndCapture) *end, CUstream given, CUstream stream,
                            CUgraph *out)
{
    CUgraph graph = gp_capture_graph(stream);
    bool job_gets_graph = out || gp_capture_is_to_graph(stream);
    /* The driver may free the graph and reuse its handle, so its blocks need another name. */
    const void *alias = &graph;

    gp_graph_move_blocks(graph, alias);
    CUresult result = gp_capture_ended(stream, end(given, out));
    if ((result != CUDA_SUCCESS || !job_gets_graph) && gp_capture_graph(stream) != graph)
        gp_graph_drop_blocks(alias);
    else
        gp_graph_move_blocks(alias, graph);
    return result;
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
    return gp_capture_begun_to_graph(origin, result
                                                 ? result
                                                 : gp_driver()->cuStreamBeginCaptureToGraph(
                                                       stream, graph, nodes, edges, count, mode));
}

CUresult cuStreamBeginCaptureToGraph_ptsz(CUstream stream, CUgraph graph, const CUgraphNode *nodes,
                                          const CUgraphEdgeData *edges, size_t count,
                                          CUstreamCaptureMode mode)
{
    struct gp_stream origin;
    CUresult result = prepare(gp_per_thread(stream), &origin);
    return gp_capture_begun_to_graph(origin, result
                                                 ? result
                                                 : gp_driver()->cuStreamBeginCaptureToGraph_ptsz(
                                                       stream, graph, nodes, edges, count, mode));
}

CUresult cuStreamBeginRecaptureToGraph(CUstream stream, CUstreamCaptureMode mode, CUgraph graph,
                                       CUgraphRecaptureCallback callback, void *data)
{
    struct gp_stream origin;
    CUresult result = prepare(stream, &origin);
    return gp_capture_begun_to_graph(origin, result ? result
                                                    : gp_driver()->cuStreamBeginRecaptureToGraph(
                                                          stream, mode, graph, callback, data));
}

CUresult cuStreamBeginRecaptureToGraph_ptsz(CUstream stream, CUstreamCaptureMode mode,
                                            CUgraph graph, CUgraphRecaptureCallback callback,
                                            void *data)
{
    struct gp_stream origin;
    CUresult result = prepare(gp_per_thread(stream), &origin);
    return gp_capture_begun_to_graph(origin, result
                                                 ? result
                                                 : gp_driver()->cuStreamBeginRecaptureToGraph_ptsz(
                                                       stream, mode, graph, callback, data));
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    return end_capture(gp_driver()->cuStreamEndCapture, stream, stream, graph);
}

CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph)
{
    return end_capture(gp_driver()->cuStreamEndCapture_ptsz, stream, gp_per_thread(stream), graph);
}

/* A capture into a graphics command list has the rules of a relaxed one. */
CUresult cuStreamBeginCaptureToCig(CUstream stream, CUstreamCigCaptureParams *parameters)
{
    struct gp_stream origin;
    CUresult result = prepare(stream, &origin);
    return gp_capture_begun(
        origin, result ? result : gp_driver()->cuStreamBeginCaptureToCig(stream, parameters));
}

CUresult cuStreamBeginCaptureToCig_ptsz(CUstream stream, CUstreamCigCaptureParams *parameters)
{
    struct gp_stream origin;
    CUresult result = prepare(gp_per_thread(stream), &origin);
    return gp_capture_begun(
        origin, result ? result : gp_driver()->cuStreamBeginCaptureToCig_ptsz(stream, parameters));
}

CUresult cuStreamEndCaptureToCig(CUstream stream)
{
    return gp_capture_ended(stream, gp_driver()->cuStreamEndCaptureToCig(stream));
}

CUresult cuStreamEndCaptureToCig_ptsz(CUstream stream)
{
    return gp_capture_ended(gp_per_thread(stream),
                            gp_driver()->cuStreamEndCaptureToCig_ptsz(stream));
}

CUresult cuStreamDestroy(CUstream stream)
{
    return destroy_stream(gp_driver()->cuStreamDestroy, stream);
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    return destroy_stream(gp_driver()->cuStreamDestroy_v2, stream);
}
