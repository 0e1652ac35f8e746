#include "sync/idle_probe.h"

#include "base/clock.h"
#include "sync/capture.h"

/* Long enough for an idle GPU to complete an event. */
#define RECENT_NS GP_NS_PER_MS

bool gp_idle_probe_is_waiting(struct gp_idle_probe *probe)
{
    if (probe->is_queued && gp_cuda_event_query(&probe->event) != CUDA_ERROR_NOT_READY)
        probe->is_queued = false;
    return probe->is_queued;
}

bool gp_idle_probe_start(struct gp_idle_probe *probe, struct gp_gpu *gpu, CUcontext context)
{
    struct gp_stream all_streams = {.context = context};

    if (gp_idle_probe_is_waiting(probe) || !gp_capture_prevent(gpu))
        return false;
    probe->started_ns = gp_now_ns();
    probe->is_queued = gp_cuda_event_record(&probe->event, all_streams) == CUDA_SUCCESS;
    gp_capture_allow(gpu);
    return probe->is_queued;
}

bool gp_idle_probe_is_recent(const struct gp_idle_probe *probe)
{
    return gp_now_ns() - probe->started_ns < RECENT_NS;
}
