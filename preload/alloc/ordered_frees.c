#include "alloc/ordered_frees.h"

#include "alloc/context_pool.h"
#include "base/cancel.h"
#include "process/state.h"

static CUcontext _Atomic first_context;
static atomic_bool has_stopped; /* and every fence has been waited for */

static bool is_on(void)
{
    return gp_shim_active() && gp_shim_flags->free_mode == GP_FREE_ORDERED;
}

/* Stops at a transient error. Any other is one context's own, which then runs nothing more. */
static CUresult for_each_pool(CUresult (*action)(struct gp_context_pool *pool))
{
    if (!is_on())
        return CUDA_SUCCESS;

    GP_CANCEL_GUARD();
    GP_EACH_GPU (gpu) {
        for (struct gp_context_pool *pool = gp_context_pools_on(gpu); pool; pool = pool->next) {
            CUresult result = action(pool);
            if (gp_is_transient_error(result))
                return result;
        }
    }
    return CUDA_SUCCESS;
}

static CUresult wait_on_host(struct gp_context_pool *pool)
{
    struct gp_context_ref ref;

    gp_gpu_lock(pool->base.gpu);
    struct gp_cuda_event event = pool->fence.event;
    if (event.handle)
        gp_context_ref(&ref, event.context);
    gp_gpu_unlock(pool->base.gpu);
    if (!event.handle)
        return CUDA_SUCCESS;

    CUresult result = gp_cuda_event_synchronize(&event);
    gp_context_unref(&ref);
    return result;
}

CUresult gp_ordered_frees_drain(void)
{
    return for_each_pool(wait_on_host);
}

CUresult gp_ordered_frees_stop(const char *reason)
{
    /* A free checks this under the GPU's lock, which the drain takes next. */
    gp_fences_disable(reason);
    CUresult result = gp_ordered_frees_drain();
    if (result == CUDA_SUCCESS)
        has_stopped = true;
    return result;
}

CUresult gp_ordered_frees_note_context(CUcontext context)
{
    CUcontext first = NULL;

    /* Of two contexts that come here at once, exactly one is the first. */
    if (!context || !is_on() || has_stopped ||
        atomic_compare_exchange_strong(&first_context, &first, context) || first == context)
        return CUDA_SUCCESS;
    return gp_ordered_frees_stop("the process uses more than one context");
}

void gp_ordered_frees_forget(CUcontext context)
{
    atomic_compare_exchange_strong(&first_context, &context, NULL);
}

static CUresult wait_on_device(struct gp_context_pool *pool)
{
    gp_gpu_lock(pool->base.gpu);
    CUresult result = gp_fence_wait(&pool->fence);
    gp_gpu_unlock(pool->base.gpu);
    return result;
}

/* No free records a fence while a capture is counted, so none will need a wait until it ends. */
CUresult gp_ordered_frees_prepare_capture(void)
{
    return for_each_pool(wait_on_device);
}
