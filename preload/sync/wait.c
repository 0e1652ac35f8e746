#include "sync/wait.h"

#include "base/cancel.h"
#include "device/peers.h"
#include "driver/context.h"
#include "process/stopwatch.h"
#include "sync/capture.h"

/* The driver's own free waits for every stream but the capturing ones. No other call does that. */
static CUresult wait_during_capture(void)
{
    CUdeviceptr byte;
    CUstreamCaptureMode mode = gp_driver_relax();
    CUresult result = gp_driver()->cuMemAlloc_v2(&byte, 1);
    if (result == CUDA_SUCCESS)
        result = gp_driver()->cuMemFree_v2(byte);
    gp_driver_restore_mode(mode);
    return result;
}

CUresult gp_wait_for_current_context(struct gp_gpu *gpu)
{
    uint64_t start = gp_stopwatch_start();
    CUresult result;

    assert(gp_lock_may_take(GP_RANK_STARTUP));
    if (gp_capture_prevent(gpu)) {
        result = gp_driver()->cuCtxSynchronize();
        gp_capture_allow(gpu);
    } else {
        result = wait_during_capture();
    }
    gp_stopwatch_stop(start, &gp_wait_ns);
    return result;
}

CUresult gp_wait_for_context(CUcontext context, struct gp_gpu *gpu)
{
    bool pushed;
    CUresult result = gp_context_enter(context, &pushed);

    if (result == CUDA_SUCCESS)
        result = gp_wait_for_current_context(gpu);
    gp_context_leave(pushed);
    return result;
}

static CUresult wait_for_peer(CUcontext owner, struct gp_peer peer)
{
    GP_CANCEL_GUARD();
    struct gp_gpu *gpu = &gp_gpus[peer.device];
    struct gp_context_ref ref;

    gp_gpu_lock(gpu);
    bool is_alive = gp_peers_has(owner, peer.context);
    if (is_alive)
        gp_context_ref(&ref, peer.context);
    gp_gpu_unlock(gpu);
    if (!is_alive)
        return CUDA_SUCCESS;

    CUresult result = gp_wait_for_context(peer.context, gpu);
    gp_context_unref(&ref);
    /* A peer with any other error runs nothing more, and its error is not the owner's. */
    return gp_is_transient_error(result) ? result : CUDA_SUCCESS;
}

__attribute__((noinline)) static CUresult wait_for_each_peer(CUcontext owner)
{
    struct gp_peer peers[GP_PEERS_MAX];
    CUresult result = CUDA_SUCCESS;

    for (size_t i = gp_peers_of(owner, peers); result == CUDA_SUCCESS && i-- > 0;)
        result = wait_for_peer(owner, peers[i]);
    return result;
}

CUresult gp_wait_for_peers(CUcontext owner)
{
    return GP_UNLIKELY(gp_peers_exist()) ? wait_for_each_peer(owner) : CUDA_SUCCESS;
}
