/* The calls that can destroy a context, and those that open its memory to another. */
#include "driver/context.h"
#include "alloc/context_pool.h"
#include "alloc/ordered_frees.h"
#include "alloc/teardown.h"
#include "device/peers.h"
#include "ipc/page_imports.h"

CUresult cuCtxDestroy(CUcontext context)
{
    return gp_teardown_destroy(gp_driver()->cuCtxDestroy, context);
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
    return gp_teardown_destroy(gp_driver()->cuCtxDestroy_v2, context);
}

CUresult cuCtxDetach(CUcontext context)
{
    return gp_teardown_detach(context);
}

CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
    return gp_teardown_destroy_green(green);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    return gp_teardown_reset(gp_driver()->cuDevicePrimaryCtxReset, device);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    return gp_teardown_reset(gp_driver()->cuDevicePrimaryCtxReset_v2, device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    return gp_teardown_retain(context, device);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return gp_teardown_release(gp_driver()->cuDevicePrimaryCtxRelease, device);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    return gp_teardown_release(gp_driver()->cuDevicePrimaryCtxRelease_v2, device);
}

/* Peer access covers only plain memory. A pool that opens later finds the peer in the table. */
static CUresult share_pool(CUcontext owner, CUdevice peer)
{
    struct gp_gpu *gpu = gp_gpu_in_use(gp_context_device(owner));
    if (!gpu)
        return CUDA_SUCCESS;

    gp_gpu_lock(gpu);
    struct gp_context_pool *pool = gp_context_pool_find(gpu, owner);
    CUresult result = pool ? gp_backend_share(&pool->base.backend, peer) : CUDA_SUCCESS;
    gp_gpu_unlock(gpu);
    return result;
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
    result = gp_ordered_frees_stop("peer access is on");
    if (result == CUDA_SUCCESS)
        result = share_pool(owner, peer.device);
    if (result == CUDA_SUCCESS)
        result = gp_page_imports_share(owner, peer.device);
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
