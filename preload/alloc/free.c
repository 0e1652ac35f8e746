#include "alloc/free.h"

#include "alloc/context_pool.h"
#include "alloc/direct.h"
#include "alloc/evict.h"
#include "alloc/segments.h"
#include "alloc/stream_ordered.h"
#include "base/cancel.h"
#include "ipc/exports.h"
#include "sync/capture.h"
#include "sync/wait.h"

struct free_request {
    CUdeviceptr addr;
    struct gp_call call;
    enum gp_caller caller;
    CUresult result;

    /* If the free has to wait for the GPU: the pool, and its state before the wait. */
    struct gp_context_pool *waits_in;
    CUcontext context;
    struct gp_context_ref ref; /* taken unless the context is current */
    uint64_t serial;
    struct gp_deferred_mark deferred;
};

/* A double free, or a pointer into a block. */
static CUresult refuse(struct gp_cuda_pool *pool, const struct free_request *request)
{
    GP_REPORT(&pool->core, .op = GP_OP_FREE_REFUSED, .addr = request->addr,
              .api = request->call.api, .stream = request->call.stream);
    return CUDA_ERROR_INVALID_VALUE;
}

static CUresult defer(struct gp_cuda_pool *pool, struct gp_block *block, struct gp_call call)
{
    CUresult result = gp_deferred_add(&pool->deferred, block, call);
    if (result == CUDA_SUCCESS)
        gp_exports_revoke(block);
    return result;
}

static void free_behind_fence(struct gp_context_pool *pool, struct gp_block *block,
                              struct gp_call call)
{
    struct gp_cuda_pool *base = &pool->base;

    call.lane = pool->fence_lane;
    gp_exports_revoke(block);
    gp_deferred_release_all(&base->deferred, call.lane);
    gp_pool_free(&base->core, block, call);
    if (call.lane == GP_CLEAN)
        return;
    gp_stream_events_note_free(&base->streams, call.lane, 0);
    if (base->core.policy.max_idle != GP_UNLIMITED || base->core.policy.free_idle_chunk)
        gp_cuda_pool_poll(base);
}

static void prepare_wait(struct gp_context_pool *pool, const struct gp_block *block,
                         struct free_request *request)
{
    CUcontext current = NULL;

    request->waits_in = pool;
    request->context = pool->context;
    request->serial = block->serial;
    request->deferred = gp_deferred_mark(&pool->base.deferred);
    gp_driver()->cuCtxGetCurrent(&current);
    if (current != request->context)
        gp_context_ref(&request->ref, request->context);
}

static bool may_use_fence(const struct gp_context_pool *pool, enum gp_caller caller)
{
    return (!gp_shim_flags->orders_only_paddle || caller == GP_CALLER_PADDLE) &&
           gp_fence_is_usable(&pool->fence);
}

static void free_in_context(struct gp_context_pool *pool, struct gp_block *block,
                            struct free_request *request)
{
    if (gp_caller_is_collecting(request->caller) && gp_segment_free(pool, block, request->call))
        return;

    bool is_ordered = may_use_fence(pool, request->caller);
    /* A capture that is counted after this check waits for our lock before it begins. */
    if (is_ordered && gp_captures > 0) {
        request->result = defer(&pool->base, block, request->call);
    } else if (is_ordered && gp_fence_record(&pool->fence)) {
        free_behind_fence(pool, block, request->call);
    } else {
        prepare_wait(pool, block, request);
    }
}

static void start_free(struct gp_cuda_pool *pool, struct gp_block *block, void *argument)
{
    struct free_request *request = argument;

    if (!block)
        request->result = refuse(pool, request);
    else if (gp_as_context_pool(pool))
        free_in_context(gp_as_context_pool(pool), block, request);
    else
        gp_stream_ordered_free_now(gp_as_stream_pool(pool), block);
    if (block && !request->waits_in)
        gp_gpu_note_free(pool->gpu);
}

/* With the GPU's lock held again. */
static CUresult finish_free(const struct free_request *request, bool has_waited)
{
    struct gp_cuda_pool *pool = &request->waits_in->base;
    struct gp_block *block = gp_arena_block_at(&pool->core.arena, request->addr);

    /* Another thread may have freed the block, or destroyed its context, during the wait. */
    if (!block || block->state != GP_BLOCK_LIVE || block->serial != request->serial)
        return CUDA_ERROR_INVALID_VALUE;
    gp_gpu_note_free(pool->gpu);
    if (!has_waited)
        return defer(pool, block, request->call);

    gp_exports_revoke(block);
    if (GP_UNLIKELY(gp_deferred_any(&pool->deferred)))
        gp_deferred_poll_after_wait(&pool->deferred, request->deferred);
    gp_pool_free(&pool->core, block, request->call);
    if (GP_UNLIKELY(pool->is_eviction_due))
        gp_evict_due(pool);
    /* The job is emptying PyTorch's cache, of which the pool's idle pages are a part. */
    if (GP_UNLIKELY(request->caller == GP_CALLER_PYTORCH)) {
        gp_cuda_pool_poll(pool);
        gp_pool_trim_to(&pool->core, 0);
    }
    return CUDA_SUCCESS;
}

static CUresult wait_and_free(struct free_request *request)
{
    GP_CANCEL_GUARD();
    struct gp_gpu *gpu = request->waits_in->base.gpu;
    CUresult result;

    if (GP_UNLIKELY(request->ref.context)) {
        result = gp_wait_for_context(request->context, gpu);
        gp_context_unref(&request->ref);
    } else {
        result = gp_wait_for_current_context(gpu);
    }
    if (result == CUDA_SUCCESS)
        result = gp_wait_for_peers(request->context);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY)
        return result;

    gp_gpu_lock(gpu);
    result = finish_free(request, result == CUDA_SUCCESS);
    gp_gpu_unlock(gpu);
    return result;
}

CUresult gp_free(CUdeviceptr addr, enum gp_caller caller)
{
    struct free_request request = {addr, .call.api = GP_API_MEM_FREE, .caller = caller};

    if (gp_pools_visit_owner(addr, start_free, &request))
        return request.waits_in ? wait_and_free(&request) : request.result;

    struct gp_direct_key key = gp_direct_begin_free(addr, false);
    return gp_direct_end_free(key, request.call, gp_driver()->cuMemFree_v2(addr));
}

/* A cudaMalloc block, given to cudaFreeAsync. */
static CUresult defer_on_stream(struct gp_context_pool *pool, struct gp_block *block,
                                struct gp_call call)
{
    struct gp_deferred_frees *deferred = &pool->base.deferred;
    struct gp_stream stream;

    CUresult result = gp_stream_identify((CUstream)call.stream, &stream);
    if (result != CUDA_SUCCESS)
        return result;
    result = stream.context == pool->context
                 ? gp_deferred_add_on_stream(deferred, block, call, stream)
                 : gp_deferred_add_cross_context(deferred, block, call, stream.handle);
    if (result == CUDA_SUCCESS)
        gp_exports_revoke(block);
    return result;
}

static void free_in_stream_order(struct gp_cuda_pool *pool, struct gp_block *block, void *argument)
{
    struct free_request *request = argument;
    CUstream stream = (CUstream)request->call.stream;
    bool is_capturing;

    /* As the driver does, refuse to make a graph free what no graph allocated. */
    gp_capture_query(stream, &is_capturing);
    request->result = is_capturing ? CUDA_ERROR_INVALID_VALUE : gp_capture_check();
    if (request->result != CUDA_SUCCESS)
        return;

    if (!block)
        request->result = refuse(pool, request);
    else if (gp_as_stream_pool(pool))
        request->result = gp_stream_ordered_free(gp_as_stream_pool(pool), block, stream);
    else
        request->result = defer_on_stream(gp_as_context_pool(pool), block, request->call);
    gp_gpu_note_free(pool->gpu);
}

CUresult gp_free_async(CUdeviceptr addr, CUstream stream, __typeof__(cuMemFreeAsync) *forward,
                       CUstream given)
{
    struct free_request request = {
        .addr = addr,
        .call = {.api = GP_API_MEM_FREE_ASYNC, .stream = (uintptr_t)stream},
    };
    if (gp_pools_visit_owner(addr, free_in_stream_order, &request))
        return request.result;

    struct gp_direct_key key = gp_direct_begin_free(addr, false);
    return gp_direct_end_free(key, request.call, forward(addr, given));
}
