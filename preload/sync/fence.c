#include "sync/fence.h"

#include "alloc/context_pool.h"
#include "driver/driver.h"
#include "startup.h"
#include "sync/wait.h"

#define FIRST_DRIVER 12050

static const char *_Atomic given_up_for;

void gp_barrier_init(struct gp_barrier *barrier, CUcontext context, bool wanted)
{
    int version = 0;

    gp_driver()->cuDriverGetVersion(&version);
    if (wanted && version < FIRST_DRIVER)
        GP_SAY_ONCE("free_mode=ordered needs a driver for CUDA 12.5, and this one is for %d.%d; "
                    "frees will wait",
                    version / 1000, version % 1000 / 10);
    *barrier = (struct gp_barrier){.context = context, .usable = wanted && version >= FIRST_DRIVER};
}

static CUresult create_event(struct gp_barrier *barrier)
{
    bool pushed;
    CUresult result = gp_driver_enter(barrier->context, &pushed);
    if (result == CUDA_SUCCESS)
        result = gp_driver()->cuEventCreate(&barrier->event, CU_EVENT_DISABLE_TIMING);
    gp_driver_leave(pushed);
    return result;
}

bool gp_barrier_applies(const struct gp_barrier *barrier)
{
    const char *reason = barrier->usable ? given_up_for : NULL;
    if (reason)
        GP_SAY_ONCE("%s, and an event cannot order another context's work; frees will wait "
                    "despite free_mode=ordered",
                    reason);
    return barrier->usable && !reason;
}

bool gp_barrier_raise(struct gp_barrier *barrier)
{
    if ((!barrier->event && create_event(barrier) != CUDA_SUCCESS) ||
        gp_driver()->cuCtxRecordEvent(barrier->context, barrier->event) != CUDA_SUCCESS)
        return false;
    return barrier->due = true;
}

CUresult gp_barrier_enforce(struct gp_barrier *barrier)
{
    CUresult result =
        barrier->due ? gp_driver()->cuCtxWaitEvent(barrier->context, barrier->event) : CUDA_SUCCESS;
    barrier->due = result != CUDA_SUCCESS;
    return result;
}

void gp_barriers_drain(void)
{
    if (!gp_shim_active() || gp_shim_flags.free_mode != GP_FREE_ORDERED)
        return;

    gp_lifetimes_pin();
    CUstreamCaptureMode mode = gp_driver_relax();
    for (struct gp_context *context = gp_contexts(); context; context = context->next) {
        gp_gpu_lock(context->gpu);
        CUevent event = context->handle ? context->barrier.event : NULL;
        gp_context_unlock(context);
        if (event)
            gp_driver()->cuEventSynchronize(event);
    }
    gp_driver_restore_mode(mode);
    gp_lifetimes_unpin();
}

void gp_barriers_give_up(const char *reason)
{
    given_up_for = reason;
    gp_barriers_drain();
}
