#include "alloc/direct.h"

#include "alloc/give_back.h"
#include "alloc/ordered_frees.h"
#include "alloc/reclaim.h"
#include "base/cancel.h"
#include "device/driver_pools.h"
#include "device/graph_pool.h"
#include "driver/context.h"
#include "pool/direct.h"
#include "process/framework.h"
#include "process/stopwatch.h"
#include "startup.h"
#include "tracing/stack.h"

struct allocation {
    const struct gp_direct_request *direct;
    struct gp_request request;
    enum gp_status status; /* of the last attempt */
    CUresult result;
    uint64_t id; /* of the new block */
    struct gp_direct_key key;
};

void gp_direct_drop(struct gp_gpu *gpu, struct gp_direct *block, struct gp_call call)
{
    struct gp_driver_pool *pool = block->route == GP_STREAM_ORDERED ? block->owner : NULL;
    uint64_t size = block->size;
    bool is_graphs = block->route == GP_GRAPH, was_launched = !block->graph;

    gp_direct_remove(&gpu->ledger, block, call);
    if (pool)
        gp_driver_pool_note_free(pool, size, call);
    if (is_graphs)
        gp_graph_pool_note_free(gpu, was_launched, call);
    gp_gpu_note_free(gpu);
}

/* The driver may reuse a released handle while its memory is still mapped, but ids must differ. */
static uint64_t unique_id(const struct gp_ledger *ledger, uint64_t handle)
{
    uint64_t id = handle & INT64_MAX;
    while (gp_direct_find(ledger, GP_VIRTUAL, id))
        id = (id + gp_hash(ledger->usage.allocations) % GP_GIB + 1) & INT64_MAX;
    return id;
}

/* Turns the reservation into a block. */
static void commit(struct allocation *allocation)
{
    const struct gp_request *request = &allocation->request;
    struct gp_ledger *ledger = &request->gpu->ledger;
    enum gp_route route = request->direct;
    uint64_t id = route == GP_VIRTUAL ? unique_id(ledger, allocation->id) : allocation->id;

    /* The driver has freed the id's former block, on a thread that has yet to tell us. */
    struct gp_direct *former = gp_direct_find(ledger, route, id);
    if (former)
        gp_direct_drop(request->gpu, former, (struct gp_call){.api = GP_API_NONE});
    if (gp_route_has_driver_pool(route)) /* the charge is what the pool now holds, not the size */
        gp_budget_release(ledger, request->size);
    if (route == GP_STREAM_ORDERED)
        gp_driver_pool_note_alloc(allocation->direct->owner, request->size);
    if (route == GP_GRAPH)
        gp_graph_pool_note_alloc(request->gpu, request->size);
    struct gp_direct *block = gp_direct_add(ledger, route, id, request->size, request->call);
    block->owner = allocation->direct->owner;
    block->graph = allocation->direct->graph;
    allocation->key = (struct gp_direct_key){request->gpu, route, id, block->serial};
}

static bool reserve(const struct allocation *allocation)
{
    const struct gp_request *request = &allocation->request;
    uint64_t tolerance = 0;

    if (request->direct == GP_STREAM_ORDERED)
        tolerance =
            gp_driver_pool_tolerance(allocation->direct->owner, request->size, request->has_waited);
    if (request->direct == GP_GRAPH)
        tolerance = gp_direct_idle(&request->gpu->ledger, GP_GRAPH);
    return gp_gpu_reserve(request->gpu, request->size, tolerance);
}

/* On a retry, idle memory goes back to the driver first. */
static bool make_room_and_reserve(const struct allocation *allocation)
{
    struct gp_gpu *gpu = allocation->request.gpu;

    gp_pools_poll(gpu);
    gp_driver_pools_trim(gpu);
    bool is_reserved = allocation->status != GP_DEVICE_FULL && reserve(allocation);
    if (!is_reserved)
        gp_direct_make_room(&gpu->ledger, allocation->request.size);
    return is_reserved || reserve(allocation);
}

static CUresult forward(void *argument)
{
    struct allocation *allocation = argument;
    uint64_t start = gp_stopwatch_start();
    CUresult result = allocation->direct->forward(allocation->direct->arguments, &allocation->id);
    gp_stopwatch_stop(start, &gp_driver_ns);
    return result;
}

static enum gp_status call_driver(struct allocation *allocation)
{
    const struct gp_request *request = &allocation->request;

    if (gp_request_is_injected(request))
        return GP_INJECTED;
    if (!gp_direct_prepare(&request->gpu->ledger, request->direct))
        return GP_NO_HOST_MEMORY;
    if (!(request->retries == 0 ? reserve : make_room_and_reserve)(allocation))
        return GP_OVER_LIMIT;

    enum gp_status status = gp_gpu_take(request->gpu, gp_request_may_postpone(request), forward,
                                        allocation, &allocation->result);
    if (status == GP_OK)
        commit(allocation);
    else
        gp_budget_release(&request->gpu->ledger, request->size);
    return status;
}

/* With the GPU's lock held. Replay needs the reservation and its block to be one step. */
static void attempt(struct allocation *allocation)
{
    struct gp_request *request = &allocation->request;

    if (gp_request_plan_eviction(request))
        return;
    allocation->result = CUDA_ERROR_OUT_OF_MEMORY;
    allocation->status = call_driver(allocation);
    if (allocation->status == GP_OK || gp_reclaim_plan(request, allocation->status))
        return;
    gp_direct_fail(&request->gpu->ledger, request->direct, request->size, request->call,
                   allocation->status);
    gp_request_fail(request, allocation->status);
}

static bool is_counted(const struct gp_direct_request *direct)
{
    return direct->size > 0 && direct->device >= 0 && direct->device < GP_MAX_DEVICES &&
           gp_startup() && (direct->route != GP_MANAGED || gp_shim_flags->count_managed);
}

CUresult gp_direct_alloc(const struct gp_direct_request *direct, struct gp_direct_key *key)
{
    uint64_t id;
    if (!is_counted(direct))
        return direct->forward(direct->arguments, &id);

    /* Stream-ordered requests come a tensor at a time, and their hook has noted the stack. */
    if (direct->route != GP_STREAM_ORDERED) {
        gp_frameworks_rescan();
        gp_stack_note();
    }
    struct gp_gpu *gpu = &gp_gpus[direct->device];
    CUresult result = gp_gpu_open(gpu);
    if (result == CUDA_SUCCESS)
        result = gp_ordered_frees_note_context(direct->context);
    if (result != CUDA_SUCCESS)
        return gp_is_transient_error(result) ? result : direct->forward(direct->arguments, &id);

    GP_CANCEL_GUARD();
    gp_give_back_start(gpu);
    struct allocation allocation = {
        .direct = direct,
        .request = {gpu, direct->context, .direct = direct->route,
                    .size = gp_min(direct->size, GP_SIZE_MAX), .call = direct->call},
    };
    do {
        gp_gpu_lock(gpu);
        attempt(&allocation);
        gp_gpu_unlock(gpu);
    } while (gp_request_continues(&allocation.request));
    if (key)
        *key = allocation.key;
    return allocation.result;
}

CUresult gp_direct_alloc_in_context(struct gp_direct_request request)
{
    CUcontext current = NULL;
    CUresult result = gp_driver()->cuCtxGetCurrent(&current);

    if (gp_is_transient_error(result) ||
        gp_is_transient_error(result = gp_context_get_device(current, &request.device)))
        return result;
    if (request.device >= 0)
        request.owner = request.context = gp_context_owner(current, request.device);
    return gp_direct_alloc(&request, NULL);
}

/* The newest block with that id that no other thread is freeing. */
static struct gp_direct *find_to_free(struct gp_ledger *ledger, uint64_t id, bool is_array)
{
    static const enum gp_route routes[][5] = {{GP_STREAM_ORDERED, GP_GRAPH, GP_PITCHED, GP_MANAGED},
                                              {GP_ARRAY}};
    struct gp_direct *newest = NULL;

    for (const enum gp_route *route = routes[is_array]; *route; route++) {
        struct gp_direct *block = gp_direct_find(ledger, *route, id);
        if (block && !block->is_being_freed && (!newest || block->serial > newest->serial))
            newest = block;
    }
    return newest;
}

struct gp_direct_key gp_direct_begin_free(uint64_t id, bool is_array)
{
    struct gp_direct_key key = {0};

    for (struct gp_gpu *gpu = NULL; id && !key.gpu && (gpu = gp_gpu_next(gpu));) {
        gp_gpu_lock(gpu);
        struct gp_direct *block = find_to_free(&gpu->ledger, id, is_array);
        if (block) {
            block->is_being_freed = true;
            key = (struct gp_direct_key){gpu, block->route, id, block->serial};
        }
        gp_gpu_unlock(gpu);
    }
    return key;
}

CUresult gp_direct_end_free(struct gp_direct_key key, struct gp_call call, CUresult result)
{
    if (!key.gpu)
        return result;

    gp_gpu_lock(key.gpu);
    struct gp_direct *block = gp_direct_find(&key.gpu->ledger, key.route, key.id);
    /* Another thread's allocation may have got the id since the driver freed it. */
    if (block && block->serial == key.serial) {
        block->is_being_freed = false;
        if (result == CUDA_SUCCESS && !gp_graph_pool_frees_at_launch(block, call))
            gp_direct_drop(key.gpu, block, call);
    }
    gp_gpu_unlock(key.gpu);
    return result;
}

void gp_direct_forget(struct gp_gpu *gpu, CUcontext context)
{
    assert(gp_lock_is_held(&gpu->lock));
    for (int route = 0; route < GP_ROUTES; route++) {
        const struct gp_map *blocks = &gpu->ledger.direct[route].blocks;
        /* A removal may move another block into the same slot. */
        for (size_t i = 0; i < blocks->capacity; i++)
            for (struct gp_direct *block;
                 (block = blocks->slots[i].value) && block->owner == context;)
                gp_direct_drop(gpu, block, (struct gp_call){.api = GP_API_NONE});
    }
    gp_driver_frees_forget(&gpu->driver_frees, context);
}
