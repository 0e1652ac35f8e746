#include "sync/capture.h"

#include "alloc/stream_pool.h"
#include "base/clock.h"
#include "startup.h"

#include <stdlib.h>

/*
 * A synchronise harms a capture only as it enters the driver. One that lasts this long is well
 * inside, and may be waiting for something that the capturing thread has yet to do.
 */
#define ENTRY_NS (250 * GP_NS_PER_MS)

/* What tells one stream from another, given that the default streams' handles are shared. */
struct identity {
    CUstream stream;
    CUcontext context;
    pthread_t thread;
};

struct capture {
    struct capture *next;
    struct identity origin;
};

atomic_uint gp_captures;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct capture *captures;

static struct identity identify(CUstream stream)
{
    struct identity identity = {.stream = stream};
    gp_driver()->cuStreamGetCtx(stream, &identity.context);
    if (stream == CU_STREAM_PER_THREAD)
        identity.thread = pthread_self();
    return identity;
}

static void await_synchronizers(CUdevice device)
{
    uint64_t deadline = gp_now_ns() + ENTRY_NS;
    while (device >= 0 && gp_gpus[device].synchronizing > 0 && gp_now_ns() < deadline)
        gp_pause();
}

/* No barrier is raised while a capture is counted, so none is due until it ends. */
static void enforce_barriers(void)
{
    if (!gp_shim_active() || gp_shim_flags.free_mode != GP_FREE_ORDERED)
        return;
    for (struct gp_context *context = gp_contexts(); context; context = context->next) {
        gp_gpu_lock(context->gpu);
        if (context->handle)
            gp_barrier_enforce(&context->barrier);
        gp_context_unlock(context);
    }
}

/* Counts the capture before the driver hears of it. Pass the result to begun(). */
static struct identity beginning(CUstream stream)
{
    struct identity origin = identify(stream);
    gp_captures++;
    enforce_barriers();
    await_synchronizers(gp_driver_device_of(origin.context));
    return origin;
}

static CUresult begun(struct identity origin, CUresult result)
{
    if (result != CUDA_SUCCESS) {
        gp_captures--;
        return result;
    }
    /* Without a record it stays counted for good, which makes frees slower but never wrong. */
    struct capture *capture = malloc(sizeof *capture);
    if (capture) {
        pthread_mutex_lock(&lock);
        *capture = (struct capture){captures, origin};
        captures = capture;
        pthread_mutex_unlock(&lock);
    }
    return result;
}

/* Forgets one capture from `origin`, or with no stream named, all of its context's. */
static void forget_locked(struct identity origin)
{
    for (struct capture **link = &captures, *capture; (capture = *link);) {
        bool same_stream = capture->origin.stream == origin.stream &&
                           pthread_equal(capture->origin.thread, origin.thread);
        if (capture->origin.context != origin.context || (origin.stream && !same_stream)) {
            link = &capture->next;
            continue;
        }
        *link = capture->next;
        free(capture);
        gp_captures--;
        if (origin.stream)
            break;
    }
}

static void forget(struct identity origin)
{
    pthread_mutex_lock(&lock);
    forget_locked(origin);
    pthread_mutex_unlock(&lock);
}

void gp_capture_forget(CUcontext context)
{
    forget((struct identity){.context = context});
}

/* Some errors end the capture and some leave it going, so after one the stream is asked. */
static CUresult ended(CUstream stream, CUresult result)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (result != CUDA_SUCCESS)
        gp_driver()->cuStreamIsCapturing(stream, &status);
    if (stream && (result == CUDA_SUCCESS || status == CU_STREAM_CAPTURE_STATUS_NONE))
        forget(identify(stream));
    return result;
}

static CUresult destroy_stream(CUresult (*destroy)(CUstream), CUstream stream)
{
    if (!stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD)
        return destroy(stream);
    gp_async_detach(stream);
    if (gp_captures == 0 || gp_shim_state == GP_SHIM_OFF)
        return destroy(stream);

    /* Under the lock, or the handle could recur, and a new stream's capture be forgotten. */
    struct identity origin = identify(stream);
    pthread_mutex_lock(&lock);
    CUresult result = destroy(stream);
    if (result == CUDA_SUCCESS)
        forget_locked(origin);
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult cuStreamBeginCapture(CUstream stream)
{
    struct identity origin = beginning(stream);
    return begun(origin, gp_driver()->cuStreamBeginCapture(stream));
}

CUresult cuStreamBeginCapture_ptsz(CUstream stream)
{
    struct identity origin = beginning(gp_per_thread(stream));
    return begun(origin, gp_driver()->cuStreamBeginCapture_ptsz(stream));
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
    struct identity origin = beginning(stream);
    return begun(origin, gp_driver()->cuStreamBeginCapture_v2(stream, mode));
}

CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, CUstreamCaptureMode mode)
{
    struct identity origin = beginning(gp_per_thread(stream));
    return begun(origin, gp_driver()->cuStreamBeginCapture_v2_ptsz(stream, mode));
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *nodes,
                                     const CUgraphEdgeData *edges, size_t count,
                                     CUstreamCaptureMode mode)
{
    struct identity origin = beginning(stream);
    return begun(
        origin, gp_driver()->cuStreamBeginCaptureToGraph(stream, graph, nodes, edges, count, mode));
}

CUresult cuStreamBeginCaptureToGraph_ptsz(CUstream stream, CUgraph graph, const CUgraphNode *nodes,
                                          const CUgraphEdgeData *edges, size_t count,
                                          CUstreamCaptureMode mode)
{
    struct identity origin = beginning(gp_per_thread(stream));
    return begun(origin, gp_driver()->cuStreamBeginCaptureToGraph_ptsz(stream, graph, nodes, edges,
                                                                       count, mode));
}

CUresult cuStreamBeginRecaptureToGraph(CUstream stream, CUstreamCaptureMode mode, CUgraph graph,
                                       CUgraphRecaptureCallback callback, void *data)
{
    struct identity origin = beginning(stream);
    return begun(origin,
                 gp_driver()->cuStreamBeginRecaptureToGraph(stream, mode, graph, callback, data));
}

CUresult cuStreamBeginRecaptureToGraph_ptsz(CUstream stream, CUstreamCaptureMode mode,
                                            CUgraph graph, CUgraphRecaptureCallback callback,
                                            void *data)
{
    struct identity origin = beginning(gp_per_thread(stream));
    return begun(origin, gp_driver()->cuStreamBeginRecaptureToGraph_ptsz(stream, mode, graph,
                                                                         callback, data));
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    return ended(stream, gp_driver()->cuStreamEndCapture(stream, graph));
}

CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph)
{
    return ended(gp_per_thread(stream), gp_driver()->cuStreamEndCapture_ptsz(stream, graph));
}

CUresult cuStreamDestroy(CUstream stream)
{
    return destroy_stream(gp_driver()->cuStreamDestroy, stream);
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    return destroy_stream(gp_driver()->cuStreamDestroy_v2, stream);
}
