/*
 * cuMemFree and cuMemFreeAsync. Only an address in none of our chunks goes to the driver: a stale
 * pointer that happens to be a chunk's base would take the whole chunk with it.
 */
#include "alloc/context_pool.h"
#include "alloc/direct.h"
#include "alloc/stream_pool.h"
#include "ipc/ticket.h"
#include "sync/capture.h"
#include "sync/wait.h"

/* Unlocks the context. */
static CUresult refuse(struct gp_context *context, CUdeviceptr addr, struct gp_call call)
{
    GP_REPORT(&context->pool, .op = GP_OP_FREE_REFUSED, .addr = addr, .api = call.api,
              .stream = call.stream);
    gp_context_unlock(context);
    return CUDA_ERROR_INVALID_VALUE;
}

/* Unlocks the context. */
static CUresult freed(struct gp_context *context, CUresult result)
{
    gp_gpu_note_free(context->gpu);
    gp_context_unlock(context);
    return result;
}

/* Unlocks the context. */
static CUresult free_after_wait(struct gp_context *context, struct gp_block *block,
                                struct gp_call call)
{
    uint64_t addr = block->span.addr, serial = block->serial, tickets = context->held.tickets;
    CUcontext handle = context->handle;

    gp_context_unlock(context);
    CUresult result = gp_wait_for(handle, context->gpu);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY)
        return result;
    gp_gpu_lock(context->gpu);

    /* Another thread may have freed it, or destroyed the context, in the meantime. */
    block = gp_arena_block_at(&context->pool.arena, addr);
    if (!block || block->state != GP_BLOCK_LIVE || block->serial != serial)
        return freed(context, CUDA_ERROR_INVALID_VALUE);
    gp_export_revoke(block);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return freed(context, gp_held_add(&context->held, block, call));

    gp_held_poll(&context->held, tickets);
    gp_pool_free(&context->pool, block, call);
    return freed(context, CUDA_SUCCESS);
}

/* free_mode=ordered. Unlocks the context. */
static CUresult free_behind_barrier(struct gp_context *context, struct gp_block *block,
                                    struct gp_call call)
{
    struct gp_pool *pool = &context->pool;

    bool capturing = gp_captures > 0; /* one that begins now waits for our lock */
    if (!capturing && !gp_barrier_raise(&context->barrier))
        return free_after_wait(context, block, call);
    gp_export_revoke(block);
    if (capturing)
        return freed(context, gp_held_add(&context->held, block, call));

    call.lane = context->barrier_lane;
    gp_held_release_all(&context->held, call.lane);
    gp_pool_free(pool, block, call);
    if (call.lane != GP_CLEAN) {
        gp_lanes_note_free(&context->lanes, call.lane, 0);
        if (pool->policy.max_idle != GP_UNLIMITED || pool->policy.free_idle_chunk)
            gp_context_poll(context);
    }
    return freed(context, CUDA_SUCCESS);
}

CUresult cuMemFree_v2(CUdeviceptr addr)
{
    const struct gp_call call = {.api = GP_API_MEM_FREE};
    CUresult verdict = gp_capture_check();
    if (verdict != CUDA_SUCCESS)
        return verdict;

    struct gp_block *block;
    struct gp_context *context = gp_context_owning(addr, &block);
    if (!context) {
        struct gp_parting parting = gp_parting_of(addr, false);
        return gp_parting_end(parting, call, gp_driver()->cuMemFree_v2(addr));
    }
    if (!block)
        return refuse(context, addr, call);
    if (context->stream_ordered) {
        gp_async_free_now(context, block);
        return CUDA_SUCCESS;
    }
    return gp_barrier_applies(&context->barrier) ? free_behind_barrier(context, block, call)
                                                 : free_after_wait(context, block, call);
}

/* A plain block, in stream order. */
static CUresult hold_behind(struct gp_context *context, struct gp_block *block, struct gp_call call,
                            CUstream stream)
{
    CUcontext owner;
    bool pushed = false;

    CUresult result = gp_driver()->cuStreamGetCtx(stream, &owner);
    if (result == CUDA_SUCCESS && owner != context->handle)
        result = gp_held_add_elsewhere(&context->held, block, call, stream);
    else if (result == CUDA_SUCCESS && (result = gp_driver_enter(owner, &pushed)) == CUDA_SUCCESS)
        result = gp_held_add_behind(&context->held, block, call, stream);
    gp_driver_leave(pushed);
    if (result == CUDA_SUCCESS)
        gp_export_revoke(block);
    return result;
}

/* Unlocks the context. */
static CUresult free_async(struct gp_context *context, struct gp_block *block, CUdeviceptr addr,
                           struct gp_call call)
{
    CUstream stream = (CUstream)call.stream;

    /* As the driver does, refuse to make a graph free what no graph allocated. */
    CUresult result = gp_capture_holds(stream) ? CUDA_ERROR_INVALID_VALUE : gp_capture_check();
    if (result != CUDA_SUCCESS)
        return freed(context, result);
    if (!block)
        return refuse(context, addr, call);
    return context->stream_ordered ? gp_async_free(context, block, stream)
                                   : freed(context, hold_behind(context, block, call, stream));
}

/* `forward` is the driver's form of the job's call, which took `given` to mean `stream`. */
static CUresult free_on(CUdeviceptr addr, CUstream stream, __typeof__(cuMemFreeAsync) *forward,
                        CUstream given)
{
    const struct gp_call call = {.api = GP_API_MEM_FREE_ASYNC, .stream = (uintptr_t)stream};
    struct gp_block *block;
    struct gp_context *context = gp_context_owning(addr, &block);
    if (context)
        return free_async(context, block, addr, call);

    struct gp_parting parting = gp_parting_of(addr, false);
    return gp_parting_end(parting, call, forward(addr, given));
}

CUresult cuMemFreeAsync(CUdeviceptr addr, CUstream stream)
{
    return free_on(addr, stream, gp_driver()->cuMemFreeAsync, stream);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr addr, CUstream stream)
{
    return free_on(addr, gp_per_thread(stream), gp_driver()->cuMemFreeAsync_ptsz, stream);
}
