/* cuMemAlloc, where every cudaMalloc enters the driver. */
#include "alloc/context_pool.h"
#include "alloc/reclaim.h"
#include "startup.h"
#include "status/oom.h"
#include "sync/capture.h"
#include "sync/wait.h"

static CUresult fill(CUcontext handle, CUdeviceptr addr, size_t size)
{
    CUstream stream;
    bool pushed;
    CUresult result = gp_driver_enter(handle, &pushed);
    struct gp_context *context = result == CUDA_SUCCESS ? gp_context_of(handle) : NULL;

    if (context) {
        result = gp_backend_stream(&context->backend, &stream);
        gp_context_unlock(context);

        CUstreamCaptureMode mode = gp_driver_relax();
        if (result == CUDA_SUCCESS)
            result = gp_driver()->cuMemsetD8Async(addr, gp_shim_flags.fill_value, size, stream);
        if (result == CUDA_SUCCESS)
            result = gp_driver()->cuStreamSynchronize(stream);
        gp_driver_restore_mode(mode);
    }
    gp_driver_leave(pushed);
    return result;
}

/* What the debugging flags ask for, after an allocation. */
static CUresult finish_block(CUcontext handle, struct gp_gpu *gpu, CUdeviceptr addr, size_t size)
{
    CUresult result = gp_shim_flags.fill_value >= 0 ? fill(handle, addr, size) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS && gp_shim_flags.sync_after_alloc)
        result = gp_wait_for(handle, gpu);
    if (result != CUDA_SUCCESS)
        cuMemFree_v2(addr);
    return result;
}

static void reconsider_idle(CUcontext handle)
{
    struct gp_context *context = gp_shim_look_again() ? gp_context_of(handle) : NULL;
    if (!context)
        return;
    if (context->pool.policy.max_idle > 0)
        gp_pool_set_max_idle(&context->pool, 0);
    gp_context_unlock(context);
}

/* Unlocks the context. */
static CUresult allocate(struct gp_context *context, size_t size, CUdeviceptr *out)
{
    const struct gp_usage *usage = &context->gpu->ledger.usage;
    uint64_t chunks = usage->chunks_obtained;
    CUcontext handle = context->handle;
    struct gp_call call = {.api = GP_API_MEM_ALLOC, .lane = context->barrier_lane};
    struct gp_block *block = NULL;

    if (GP_UNLIKELY(gp_held_any(&context->held) ||
                    gp_stitch_has_excess_views(&context->pool.stitched)))
        gp_context_poll(context);
    enum gp_status status = gp_inject_in(&context->pool, size, call)
                                ? GP_INJECTED
                                : gp_pool_alloc(&context->pool, size, call, &block);
    if (GP_UNLIKELY(gp_is_refusal(status)))
        status = gp_reclaim_and_retry(context, size, call, status, &block);
    if (GP_UNLIKELY(gp_is_refusal(status) || status == GP_INJECTED))
        return gp_refuse(context->gpu, size, call, status);

    CUresult result = gp_backend_result(&context->backend, status);
    if (status == GP_OK && (result = gp_barrier_enforce(&context->barrier)) != CUDA_SUCCESS) {
        gp_held_add(&context->held, block, call);
        status = GP_DEVICE_ERROR;
    }
    CUdeviceptr addr = status == GP_OK ? block->span.addr : 0;
    bool grew = usage->chunks_obtained != chunks;
    gp_context_unlock(context);

    if (GP_UNLIKELY(grew))
        reconsider_idle(handle);
    if (status == GP_OK && (gp_shim_flags.fill_value >= 0 || gp_shim_flags.sync_after_alloc))
        result = finish_block(handle, context->gpu, addr, size);
    if (result == CUDA_SUCCESS)
        *out = addr;
    return result;
}

CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t size)
{
    /* What is bound to fail goes to the driver, which knows which of its errors comes first. */
    if (GP_UNLIKELY(!out || size == 0))
        return gp_driver()->cuMemAlloc_v2(out, size);
    CUresult result = gp_capture_check();
    if (result != CUDA_SUCCESS)
        return result;

    struct gp_context *context = gp_context_current(&result);
    if (context)
        return allocate(context, size, out);
    return result == CUDA_SUCCESS ? gp_driver()->cuMemAlloc_v2(out, size) : result;
}
