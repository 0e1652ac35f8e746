/*
 * What is done for a request that finds no room. Every kind of allocation runs this loop, so that
 * no thread waits for a stream, or for another thread's free, with the GPU's lock held:
 *
 *     do {
 *         gp_gpu_lock(gpu);
 *         status = ...one attempt...;
 *         if (status != GP_OK && !gp_reclaim_plan(&request, status))
 *             gp_request_fail(&request, status);
 *         gp_gpu_unlock(gpu);
 *     } while (gp_request_continues(&request));
 */
#pragma once

#include "alloc/evict.h"
#include "alloc/pools.h"
#include "pool/caching.h"
#include "process/fault_injection.h"

struct gp_request {
    struct gp_gpu *gpu;
    CUcontext context;         /* that it was made in; may be NULL */
    struct gp_cuda_pool *pool; /* NULL if the driver serves it */
    enum gp_route direct;      /* the route, if the driver serves it */
    uint64_t size;
    struct gp_call call;

    /* These start as 0. */
    enum gp_next_step {
        GP_STEP_NONE,
        GP_STEP_EVICT, /* idle chunks, before the first attempt */
        GP_STEP_RETRY,
        GP_STEP_WAIT_FOR_RELEASES, /* of chunks, to be freed by the driver */
        GP_STEP_WAIT_FOR_STREAMS,  /* to reach the frees that are queued on them */
        GP_STEP_WAIT_FOR_GROUP,    /* to give back its idle memory, or to free some */
        GP_STEP_WAIT_FOR_FREE,     /* by anyone, under gpu_allocator_retry_time */
        GP_STEP_SPILL,             /* one last attempt, which may take host pages */
        GP_STEP_DUMP,              /* and then return the error */
    } next;
    unsigned retries;       /* after a refusal */
    unsigned postponements; /* for pending releases */
    bool has_waited;        /* for the streams */
    bool has_waited_for_group;
    bool cannot_evict;                            /* the GPU is too busy */
    uint64_t deadline_ns;                         /* of gpu_allocator_retry_time */
    uint64_t wake_ns, frees_seen, releases_seen;  /* for the next step */
    uint64_t launches_seen, launches_deadline_ns; /* for waiting again, after other launches */
};

/* With the lock held, before an attempt. True if there is to be an eviction instead. */
static inline bool gp_request_plan_eviction(struct gp_request *request)
{
    if (!GP_UNLIKELY(gp_caching_excess(&request->gpu->ledger, request->size)) ||
        !gp_evict_is_needed(request->gpu, request->pool, request->size))
        return false;
    if (request->cannot_evict) {
        gp_evict_later(request->gpu, request->size);
        return false;
    }
    request->next = GP_STEP_EVICT;
    return true;
}

/* Whether fail_nth or fail_probability refuses it. Only its first attempt counts. */
static inline bool gp_request_is_injected(const struct gp_request *request)
{
    return request->retries + request->postponements == 0 && gp_fault_is_injected();
}

/*
 * A reserve has to be refilled in the step that released its chunks, so with one nothing is
 * postponed. And other threads' releases must not starve a request.
 */
static inline bool gp_request_may_postpone(const struct gp_request *request)
{
    return gp_shim_flags->reserve == 0 && request->postponements < 8;
}

/* With the lock held: the bytes that the request's stitched pool would have to obtain for it. */
static inline uint64_t gp_request_shortfall(const struct gp_request *request)
{
    struct gp_pool *core = &request->pool->core;
    uint64_t size = gp_round_up(gp_min(request->size, GP_SIZE_MAX), core->policy.alignment);
    return gp_stitch_shortfall(core, size, request->call.lane);
}

/* With the lock held: one attempt in the request's pool. */
static inline enum gp_status gp_request_place(const struct gp_request *request,
                                              struct gp_block **block)
{
    struct gp_cuda_pool *pool = request->pool;

    pool->backend.may_postpone = gp_request_may_postpone(request);
    enum gp_status status = gp_pool_alloc(&pool->core, request->size, request->call, block);
    pool->backend.may_postpone = false;
    return status;
}

/* With the lock held. Chooses the cheapest step that may still help; false if there is none. */
bool gp_reclaim_plan(struct gp_request *request, enum gp_status status);
/* With the lock held. If the job gets "out of memory" for `status`, this records it. */
void gp_request_fail(struct gp_request *request, enum gp_status status);

bool gp_request_take_step(struct gp_request *request);

/* With no lock held. Takes the step that was chosen, and says whether to try again. */
static inline bool gp_request_continues(struct gp_request *request)
{
    return GP_UNLIKELY(request->next != GP_STEP_NONE) && gp_request_take_step(request);
}
