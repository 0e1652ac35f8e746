#include "driver/context.h"

#include "driver/stream.h"

CUresult gp_context_enter(CUcontext context, bool *pushed)
{
    CUcontext current;
    CUresult result = gp_driver()->cuCtxGetCurrent(&current);

    *pushed = false;
    if (result != CUDA_SUCCESS || current == context || !context)
        return result;
    result = gp_driver()->cuCtxPushCurrent_v2(context);
    *pushed = result == CUDA_SUCCESS;
    return result;
}

void gp_context_leave(bool pushed)
{
    CUcontext popped;
    if (pushed)
        gp_driver()->cuCtxPopCurrent_v2(&popped);
}

CUresult gp_context_get_device(CUcontext context, CUdevice *device)
{
    CUdevice answer = -1;
    bool pushed = false;
    CUresult result = context ? gp_context_enter(context, &pushed) : CUDA_ERROR_INVALID_CONTEXT;

    if (result == CUDA_SUCCESS)
        result = gp_driver()->cuCtxGetDevice(&answer);
    gp_context_leave(pushed);
    *device = answer < GP_MAX_DEVICES ? answer : -1;
    return result;
}

CUdevice gp_context_device(CUcontext context)
{
    CUdevice device;
    gp_context_get_device(context, &device);
    return device;
}

CUresult gp_context_primary(CUdevice device, CUcontext *context)
{
    unsigned flags;
    int active = 0;
    CUresult result = gp_driver()->cuDevicePrimaryCtxGetState(device, &flags, &active);

    *context = NULL;
    if (active && (result = gp_driver()->cuDevicePrimaryCtxRetain(context, device)) == CUDA_SUCCESS)
        gp_driver()->cuDevicePrimaryCtxRelease_v2(device);
    return result;
}

CUcontext gp_context_owner(CUcontext current, CUdevice device)
{
    CUcontext primary = NULL;
    if (gp_stream_is_green(NULL))
        gp_context_primary(device, &primary);
    return primary ? primary : current;
}
