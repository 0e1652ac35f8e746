#include "alloc/spill.h"

#include "process/callers.h"
#include "process/cupy.h"
#include "process/pytorch_pools.h"
#include "sync/capture.h"
#include "tracing/stack.h"

/* The request that this thread's cache has been refused so that it flushes; 0 once it is served. */
static _Thread_local uint64_t refused_size;

static bool pytorch_has_idle_memory(struct gp_gpu *gpu)
{
    gp_gpu_lock(gpu);
    uint64_t cached = gp_excess(gpu->ledger.tensors.segments, gpu->ledger.tensors.now);
    gp_gpu_unlock(gpu);
    return cached >= gp_shim_flags->page;
}

/* Paddle flushes before it asks, under --compact. */
static bool caller_would_flush(struct gp_gpu *gpu)
{
    switch (gp_caller()) {
    case GP_CALLER_CUPY:
        return gp_cupy_would_retry();
    case GP_CALLER_PYTORCH:
    case GP_CALLER_PYTORCH_ALLOCATE:
        return gp_captures == 0 && gp_pytorch_pools() == GP_PRIVATE_POOLS_IDLE &&
               pytorch_has_idle_memory(gpu);
    default:
        return false;
    }
}

static bool has_declined_stacks(void)
{
    return gp_shim_flags->stacks == GP_STACKS_OFF &&
           gp_flags_origin(gp_shim_flags, "trace_stacks") != GP_FROM_DEFAULT;
}

__attribute__((cold)) bool gp_spill_begin(struct gp_gpu *gpu, uint64_t size)
{
    if (size != refused_size && caller_would_flush(gpu)) {
        refused_size = size;
        return false;
    }
    /* Beside a spill a stack costs nothing, so its call site is known with no other option. */
    if (!gp_stacks_wanted && !has_declined_stacks())
        gp_stack_noted = gp_stack_capture(gp_stacks_are_traced);
    return true;
}

bool gp_spill_follows_flush(void)
{
    return refused_size > 0;
}

__attribute__((noinline)) void gp_spill_end(bool is_served)
{
    if (!gp_stacks_wanted)
        gp_stack_noted = NULL;
    if (is_served)
        refused_size = 0;
}
