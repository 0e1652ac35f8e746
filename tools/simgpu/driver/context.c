/* Contexts. As on the real driver, a destroyed context's handle is reused. */
#include "sim.h"

static struct CUctx_st primaries[SIM_MAX_DEVICES];
static CUcontext created;
static unsigned long long last_id;

static void activate(CUcontext context, CUdevice device)
{
    context->device = device;
    context->alive = true;
    context->id = ++last_id;
    context->peers = 0;
    context->charge = sim_card_take(device, sim_config.context) ? sim_config.context : 0;
    context->legacy = sim_stream_new(context, true);
    context->context_wait = sim_stream_new(context, false);
}

static void deactivate(CUcontext context)
{
    if (!context->alive)
        return;
    sim_wait_context(context);
    for (CUstream stream = sim_streams(), next; stream; stream = next) {
        next = stream->next;
        if (stream->context == context)
            sim_stream_retire(stream);
    }
    sim_heap_clear(context);
    sim_card_give(context->device, context->charge);
    context->alive = false;
}

CUresult cuCtxCreate_v2(CUcontext *out, unsigned flags, CUdevice device)
{
    SIM_ENTER(SIM_DRIVER);
    (void)flags;
    if (!out)
        return CUDA_ERROR_INVALID_VALUE;
    if (!sim_is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;

    CUcontext context = created;
    while (context && context->alive)
        context = context->next;
    if (!context) {
        context = sim_new(sizeof *context);
        context->next = created;
        created = context;
    }
    activate(context, device);
    context->references = 1;
    *out = context;
    return sim_push(context);
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
    SIM_ENTER(SIM_DRIVER);
    if (!context)
        return CUDA_ERROR_INVALID_VALUE;
    if (context->primary || !context->alive)
        return CUDA_ERROR_INVALID_CONTEXT;
    deactivate(context);
    if (sim_current() == context)
        sim_pop();
    return CUDA_SUCCESS;
}

CUresult cuCtxAttach(CUcontext *out, unsigned flags)
{
    SIM_ENTER(SIM_CONTEXT);
    if (!out || flags)
        return CUDA_ERROR_INVALID_VALUE;
    *out = sim_current();
    (*out)->references++;
    return CUDA_SUCCESS;
}

CUresult cuCtxDetach(CUcontext context)
{
    SIM_ENTER(SIM_CONTEXT);
    if (!context || context != sim_current() || context->primary)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--context->references == 0) {
        deactivate(context);
        sim_pop();
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device)
{
    SIM_ENTER(SIM_DRIVER);
    if (!sim_is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    CUcontext context = &primaries[device];
    context->primary = true;
    context->references++;
    if (!context->alive)
        activate(context, device);
    *out = context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    SIM_ENTER(SIM_DRIVER);
    if (!sim_is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    if (primaries[device].references == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--primaries[device].references == 0)
        deactivate(&primaries[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    SIM_ENTER(SIM_DRIVER);
    if (!sim_is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    deactivate(&primaries[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    SIM_ENTER(SIM_DRIVER);
    if (!sim_is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    *flags = 0;
    *active = primaries[device].alive;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    SIM_ENTER(SIM_DRIVER);
    *context = sim_current();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    SIM_ENTER(SIM_DRIVER);
    sim_pop();
    return context ? sim_push(context) : CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
    SIM_ENTER(SIM_DRIVER);
    return sim_push(context);
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
    SIM_ENTER(SIM_DRIVER);
    if (!sim_current())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (context)
        *context = sim_current();
    sim_pop();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    SIM_ENTER(SIM_CONTEXT);
    *device = sim_current()->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    SIM_ENTER(context ? SIM_DRIVER : SIM_CONTEXT);
    context = context ? context : sim_current();
    if (!context->alive)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    *id = context->id;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    SIM_ENTER(SIM_CONTEXT);
    CUresult result = sim_capture_break(sim_current(), NULL);
    if (result == CUDA_SUCCESS)
        sim_wait_context(sim_current());
    sim_pools_release(false);
    return result;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    SIM_ENTER(SIM_CONTEXT);
    CUcontext context = sim_current();
    if (!peer || flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (peer->device == context->device)
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (context->peers & 1u << peer->device)
        return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    context->peers |= 1u << peer->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxDisablePeerAccess(CUcontext peer)
{
    SIM_ENTER(SIM_CONTEXT);
    if (!peer || !(sim_current()->peers & 1u << peer->device))
        return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
    sim_current()->peers &= ~(1u << peer->device);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned *flags)
{
    SIM_ENTER(SIM_CONTEXT);
    if (!flags)
        return CUDA_ERROR_INVALID_VALUE;
    *flags = sim_current()->flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetFlags(unsigned flags)
{
    SIM_ENTER(SIM_CONTEXT);
    sim_current()->flags = flags;
    return CUDA_SUCCESS;
}
