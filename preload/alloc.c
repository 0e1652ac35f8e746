/* cuMemAlloc, where every cudaMalloc enters the driver. */
#include "base/clock.h"
#include "capture.h"
#include "context.h"
#include "shim.h"
#include "wait.h"

static const struct gp_call call = {.api = GP_API_MEM_ALLOC};

/* Waits, without the lock, for the device's held blocks, and releases them. False if none were. */
static bool reclaim_held(struct gp_gpu *gpu)
{
    bool reclaimed = false;

    for (struct gp_context *context = gp_contexts(); context; context = context->next) {
        if (context->gpu != gpu || !gp_held_any(&context->held))
            continue;
        CUcontext handle = context->handle;
        uint32_t pool = context->pool.id;
        uint64_t tickets = context->held.tickets;

        gp_gpu_unlock(gpu);
        CUresult waited = gp_wait_for(handle, gpu);
        gp_gpu_lock(gpu);
        if (waited == CUDA_SUCCESS && context->pool.id == pool)
            gp_held_release_through(&context->held, tickets);
        else if (context->handle)
            gp_held_poll(&context->held);
        reclaimed = true;
    }
    return reclaimed;
}

/* The lock is let go in here, so the context may die; the request then stays refused. */
static enum gp_status insist(struct gp_context *context, uint64_t size, enum gp_status status,
                             struct gp_block **block)
{
    int64_t patience_ms = gp_shim_flags.retry_ms;
    uint64_t deadline = gp_now_ns() + patience_ms * GP_NS_PER_MS;
    uint32_t pool = context->pool.id;

    for (bool first = true; gp_is_refusal(status); first = false) {
        bool freed = ((first || patience_ms > 0) && reclaim_held(context->gpu)) ||
                     (patience_ms > 0 && gp_gpu_await_free(context->gpu, deadline));
        if (!freed || !context->handle || context->pool.id != pool)
            break;
        status = gp_pool_alloc(&context->pool, size, call, block);
        if (patience_ms > 0 && gp_now_ns() >= deadline)
            break;
    }
    return status;
}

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

/* A job may load its framework after its first allocation. Growth is when we look again. */
static void reconsider_idle(CUcontext handle)
{
    struct gp_context *context = gp_shim_should_keep_nothing_idle() ? gp_context_of(handle) : NULL;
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
    struct gp_block *block;

    if (GP_UNLIKELY(gp_held_any(&context->held)))
        gp_held_poll(&context->held);
    enum gp_status status = gp_pool_alloc(&context->pool, size, call, &block);
    if (GP_UNLIKELY(status != GP_OK))
        status = insist(context, size, status, &block);

    CUresult result = gp_backend_result(&context->backend, status);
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
    CUresult result = gp_capture_verdict();
    if (result != CUDA_SUCCESS)
        return result;

    struct gp_context *context = gp_context_current(&result);
    if (context)
        return allocate(context, size, out);
    return result == CUDA_SUCCESS ? gp_driver()->cuMemAlloc_v2(out, size) : result;
}
