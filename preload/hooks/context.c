/*
 * The calls that can destroy a context, and those that open its memory to another. Handles and
 * addresses recur at once after a context dies, so its pool stays locked from before the driver's
 * call until everything that we knew of it is forgotten.
 */
#include "alloc/context_pool.h"
#include "alloc/direct.h"
#include "device/peers.h"
#include "ipc/ticket.h"
#include "startup.h"
#include "sync/capture.h"
#include "sync/wait.h"

struct deathwatch {
    CUcontext handle;
    struct gp_gpu *gpu; /* locked, unless NULL */
};

static struct deathwatch watch(CUcontext handle, CUdevice device)
{
    if (!handle || device < 0 || device >= GP_MAX_DEVICES || gp_shim_state == GP_SHIM_OFF)
        return (struct deathwatch){0};

    /* A chunk still on its way back would otherwise take its address's next owner with it. */
    gp_gpu_lock(&gp_gpus[device]);
    gp_gpu_await_departures(&gp_gpus[device]);
    return (struct deathwatch){handle, &gp_gpus[device]};
}

/* With its GPU's lock held. */
static void bereave(struct gp_context *context, CUcontext handle)
{
    if (context->stream_ordered) {
        gp_lanes_forget(&context->lanes, handle); /* its blocks outlive the context */
    } else if (context->handle == handle) {
        gp_exports_revoke_all(&context->pool);
        gp_context_close(context);
    }
}

static void conclude(struct deathwatch watched, bool died)
{
    struct gp_context *first = died ? gp_contexts() : NULL;
    if (!watched.gpu)
        return;

    if (died) {
        gp_capture_forget(watched.handle);
        gp_peers_forget(watched.handle);
        gp_imports_forget(watched.handle);
    }
    for (struct gp_context *context = first; context; context = context->next)
        if (context->gpu == watched.gpu)
            bereave(context, watched.handle);
    if (died)
        gp_claims_forget(watched.gpu, watched.handle);
    gp_gpu_unlock(watched.gpu);
}

/*
 * cuCtxDetach destroys the context only with its last reference, and then it is no longer current.
 */
static CUresult destroy(CUresult (*call)(CUcontext), CUcontext handle, bool surely)
{
    CUcontext current = NULL;
    if (gp_shim_state == GP_SHIM_OFF)
        return call(handle);

    gp_lifetimes_seize();
    struct deathwatch watched = watch(handle, gp_driver_device_of(handle));
    CUresult result = call(handle);
    if (!surely)
        gp_driver()->cuCtxGetCurrent(&current);
    conclude(watched, result == CUDA_SUCCESS && current != handle);
    gp_lifetimes_unpin();
    return result;
}

static CUresult reset(CUresult (*call)(CUdevice), CUdevice device)
{
    struct deathwatch watched = watch(gp_primary_context(device), device);
    CUresult result = call(device);
    conclude(watched, result == CUDA_SUCCESS);
    return result;
}

/* Differs between the lives of one handle; 0 before CUDA 12. */
static unsigned long long life_of(CUcontext handle)
{
    unsigned long long id = 0;
    if (handle)
        gp_driver()->cuCtxGetId(handle, &id);
    return id;
}

/* Whether a call that may have dropped the primary context's last reference did. */
static bool has_died(CUdevice device, CUcontext handle, unsigned long long life)
{
    unsigned flags;
    int active = 1;
    gp_driver()->cuDevicePrimaryCtxGetState(device, &flags, &active);
    return !active || life_of(handle) != life; /* another thread may have revived it already */
}

static CUresult release(CUresult (*call)(CUdevice), CUdevice device)
{
    struct deathwatch watched = watch(gp_primary_context(device), device);
    unsigned long long life = life_of(watched.handle);
    CUresult result = call(device);
    conclude(watched, result == CUDA_SUCCESS && has_died(device, watched.handle, life));
    return result;
}

/* A green context holds a reference to the primary one. */
CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
    CUcontext context = NULL;
    gp_driver()->cuCtxFromGreenCtx(&context, green);
    CUdevice device = gp_driver_device_of(context);

    struct deathwatch watched = watch(device < 0 ? NULL : gp_primary_context(device), device);
    unsigned long long life = life_of(watched.handle);
    CUresult result = gp_driver()->cuGreenCtxDestroy(green);
    conclude(watched, result == CUDA_SUCCESS && has_died(device, watched.handle, life));
    return result;
}

CUresult cuCtxDestroy(CUcontext context)
{
    return destroy(gp_driver()->cuCtxDestroy, context, true);
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
    return destroy(gp_driver()->cuCtxDestroy_v2, context, true);
}

CUresult cuCtxDetach(CUcontext context)
{
    return destroy(gp_driver()->cuCtxDetach, context, false);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    return reset(gp_driver()->cuDevicePrimaryCtxReset, device);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    return reset(gp_driver()->cuDevicePrimaryCtxReset_v2, device);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return release(gp_driver()->cuDevicePrimaryCtxRelease, device);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    return release(gp_driver()->cuDevicePrimaryCtxRelease_v2, device);
}

CUresult cuCtxEnablePeerAccess(CUcontext owner, unsigned flags)
{
    struct gp_peer peer = {0};
    CUresult result = gp_driver()->cuCtxEnablePeerAccess(owner, flags);
    if (result != CUDA_SUCCESS)
        return result;

    gp_driver()->cuCtxGetCurrent(&peer.context);
    gp_driver()->cuCtxGetDevice(&peer.device);
    if (peer.device >= GP_MAX_DEVICES || !gp_peers_add(owner, peer)) {
        gp_driver()->cuCtxDisablePeerAccess(owner);
        return CUDA_ERROR_TOO_MANY_PEERS;
    }
    gp_barriers_give_up("peer access is on");
    struct gp_context *context = gp_context_of(owner);
    if (context) {
        result = gp_backend_share(&context->backend, peer.device);
        gp_context_unlock(context);
    }
    if (result != CUDA_SUCCESS)
        cuCtxDisablePeerAccess(owner);
    return result;
}

CUresult cuCtxDisablePeerAccess(CUcontext owner)
{
    CUcontext peer;
    CUresult result = gp_driver()->cuCtxDisablePeerAccess(owner);
    if (result == CUDA_SUCCESS && gp_driver()->cuCtxGetCurrent(&peer) == CUDA_SUCCESS)
        gp_peers_remove(owner, peer);
    return result;
}
