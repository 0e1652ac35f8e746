#include "barrier.h"

#include "base/message.h"
#include "driver.h"

#define FIRST_DRIVER 12050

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
