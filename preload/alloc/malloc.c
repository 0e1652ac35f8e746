#include "alloc/malloc.h"

#include "alloc/context_pool.h"
#include "alloc/evict.h"
#include "alloc/free.h"
#include "alloc/give_back.h"
#include "alloc/ordered_frees.h"
#include "alloc/reclaim.h"
#include "alloc/segments.h"
#include "alloc/spill.h"
#include "base/cancel.h"
#include "driver/context.h"
#include "process/framework.h"
#include "process/pytorch_settings.h"
#include "sync/wait.h"

/* The pool that this thread last allocated from, and so most likely the next one that it needs. */
static _Thread_local struct gp_context_pool *recent;

/* Sets `recent`, and `*owner` to the context that it was opened for. */
static CUresult find_pool(CUcontext current, CUcontext *owner)
{
    CUdevice device;
    CUresult result = gp_driver()->cuCtxGetDevice(&device);
    if (result != CUDA_SUCCESS)
        return result;
    if (device >= GP_MAX_DEVICES) {
        GP_SAY_ONCE("device %d is beyond the %d that can be pooled; hide others with "
                    "CUDA_VISIBLE_DEVICES, or set GROWPOOL_DISABLE=1",
                    device, GP_MAX_DEVICES);
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    *owner = gp_context_owner(current, device);
    if ((result = gp_gpu_open(&gp_gpus[device])) != CUDA_SUCCESS ||
        (result = gp_ordered_frees_note_context(*owner)) != CUDA_SUCCESS)
        return result;
    gp_idle_timer_start();
    gp_give_back_start(&gp_gpus[device]);
    return gp_context_pool_open(&gp_gpus[device], *owner, &recent);
}

/* Whether the request would grow the pool, although other lanes' frees may have completed. */
static bool may_find_completed_frees(struct gp_pool *core, const struct gp_request *request)
{
    return gp_shim_flags->compact &&
           (core->stitched.shared || request->call.lane != core->stitched.first_lane) &&
           gp_request_shortfall(request) > 0;
}

static enum gp_status place(struct gp_cuda_pool *pool, const struct gp_request *request,
                            struct gp_block **block)
{
    if (GP_UNLIKELY(gp_deferred_any(&pool->deferred) ||
                    gp_stitch_has_excess_views(&pool->core.stitched)) ||
        may_find_completed_frees(&pool->core, request))
        gp_cuda_pool_poll(pool);
    if (!gp_request_is_injected(request))
        return gp_request_place(request, block);
    gp_pool_fail(&pool->core, request->size, request->call, GP_INJECTED);
    return GP_INJECTED;
}

/* With the GPU's lock held. `stream` is NULL unless the block is a segment for that stream. */
static CUresult attempt(struct gp_context_pool *pool, struct gp_request *request,
                        const CUstream *stream, CUdeviceptr *addr)
{
    struct gp_block *block;

    request->gpu = pool->base.gpu;
    request->pool = &pool->base;
    request->call.lane = stream ? gp_segment_lane(pool, *stream) : pool->fence_lane;
    request->call.stream = stream ? (uintptr_t)*stream : 0;
    if (gp_request_plan_eviction(request))
        return CUDA_ERROR_NOT_READY;
    enum gp_status status = place(&pool->base, request, &block);
    if (GP_UNLIKELY(status != GP_OK)) {
        CUresult error = gp_backend_result(&pool->base.backend, status);
        if (!gp_reclaim_plan(request, status))
            gp_request_fail(request, status);
        return error;
    }

    if (request->call.lane != pool->fence_lane)
        gp_stream_events_note_alloc(&pool->base.streams, request->call.lane, block->span.size);
    CUresult result = gp_fence_wait(&pool->fence);
    if (result == CUDA_SUCCESS)
        *addr = block->span.addr;
    else
        gp_deferred_add(&pool->base.deferred, block, request->call);
    return result;
}

/* The job has loaded a caching framework since start-up. */
static void keep_nothing_idle(struct gp_gpu *gpu, CUcontext context)
{
    gp_gpu_lock(gpu);
    struct gp_context_pool *pool = gp_context_pool_find(gpu, context);
    if (pool && pool->base.core.policy.max_idle > 0)
        gp_pool_set_max_idle(&pool->base.core, 0);
    gp_gpu_unlock(gpu);
}

/* With its context current. */
static CUresult fill(const struct gp_request *request, CUdeviceptr addr)
{
    CUstream stream;

    gp_gpu_lock(request->gpu);
    struct gp_context_pool *pool = gp_context_pool_find(request->gpu, request->context);
    CUresult result =
        pool ? gp_backend_stream(&pool->base.backend, &stream) : CUDA_ERROR_CONTEXT_IS_DESTROYED;
    gp_gpu_unlock(request->gpu);
    if (result != CUDA_SUCCESS)
        return result;

    CUstreamCaptureMode mode = gp_driver_relax();
    result = gp_driver()->cuMemsetD8Async(addr, gp_shim_flags->fill_value, request->size, stream);
    if (result == CUDA_SUCCESS)
        result = gp_driver()->cuStreamSynchronize(stream);
    gp_driver_restore_mode(mode);
    return result;
}

/* alloc_fill_value and sync_after_alloc. If they fail, the block is freed. */
static CUresult apply_debugging_flags(const struct gp_request *request, CUdeviceptr addr)
{
    GP_CANCEL_GUARD();
    bool pushed;
    CUresult result = gp_context_enter(request->context, &pushed);

    if (result == CUDA_SUCCESS && gp_shim_flags->fill_value >= 0)
        result = fill(request, addr);
    gp_context_leave(pushed);
    if (result == CUDA_SUCCESS && gp_shim_flags->sync_after_alloc)
        result = gp_wait_for_context(request->context, request->gpu);
    if (result == CUDA_SUCCESS && gp_shim_flags->sync_after_alloc)
        result = gp_wait_for_peers(request->context);
    if (result != CUDA_SUCCESS)
        gp_free(addr, GP_CALLER_OTHER);
    return result;
}

CUresult gp_malloc(CUcontext current, size_t size, CUdeviceptr *out)
{
    struct gp_request request = {.size = size, .call.api = GP_API_MEM_ALLOC};
    CUresult result = CUDA_SUCCESS;
    CUdeviceptr addr = 0;
    bool is_open, has_grown = false;
    /* A fill runs on a stream of our own, which would not wait for the segment's. */
    bool is_segment = GP_UNLIKELY(gp_shim_flags->compact) && gp_shim_flags->fill_value < 0 &&
                      gp_caller() == GP_CALLER_PYTORCH_ALLOCATE;

    do {
        request.context = current;
        if (GP_UNLIKELY(!recent || recent->context != current) &&
            (result = find_pool(current, &request.context)) != CUDA_SUCCESS)
            return result;

        struct gp_gpu *gpu = recent->base.gpu;
        CUstream stream;
        bool has_stream = is_segment && gp_pytorch_current_stream(gp_gpu_device(gpu), &stream);

        gp_gpu_lock(gpu);
        uint64_t chunks = gpu->ledger.usage.chunks_obtained;
        /* Another thread may have destroyed the context while we waited for the lock. */
        if ((is_open = recent->context == request.context))
            result = attempt(recent, &request, has_stream ? &stream : NULL, &addr);
        has_grown |= gpu->ledger.usage.chunks_obtained != chunks;
        gp_gpu_unlock(gpu);
    } while (!is_open || gp_request_continues(&request));

    if (GP_UNLIKELY(gp_shim_flags->spill))
        gp_spill_end(result == CUDA_SUCCESS);
    if (GP_UNLIKELY(has_grown) && gp_frameworks_rescan())
        keep_nothing_idle(request.gpu, request.context);
    if (result == CUDA_SUCCESS &&
        GP_UNLIKELY(gp_shim_flags->fill_value >= 0 || gp_shim_flags->sync_after_alloc))
        result = apply_debugging_flags(&request, addr);
    if (result == CUDA_SUCCESS)
        *out = addr;
    return result;
}
