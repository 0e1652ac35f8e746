#include "sync/capture.h"

#include "base/cancel.h"
#include "base/clock.h"
#include "base/thread.h"
#include "driver/context.h"

#include <stdlib.h>

/*
 * A synchronise invalidates a capture only as it enters the driver. One that has lasted this long
 * is well inside, and may be waiting for work that the capturing thread has yet to launch.
 */
#define SYNCHRONIZE_ENTRY_NS (250 * GP_NS_PER_MS)

struct capture {
    struct capture *next;
    struct gp_stream origin;
    CUgraph graph; /* which the driver no longer tells once the capture is invalidated */
    bool is_jobs_graph;
};

atomic_uint gp_captures;
_Atomic uint64_t gp_captures_ended;

static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
static struct capture *captures;

static void await_synchronizes(CUdevice device)
{
    uint64_t deadline = gp_now_ns() + SYNCHRONIZE_ENTRY_NS;
    while (device >= 0 && gp_gpus[device].synchronizing > 0 && gp_now_ns() < deadline)
        gp_thread_pause();
}

struct gp_stream gp_capture_prepare(CUstream stream)
{
    struct gp_stream origin;

    gp_stream_identify(stream, &origin);
    gp_captures++;
    await_synchronizes(gp_context_device(origin.context));
    return origin;
}

static CUresult begun(struct gp_stream origin, CUresult result, bool is_jobs_graph)
{
    if (result != CUDA_SUCCESS) {
        gp_captures--;
        return result;
    }
    /* Without a record it stays counted for ever, which makes frees slower but never wrong. */
    struct capture *capture = malloc(sizeof *capture);
    if (capture) {
        CUgraph graph;
        gp_stream_graph(origin.handle, &graph);
        gp_lock(&lock);
        *capture = (struct capture){captures, origin, graph, is_jobs_graph};
        captures = capture;
        gp_unlock(&lock);
    }
    return result;
}

CUresult gp_capture_begun(struct gp_stream origin, CUresult result)
{
    return begun(origin, result, false);
}

CUresult gp_capture_begun_to_graph(struct gp_stream origin, CUresult result)
{
    return begun(origin, result, true);
}

/* The driver may not tell the context of a stream whose capture has been invalidated. */
static bool began_on(const struct capture *capture, struct gp_stream stream)
{
    if (!stream.context)
        stream = gp_stream_guess(stream.handle, capture->origin.context);
    return gp_stream_equal(capture->origin, stream);
}

/* A copy of the record of the capture that began on this stream, or zeros. */
static struct capture find(CUstream stream)
{
    struct gp_stream origin;
    struct capture found = {0};

    if (gp_captures == 0)
        return found;
    gp_stream_identify(stream, &origin);
    gp_lock(&lock);
    for (const struct capture *capture = captures; capture && !found.graph; capture = capture->next)
        if (began_on(capture, origin))
            found = *capture;
    gp_unlock(&lock);
    return found;
}

CUgraph gp_capture_graph(CUstream stream)
{
    return find(stream).graph;
}

bool gp_capture_is_to_graph(CUstream stream)
{
    return find(stream).is_jobs_graph;
}

/* With the lock held. Removes one capture of that stream, or all those of a whole context. */
static void remove_captures(struct gp_stream origin)
{
    for (struct capture **link = &captures, *capture; (capture = *link);) {
        if (origin.handle ? !began_on(capture, origin)
                          : capture->origin.context != origin.context) {
            link = &capture->next;
            continue;
        }
        *link = capture->next;
        free(capture);
        gp_captures_ended++;
        gp_captures--;
        if (origin.handle)
            break; /* another thread may have begun the stream's next capture already */
    }
}

static void forget(struct gp_stream origin)
{
    gp_lock(&lock);
    remove_captures(origin);
    gp_unlock(&lock);
}

void gp_capture_forget(CUcontext context)
{
    forget((struct gp_stream){.context = context});
}

CUresult gp_capture_ended(CUstream stream, CUresult result)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    struct gp_stream origin;

    /* Some errors end the capture and some leave it going. */
    if (result != CUDA_SUCCESS)
        gp_driver()->cuStreamIsCapturing(stream, &status);
    if (result == CUDA_SUCCESS || status == CU_STREAM_CAPTURE_STATUS_NONE) {
        gp_stream_identify(stream, &origin);
        forget(origin);
    }
    return result;
}

CUresult gp_capture_destroy_stream(CUresult (*destroy)(CUstream), CUstream stream)
{
    if (gp_captures == 0)
        return destroy(stream);

    GP_CANCEL_GUARD();
    struct gp_stream origin;
    gp_stream_identify(stream, &origin);

    /* Under the lock, or a new stream could get the handle, and we would forget its capture. */
    gp_lock(&lock);
    CUresult result = destroy(stream);
    if (result == CUDA_SUCCESS)
        remove_captures(origin);
    gp_unlock(&lock);
    return result;
}
