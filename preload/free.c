/*
 * cuMemFree and cuMemFreeAsync. Only an address in none of our chunks goes to the driver: a stale
 * pointer that happens to be a chunk's base would take the whole chunk with it.
 */
#include "capture.h"
#include "context.h"
#include "ipc.h"
#include "wait.h"

/* Unlocks the context. */
static CUresult refuse(struct gp_context *context, CUdeviceptr addr, struct gp_call call)
{
    GP_REPORT(&context->pool, .op = GP_OP_FREE_REFUSED, .addr = addr, .api = call.api,
              .stream = call.stream);
    gp_context_unlock(context);
    return CUDA_ERROR_INVALID_VALUE;
}

/* What a free remembers of its block while it waits without the lock. */
struct claim {
    struct gp_context *context;
    CUcontext handle;
    uint64_t addr, serial, tickets;
};

/* Unlocks the context. */
static struct claim stake(struct gp_context *context, const struct gp_block *block)
{
    struct claim claim = {context, context->handle, block->span.addr, block->serial,
                          context->held.tickets};
    gp_context_unlock(context);
    return claim;
}

/* Locks the context. NULL if the block was freed, or its context destroyed, in the meantime. */
static struct gp_block *redeem(struct claim claim)
{
    gp_gpu_lock(claim.context->gpu);
    struct gp_block *block = gp_arena_block_at(&claim.context->pool.arena, claim.addr);
    if (!block || block->state != GP_BLOCK_LIVE || block->serial != claim.serial)
        return NULL;
    gp_export_revoke(block);
    return block;
}

/* Unlocks the context. */
static CUresult free_after_wait(struct gp_context *context, struct gp_block *block,
                                struct gp_call call)
{
    struct claim claim = stake(context, block);
    CUresult result = gp_wait_for(claim.handle, context->gpu);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY)
        return result;

    block = redeem(claim);
    if (!block) {
        result = CUDA_ERROR_INVALID_VALUE;
    } else if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        result = gp_held_add(&context->held, block, call);
    } else {
        gp_pool_free(&context->pool, block, call);
        gp_held_release_through(&context->held, claim.tickets);
    }
    gp_gpu_note_free(context->gpu);
    gp_context_unlock(context);
    return result;
}

CUresult cuMemFree_v2(CUdeviceptr addr)
{
    const struct gp_call call = {.api = GP_API_MEM_FREE};
    CUresult verdict = gp_capture_verdict();
    if (verdict != CUDA_SUCCESS)
        return verdict;

    struct gp_block *block;
    struct gp_context *context = gp_context_owning(addr, &block);
    if (!context)
        return gp_driver()->cuMemFree_v2(addr);
    return block ? free_after_wait(context, block, call) : refuse(context, addr, call);
}

/* Unlocks the context. */
static CUresult free_behind(struct gp_context *context, struct gp_block *block, struct gp_call call,
                            CUstream stream)
{
    bool pushed;
    CUresult result = gp_driver_enter(context->handle, &pushed);
    if (result == CUDA_SUCCESS)
        result = gp_held_add_behind(&context->held, block, call, stream);
    gp_driver_leave(pushed);
    if (result == CUDA_SUCCESS) {
        gp_export_revoke(block);
        gp_gpu_note_free(context->gpu);
    }
    gp_context_unlock(context);
    return result;
}

/* An event cannot be recorded on another context's stream, so there the host waits. */
static CUresult free_behind_foreign(struct gp_context *context, struct gp_block *block,
                                    struct gp_call call, CUstream stream)
{
    struct claim claim = stake(context, block);
    CUresult result = gp_driver()->cuStreamSynchronize(stream);
    if (result != CUDA_SUCCESS)
        return result;

    block = redeem(claim);
    if (block)
        gp_pool_free(&context->pool, block, call);
    gp_gpu_note_free(context->gpu);
    gp_context_unlock(context);
    return block ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* As the driver does, refuses to make the free of a cudaMalloc block part of a graph. */
static CUresult check_stream(CUstream stream, CUcontext *owner)
{
    CUstreamCaptureStatus status;
    CUresult result = gp_driver()->cuStreamIsCapturing(stream, &status);
    if (result != CUDA_SUCCESS)
        return result;
    if (status != CU_STREAM_CAPTURE_STATUS_NONE)
        return CUDA_ERROR_INVALID_VALUE;
    result = gp_capture_verdict();
    return result == CUDA_SUCCESS ? gp_driver()->cuStreamGetCtx(stream, owner) : result;
}

/* Unlocks the context. */
static CUresult free_async(struct gp_context *context, struct gp_block *block, CUdeviceptr addr,
                           CUstream stream)
{
    const struct gp_call call = {GP_API_MEM_FREE_ASYNC, (uintptr_t)stream};
    CUcontext owner;

    CUresult result = check_stream(stream, &owner);
    if (result != CUDA_SUCCESS) {
        gp_context_unlock(context);
        return result;
    }
    if (!block)
        return refuse(context, addr, call);
    return owner == context->handle ? free_behind(context, block, call, stream)
                                    : free_behind_foreign(context, block, call, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr addr, CUstream stream)
{
    struct gp_block *block;
    struct gp_context *context = gp_context_owning(addr, &block);
    return context ? free_async(context, block, addr, stream)
                   : gp_driver()->cuMemFreeAsync(addr, stream);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr addr, CUstream stream)
{
    struct gp_block *block;
    struct gp_context *context = gp_context_owning(addr, &block);
    return context ? free_async(context, block, addr, gp_per_thread(stream))
                   : gp_driver()->cuMemFreeAsync_ptsz(addr, stream);
}
