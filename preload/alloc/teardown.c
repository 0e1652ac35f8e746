#include "alloc/teardown.h"

#include "alloc/context_pool.h"
#include "alloc/direct.h"
#include "alloc/ordered_frees.h"
#include "alloc/stream_pool.h"
#include "base/cancel.h"
#include "base/thread.h"
#include "device/peers.h"
#include "driver/context.h"
#include "ipc/imports.h"
#include "process/state.h"
#include "sync/capture.h"

/* A call that drops a reference to a device's primary context. */
struct release {
    CUresult (*by_device)(CUdevice); /* or NULL */
    CUgreenCtx green;                /* to destroy, otherwise */
};

/* The job's retains of each primary context. Any that we miss can only make a release wait. */
static atomic_int retains[GP_MAX_DEVICES];

/* NULL if the call only has to be forwarded. */
static struct gp_gpu *gpu_of(CUdevice device)
{
    bool is_tracked = device >= 0 && device < GP_MAX_DEVICES && gp_shim_state != GP_SHIM_OFF;
    return is_tracked ? &gp_gpus[device] : NULL;
}

/*
 * Pending releases and references wait only for this context's work. The driver would wait for that
 * work too before it destroyed the context, so to hold the lock meanwhile delays nobody further.
 */
static void await_users(struct gp_gpu *gpu, CUcontext context)
{
    gp_pending_releases_finish(&gpu->pending_releases, context);
    while (gp_context_is_referenced(context))
        gp_thread_pause();
}

static void forget(struct gp_gpu *gpu, CUcontext context)
{
    struct gp_stream_pool *stream_pool = gp_stream_pool_on(gpu);

    assert(!gp_context_is_referenced(context));
    gp_capture_forget(context);
    gp_peers_forget(context);
    gp_imports_forget(context);
    gp_ordered_frees_forget(context);
    gp_context_pool_close(gpu, context);
    gp_direct_forget(gpu, context);
    if (stream_pool) /* whose blocks outlive the context */
        gp_stream_events_forget(&stream_pool->base.streams, context);
}

static CUresult destroy_or_detach(CUresult (*call)(CUcontext), CUcontext context, bool is_detach)
{
    struct gp_gpu *gpu = gp_shim_state == GP_SHIM_OFF ? NULL : gpu_of(gp_context_device(context));
    CUcontext current = NULL;
    if (!gpu)
        return call(context);

    GP_CANCEL_GUARD();
    gp_gpu_lock(gpu);
    await_users(gpu, context);
    CUresult result = call(context);
    if (is_detach) /* the context stays current unless it was destroyed */
        gp_driver()->cuCtxGetCurrent(&current);
    if (result == CUDA_SUCCESS && current != context)
        forget(gpu, context);
    gp_gpu_unlock(gpu);
    return result;
}

CUresult gp_teardown_destroy(CUresult (*destroy)(CUcontext), CUcontext context)
{
    return destroy_or_detach(destroy, context, false);
}

CUresult gp_teardown_detach(CUcontext context)
{
    return destroy_or_detach(gp_driver()->cuCtxDetach, context, true);
}

static CUresult reset_locked(struct gp_gpu *gpu, CUresult (*reset)(CUdevice))
{
    CUcontext primary;
    CUresult result = gp_context_primary(gp_gpu_device(gpu), &primary);
    if (gp_is_transient_error(result))
        return result;

    await_users(gpu, primary);
    result = reset(gp_gpu_device(gpu));
    if (result == CUDA_SUCCESS && primary)
        forget(gpu, primary);
    return result;
}

CUresult gp_teardown_reset(CUresult (*reset)(CUdevice), CUdevice device)
{
    struct gp_gpu *gpu = gpu_of(device);
    if (!gpu)
        return reset(device);

    GP_CANCEL_GUARD();
    gp_gpu_lock(gpu);
    CUresult result = reset_locked(gpu, reset);
    gp_gpu_unlock(gpu);
    return result;
}

static CUresult forward(struct release release, CUdevice device)
{
    return release.by_device ? release.by_device(device)
                             : gp_driver()->cuGreenCtxDestroy(release.green);
}

/* Differs between the lives of one handle; 0 before CUDA 12. */
static unsigned long long id_of(CUcontext context)
{
    unsigned long long id = 0;
    gp_driver()->cuCtxGetId(context, &id);
    return id;
}

static CUresult release_locked(struct gp_gpu *gpu, struct release release)
{
    CUdevice device = gp_gpu_device(gpu);
    CUcontext primary;
    unsigned flags;
    int active = 1;

    CUresult result = gp_context_primary(device, &primary);
    if (gp_is_transient_error(result))
        return result;
    unsigned long long id = primary ? id_of(primary) : 0;
    /* To wait in a release that destroys nothing could hang the job. */
    if (retains[device] <= (release.by_device ? 1 : 0))
        await_users(gpu, primary);

    result = forward(release, device);
    if (result == CUDA_SUCCESS && release.by_device && retains[device] > 0)
        retains[device]--;
    if (result != CUDA_SUCCESS || !primary)
        return result;
    gp_driver()->cuDevicePrimaryCtxGetState(device, &flags, &active);
    /* Another thread's retain may have created the context anew already. */
    if (!active || id_of(primary) != id) {
        await_users(gpu, primary); /* there are none, unless our count was too high */
        forget(gpu, primary);
    }
    return result;
}

static CUresult release_primary(struct release release, CUdevice device)
{
    struct gp_gpu *gpu = gpu_of(device);
    if (!gpu)
        return forward(release, device);

    GP_CANCEL_GUARD();
    gp_gpu_lock(gpu);
    CUresult result = release_locked(gpu, release);
    gp_gpu_unlock(gpu);
    return result;
}

CUresult gp_teardown_retain(CUcontext *context, CUdevice device)
{
    CUresult result = gp_driver()->cuDevicePrimaryCtxRetain(context, device);
    if (result == CUDA_SUCCESS && gpu_of(device))
        retains[device]++;
    return result;
}

CUresult gp_teardown_release(CUresult (*release)(CUdevice), CUdevice device)
{
    return release_primary((struct release){.by_device = release}, device);
}

CUresult gp_teardown_destroy_green(CUgreenCtx green)
{
    CUcontext context = NULL;

    gp_driver()->cuCtxFromGreenCtx(&context, green);
    return release_primary((struct release){.green = green}, gp_context_device(context));
}
