#include "device/driver_frees.h"

#include "base/clock.h"
#include "device/gpu.h"
#include "driver/driver.h"

/* True if the GPU has yet to come to a marker with a ticket up to `through`. */
static bool poll(struct gp_queued *queued, uint64_t through)
{
    CUstreamCaptureMode mode = gp_driver_relax();
    bool pending = false;

    for (struct gp_queued_marker *marker = queued->markers;
         marker < queued->markers + GP_QUEUED_MAX; marker++) {
        if (!marker->ticket || marker->ticket > through)
            continue;
        CUresult result = gp_driver()->cuEventQuery(marker->event);
        /* A pool can be trimmed only of what a synchronise has seen freed. */
        if (result == CUDA_SUCCESS)
            gp_driver()->cuEventSynchronize(marker->event);
        if (result == CUDA_ERROR_NOT_READY)
            pending = true;
        else
            marker->ticket = 0;
    }
    gp_driver_restore_mode(mode);
    return pending;
}

/* The stream's own marker if it may be moved on, else a vacant one, else NULL. */
static struct gp_queued_marker *marker_for(struct gp_queued *queued,
                                           const struct gp_queued_marker *wanted)
{
    struct gp_queued_marker *vacant = NULL;

    for (struct gp_queued_marker *marker = queued->markers;
         marker < queued->markers + GP_QUEUED_MAX; marker++) {
        if (marker->stream == wanted->stream && marker->context == wanted->context &&
            pthread_equal(marker->thread, wanted->thread) &&
            (!marker->ticket || marker->ticket > queued->awaited))
            return marker;
        if (!vacant && !marker->ticket)
            vacant = marker;
    }
    return vacant;
}

void gp_queued_note(struct gp_queued *queued, CUstream stream)
{
    struct gp_queued_marker wanted = {
        stream, .thread = stream == CU_STREAM_PER_THREAD ? pthread_self() : 0};
    bool pushed;

    if (!gp_driver_is_ordinary(stream) ||
        gp_driver()->cuStreamGetCtx(stream, &wanted.context) != CUDA_SUCCESS)
        return;
    struct gp_queued_marker *marker = marker_for(queued, &wanted);
    if (!marker)
        poll(queued, UINT64_MAX);
    if ((!marker && !(marker = marker_for(queued, &wanted))) ||
        gp_driver_enter(wanted.context, &pushed) != CUDA_SUCCESS)
        return;

    if (marker->context == wanted.context)
        wanted.event = marker->event;
    else if (marker->event)
        gp_driver()->cuEventDestroy_v2(marker->event);
    if (!wanted.event)
        gp_driver()->cuEventCreate(&wanted.event, CU_EVENT_DISABLE_TIMING);
    if (wanted.event && gp_driver()->cuEventRecord(wanted.event, stream) == CUDA_SUCCESS)
        wanted.ticket = ++queued->tickets;
    *marker = wanted;
    gp_driver_leave(pushed);
}

bool gp_queued_any(struct gp_queued *queued)
{
    return queued->tickets > 0 && poll(queued, UINT64_MAX);
}

bool gp_queued_await(struct gp_gpu *gpu)
{
    struct gp_queued *queued = &gpu->queued;
    uint64_t through = queued->awaited = queued->tickets;
    uint64_t deadline = gp_now_ns() + GP_STREAM_PATIENCE_NS;
    bool waited = false;

    for (; through > 0 && poll(queued, through) && gp_now_ns() < deadline; waited = true) {
        gp_gpu_unlock(gpu);
        gp_pause();
        gp_gpu_lock(gpu);
    }
    return waited;
}

void gp_queued_forget(struct gp_queued *queued, CUcontext context)
{
    for (size_t i = 0; i < GP_QUEUED_MAX; i++)
        if (queued->markers[i].context == context)
            queued->markers[i] = (struct gp_queued_marker){0};
}
