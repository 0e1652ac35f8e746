#include "sync/fence.h"

#include "base/message.h"

#define FIRST_DRIVER 12050 /* that has cuCtxRecordEvent */

static const char *_Atomic disabled_because;

void gp_fence_init(struct gp_fence *fence, CUcontext context, bool is_wanted)
{
    int version = 0;

    gp_driver()->cuDriverGetVersion(&version);
    if (is_wanted && version < FIRST_DRIVER)
        GP_SAY_ONCE("free_mode=ordered needs a driver for CUDA 12.5, and this one is for %d.%d; "
                    "frees will wait",
                    version / 1000, version % 1000 / 10);
    *fence = (struct gp_fence){context, .is_wanted = is_wanted && version >= FIRST_DRIVER};
}

bool gp_fence_is_usable(const struct gp_fence *fence)
{
    const char *reason = fence->is_wanted ? disabled_because : NULL;
    if (reason)
        GP_SAY_ONCE("%s, and an event cannot order another context's work; frees will wait "
                    "despite free_mode=ordered",
                    reason);
    return fence->is_wanted && !reason;
}

bool gp_fence_record(struct gp_fence *fence)
{
    struct gp_stream all_streams = {.context = fence->context};

    if (gp_cuda_event_record(&fence->event, all_streams) != CUDA_SUCCESS)
        return false;
    return fence->needs_wait = true;
}

CUresult gp_fence_wait(struct gp_fence *fence)
{
    if (!fence->needs_wait)
        return CUDA_SUCCESS;
    CUresult result = gp_driver()->cuCtxWaitEvent(fence->context, fence->event.handle);
    fence->needs_wait = result != CUDA_SUCCESS;
    return result;
}

void gp_fences_disable(const char *reason)
{
    disabled_because = reason;
}
