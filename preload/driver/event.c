#include "driver/event.h"

#include "driver/context.h"

/* An event can be recorded only in the context that created it, which is current. */
static CUresult recreate(struct gp_cuda_event *event, CUcontext context)
{
    CUevent fresh;
    CUresult result = gp_driver()->cuEventCreate(&fresh, CU_EVENT_DISABLE_TIMING);
    if (result != CUDA_SUCCESS)
        return result;
    if (event->handle)
        gp_driver()->cuEventDestroy_v2(event->handle);
    *event = (struct gp_cuda_event){fresh, context};
    return CUDA_SUCCESS;
}

CUresult gp_cuda_event_record(struct gp_cuda_event *event, struct gp_stream stream)
{
    bool is_new = event->context != stream.context, pushed = false;
    CUresult result =
        is_new || stream.handle ? gp_context_enter(stream.context, &pushed) : CUDA_SUCCESS;

    if (result == CUDA_SUCCESS && is_new)
        result = recreate(event, stream.context);
    if (result == CUDA_SUCCESS)
        result = stream.handle ? gp_driver()->cuEventRecord(event->handle, stream.handle)
                               : gp_driver()->cuCtxRecordEvent(stream.context, event->handle);
    gp_context_leave(pushed);
    return result;
}

static CUresult call_relaxed(CUresult (*call)(CUevent), const struct gp_cuda_event *event)
{
    CUstreamCaptureMode mode = gp_driver_relax();
    CUresult result = call(event->handle);
    gp_driver_restore_mode(mode);
    return result;
}

CUresult gp_cuda_event_query(const struct gp_cuda_event *event)
{
    return call_relaxed(gp_driver()->cuEventQuery, event);
}

CUresult gp_cuda_event_synchronize(const struct gp_cuda_event *event)
{
    return call_relaxed(gp_driver()->cuEventSynchronize, event);
}
