#include "sync/wait.h"

#include "device/peers.h"
#include "process/stopwatch.h"
#include "sync/capture.h"

/* glibc's prefers readers, so a thread may pin twice. */
static pthread_rwlock_t lifetimes = PTHREAD_RWLOCK_INITIALIZER;

void gp_lifetimes_pin(void)
{
    pthread_rwlock_rdlock(&lifetimes);
}

void gp_lifetimes_unpin(void)
{
    pthread_rwlock_unlock(&lifetimes);
}

void gp_lifetimes_seize(void)
{
    pthread_rwlock_wrlock(&lifetimes);
}

/* The driver's own free waits for every stream but the capturing ones; no other call does that. */
static CUresult wait_beside_capture(void)
{
    CUdeviceptr token;
    CUstreamCaptureMode mode = gp_driver_relax();
    CUresult result = gp_driver()->cuMemAlloc_v2(&token, 1);
    if (result == CUDA_SUCCESS)
        result = gp_driver()->cuMemFree_v2(token);
    gp_driver_restore_mode(mode);
    return result;
}

static CUresult wait_for_one(CUcontext context, struct gp_gpu *gpu)
{
    bool pushed;
    CUresult result = gp_driver_enter(context, &pushed);
    if (result != CUDA_SUCCESS)
        return result;

    if (gp_capture_exclude(gpu)) {
        result = gp_driver()->cuCtxSynchronize();
        gp_capture_admit(gpu);
    } else {
        result = wait_beside_capture();
    }
    gp_driver_leave(pushed);
    return result;
}

static CUresult wait_for_peers(CUcontext context)
{
    struct gp_peer peers[GP_PEERS_MAX];
    CUresult result = CUDA_SUCCESS;

    gp_lifetimes_pin();
    /* A peer that has failed runs nothing more, and its error is not this context's. */
    for (size_t i = gp_peers_of(context, peers); result == CUDA_SUCCESS && i-- > 0;)
        if (wait_for_one(peers[i].context, &gp_gpus[peers[i].device]) == CUDA_ERROR_OUT_OF_MEMORY)
            result = CUDA_ERROR_OUT_OF_MEMORY;
    gp_lifetimes_unpin();
    return result;
}

CUresult gp_wait_for(CUcontext context, struct gp_gpu *gpu)
{
    uint64_t start = gp_stopwatch_start();
    CUresult result = wait_for_one(context, gpu);
    if (result == CUDA_SUCCESS && gp_peers_any())
        result = wait_for_peers(context);
    gp_stopwatch_stop(start, &gp_wait_ns);
    return result;
}
