#include "driver/driver.h"

#include "base/message.h"
#include "base/pages.h"
#include "hooks/dlsym_route.h"

#include <dlfcn.h>
#include <errno.h>

const struct gp_driver *_Atomic gp_bound_driver;

static CUresult unsupported(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult uninitialized(void)
{
    return CUDA_ERROR_NOT_INITIALIZED;
}

static const struct gp_driver absent = {
#define ABSENT_CALL(symbol)      .symbol = (void *)uninitialized,
#define ABSENT_HOOK(symbol, ...) ABSENT_CALL(symbol)
    GP_HOOKS(ABSENT_HOOK) GP_DRIVER_CALLS(ABSENT_CALL)};

static void *find(void *scope, void *library, const char *symbol)
{
    void *function = gp_next_dlsym()(scope, symbol);
    function = function ? function : gp_next_dlsym()(library, symbol);
    return function ? function : (void *)unsupported;
}

static void fill(struct gp_driver *driver, void *library)
{
    /*
     * A job that links the driver would have reached a later preload's exports first, so we do too.
     * One that opens it privately would not have, and that library could not find the driver then.
     */
    const char *telltale = "cuGetErrorName";
    bool global = gp_next_dlsym()(RTLD_NEXT, telltale) == gp_next_dlsym()(library, telltale);
    void *scope = global ? RTLD_NEXT : library;

#define BIND_CALL(symbol)      driver->symbol = find(scope, library, #symbol);
#define BIND_HOOK(symbol, ...) BIND_CALL(symbol)
    GP_HOOKS(BIND_HOOK)
    GP_DRIVER_CALLS(BIND_CALL)
}

/* Takes no lock: a constructor, which runs under the loader's, may be making its first call. */
const struct gp_driver *gp_driver_bind(void)
{
    int saved_errno = errno;
    void *library = dlopen(GP_DRIVER_LIBRARY, RTLD_LAZY | RTLD_LOCAL);
    struct gp_driver *mine = library ? gp_pages_get(sizeof *mine) : NULL;
    const struct gp_driver *bound = NULL;

    if (mine) {
        fill(mine, library);
        if (atomic_compare_exchange_strong(&gp_bound_driver, &bound, mine))
            bound = mine;
        else
            gp_pages_put(mine, sizeof *mine);
    }
    dlerror();
    errno = saved_errno;
    return bound ? bound : &absent;
}

CUresult gp_driver_enter(CUcontext context, bool *pushed)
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

void gp_driver_leave(bool pushed)
{
    CUcontext popped;
    if (pushed)
        gp_driver()->cuCtxPopCurrent_v2(&popped);
}

CUresult gp_driver_ask_device(CUcontext context, CUdevice *device)
{
    CUdevice answer = -1;
    bool pushed = false;
    CUresult result = context ? gp_driver_enter(context, &pushed) : CUDA_ERROR_INVALID_CONTEXT;

    if (result == CUDA_SUCCESS)
        result = gp_driver()->cuCtxGetDevice(&answer);
    gp_driver_leave(pushed);
    *device = answer < GP_MAX_DEVICES ? answer : -1;
    return result;
}

CUdevice gp_driver_device_of(CUcontext context)
{
    CUdevice device;
    gp_driver_ask_device(context, &device);
    return device;
}

CUcontext gp_primary_context(CUdevice device)
{
    CUcontext handle = NULL;
    unsigned flags;
    int active = 0;

    gp_driver()->cuDevicePrimaryCtxGetState(device, &flags, &active);
    if (active && gp_driver()->cuDevicePrimaryCtxRetain(&handle, device) == CUDA_SUCCESS)
        gp_driver()->cuDevicePrimaryCtxRelease_v2(device);
    return handle;
}

bool gp_driver_is_ordinary(CUstream stream)
{
    CUgreenCtx green = NULL;
    gp_driver()->cuStreamGetGreenCtx(stream, &green);
    return !green;
}

CUcontext gp_driver_owner_of_memory(CUcontext current, CUdevice device)
{
    CUcontext primary = gp_driver_is_ordinary(NULL) ? NULL : gp_primary_context(device);
    return primary ? primary : current;
}

CUstreamCaptureMode gp_driver_relax(void)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    gp_driver()->cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

void gp_driver_restore_mode(CUstreamCaptureMode mode)
{
    gp_driver()->cuThreadExchangeStreamCaptureMode(&mode);
}

bool gp_driver_took_back(CUresult result, uint64_t size)
{
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_DEINITIALIZED)
        GP_SAY_ONCE("the driver did not take back %s (CUDA error %d), so the job may hold more "
                    "than is counted",
                    GP_HUMAN(size), result);
    return result == CUDA_SUCCESS;
}
