/*
 * The calls that can destroy a context, and those that open its memory to another. Handles and
 * addresses recur at once after a context dies, so its pool stays locked from before the driver's
 * call until everything that we knew of it is forgotten.
 */
#include "capture.h"
#include "context.h"
#include "ipc.h"
#include "peers.h"
#include "shim.h"

struct deathwatch {
    CUcontext handle;
    struct gp_context *context; /* locked, if the context has a pool */
};

static struct deathwatch watch(CUcontext handle)
{
    return (struct deathwatch){handle, gp_context_of(handle)};
}

static void conclude(struct deathwatch watched, bool died)
{
    if (died && watched.handle) {
        gp_capture_forget(watched.handle);
        gp_peers_forget(watched.handle);
        gp_imports_forget(watched.handle);
    }
    if (!watched.context)
        return;
    if (died) {
        gp_exports_revoke_all(&watched.context->pool);
        gp_context_close(watched.context);
    }
    gp_context_unlock(watched.context);
}

static CUresult destroy(CUresult (*call)(CUcontext), CUcontext handle)
{
    struct deathwatch watched = watch(handle);
    CUresult result = call(handle);
    conclude(watched, result == CUDA_SUCCESS);
    return result;
}

static CUresult reset(CUresult (*call)(CUdevice), CUdevice device)
{
    struct deathwatch watched = watch(gp_primary_context(device));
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

static CUresult release(CUresult (*call)(CUdevice), CUdevice device)
{
    struct deathwatch watched = watch(gp_primary_context(device));
    unsigned long long life = life_of(watched.handle);
    unsigned flags;
    int active = 1;

    CUresult result = call(device);
    if (result == CUDA_SUCCESS)
        gp_driver()->cuDevicePrimaryCtxGetState(device, &flags, &active);
    /* Another thread may have brought it back to life already. */
    conclude(watched, result == CUDA_SUCCESS && (!active || life_of(watched.handle) != life));
    return result;
}

CUresult cuCtxDestroy(CUcontext context)
{
    return destroy(gp_driver()->cuCtxDestroy, context);
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
    return destroy(gp_driver()->cuCtxDestroy_v2, context);
}

/* It destroys the context only with its last reference, and then it is no longer current. */
CUresult cuCtxDetach(CUcontext context)
{
    struct deathwatch watched = watch(context);
    CUcontext current = context;

    CUresult result = gp_driver()->cuCtxDetach(context);
    if (result == CUDA_SUCCESS)
        gp_driver()->cuCtxGetCurrent(&current);
    conclude(watched, current != context);
    return result;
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
    struct gp_context *context = gp_context_of(owner);
    if (context) {
        gp_backend_share(&context->backend, peer.device);
        gp_context_unlock(context);
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxDisablePeerAccess(CUcontext owner)
{
    CUcontext peer;
    CUresult result = gp_driver()->cuCtxDisablePeerAccess(owner);
    if (result == CUDA_SUCCESS && gp_driver()->cuCtxGetCurrent(&peer) == CUDA_SUCCESS)
        gp_peers_remove(owner, peer);
    return result;
}
