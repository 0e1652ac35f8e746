#include "alloc/graph_launch.h"

#include "alloc/graph.h"
#include "alloc/reclaim.h"
#include "base/cancel.h"
#include "device/graph_pool.h"
#include "pool/stats.h"
#include "sync/capture.h"
#include "tracing/stack.h"

#include <stdlib.h>

struct launch {
    __typeof__(cuGraphLaunch) *forward;
    CUgraphExec exec;
    CUstream given;
    struct gp_stream stream;
    struct gp_call call;
    const struct gp_graph_exec *record;
    bool is_refused; /* for good, by one of its devices */
};

/* A launch's allocation nodes on one device. */
struct share {
    const struct launch *launch;
    const struct gp_graph_node *first, *end;
    struct gp_request request;
    struct gp_graph_demand demand;
    uint64_t last_serial; /* of the blocks that were there before the launch */
};

#define EACH_NODE(node, share)                                                                     \
    for (const struct gp_graph_node *(node) = (share)->first; (node) < (share)->end; (node)++)

static struct gp_direct *block_of(const struct share *share, const struct gp_graph_node *node)
{
    struct gp_ledger *ledger = &share->request.gpu->ledger;
    return node->kind == GP_NODE_OUTPUT ? gp_direct_find(ledger, GP_GRAPH, node->addr) : NULL;
}

static bool makes_live(const struct share *share, const struct gp_graph_node *node)
{
    return share->request.call.api == GP_API_GRAPH_LAUNCH && node->kind == GP_NODE_OUTPUT &&
           !block_of(share, node);
}

/* Sets the demand, and returns how much the ledger's charge would rise. */
static uint64_t estimate(struct share *share)
{
    struct gp_footprint all = {0}, present = {0};
    uint64_t new_live = 0;

    EACH_NODE (node, share) {
        const struct gp_direct *block = block_of(share, node);
        gp_footprint_add(&all, node->addr, node->size);
        if (block && !block->graph)
            gp_footprint_add(&present, node->addr, node->size);
        new_live += makes_live(share, node) ? node->size : 0;
    }
    share->demand = (struct gp_graph_demand){.exec = share->launch->record->serial,
                                             .stream = share->launch->stream,
                                             .missing = all.bytes - present.bytes,
                                             .new_live = new_live};
    return gp_graph_pool_estimate(share->request.gpu, &share->demand);
}

/* A launch that the driver refuses can leave memory behind for good, so we ask it first. */
static bool is_card_short(const struct share *share)
{
    struct gp_gpu *gpu = share->request.gpu;
    return share->demand.growth > 0 && gp_ledger_idle(&gpu->ledger) > 0 &&
           share->demand.growth > gp_gpu_available(gpu, share->request.context, UINT64_MAX);
}

static CUresult take_nothing(void *unused)
{
    (void)unused;
    return CUDA_SUCCESS;
}

/* The job has freed these outputs, on a thread that has yet to tell us. */
static void drop_freed_outputs(const struct share *share)
{
    EACH_NODE (node, share) {
        struct gp_direct *block = block_of(share, node);
        if (block && block->is_being_freed)
            gp_direct_drop(share->request.gpu, block, (struct gp_call){.api = GP_API_NONE});
    }
}

/* The outputs that the job has freed since the last launch. */
static void add_outputs(const struct share *share)
{
    struct gp_ledger *ledger = &share->request.gpu->ledger;

    EACH_NODE (node, share) {
        if (!makes_live(share, node) || !gp_direct_prepare(ledger, GP_GRAPH))
            continue;
        struct gp_direct *block =
            gp_direct_add(ledger, GP_GRAPH, node->addr, node->size, share->request.call);
        block->owner = share->request.context;
        block->graph = share->launch->exec;
    }
}

/* Undoes add_outputs(), for a launch that has failed. */
static void drop_outputs(const struct share *share)
{
    EACH_NODE (node, share) {
        struct gp_direct *block = block_of(share, node);
        if (block && block->graph == share->launch->exec && block->serial > share->last_serial)
            gp_direct_drop(share->request.gpu, block, share->request.call);
    }
}

/* With the GPU's lock held. On success the launch has begun, and end_launch() must follow. */
static enum gp_status begin_launch(struct share *share)
{
    struct gp_request *request = &share->request;
    struct gp_gpu *gpu = request->gpu;
    CUresult unused;

    if (request->call.api == GP_API_GRAPH_LAUNCH)
        drop_freed_outputs(share);
    uint64_t rise = estimate(share);
    if (request->retries > 0 || is_card_short(share)) {
        gp_pools_poll(gpu);
        gp_direct_make_room(&gpu->ledger, gp_max(rise, share->demand.growth));
        /* The driver gets those chunks back only when we unlock. */
        if (gp_pending_releases_bytes(&gpu->pending_releases) > 0 &&
            gp_request_may_postpone(request))
            return GP_POSTPONED;
    }
    request->size = gp_max(rise, 1);
    if (!gp_budget_reserve(&gpu->ledger, rise, 0))
        return GP_OVER_LIMIT;
    enum gp_status status =
        rise == 0 ? GP_OK
                  : gp_gpu_take(gpu, gp_request_may_postpone(request), take_nothing, NULL, &unused);
    gp_budget_release(&gpu->ledger, rise); /* the pool's charge takes its place */
    if (status == GP_OK) {
        gp_graph_pool_begin_launch(gpu, &share->demand);
        share->last_serial = gpu->ledger.usage.allocations;
        add_outputs(share);
    }
    return status;
}

/* With the GPU's lock held. */
static void end_launch(const struct share *share, CUresult result)
{
    bool has_run = result == CUDA_SUCCESS && share->request.call.api == GP_API_GRAPH_LAUNCH;
    bool has_pinned = false;

    if (result != CUDA_SUCCESS)
        drop_outputs(share);
    EACH_NODE (node, share) {
        struct gp_direct *block = has_run ? block_of(share, node) : NULL;
        if (block && block->graph) {
            block->graph = block->owner = NULL;
            has_pinned = true;
        }
    }
    gp_graph_pool_end_launch(share->request.gpu, &share->demand, result == CUDA_SUCCESS,
                             has_pinned);
}

/* With the GPU's lock held. False if a step is left that may help. */
static bool refuse(struct share *share, enum gp_status status)
{
    struct gp_request *request = &share->request;

    if (status == GP_DEVICE_FULL)
        request->size =
            gp_max(request->size,
                   gp_excess(share->demand.missing, request->gpu->ledger.direct[GP_GRAPH].live));
    request->size = gp_max(request->size, 1);
    if (gp_reclaim_plan(request, status))
        return false;
    gp_direct_fail(&request->gpu->ledger, GP_GRAPH, request->size, request->call, status);
    gp_request_fail(request, status);
    return true;
}

/* Finds room on the device of `first`, then on the later ones, and then calls the driver. */
/* NOLINTNEXTLINE(misc-no-recursion): once for each device */
static CUresult launch_from(struct launch *launch, const struct gp_graph_node *first)
{
    const struct gp_graph_node *end = launch->record->nodes.items + launch->record->nodes.count;
    struct share share = {.launch = launch, .first = first, .end = first};
    CUresult result;

    if (first == end)
        return launch->forward(launch->exec, launch->given);
    while (share.end < end && share.end->device == first->device)
        share.end++;
    struct gp_gpu *gpu = gp_gpu_in_use(first->device);
    if (!gpu)
        return launch_from(launch, share.end);

    share.request =
        (struct gp_request){gpu, launch->stream.context, .direct = GP_GRAPH, .call = launch->call};
    do {
        gp_gpu_lock(gpu);
        enum gp_status status = begin_launch(&share);
        launch->is_refused = status != GP_OK && refuse(&share, status);
        gp_gpu_unlock(gpu);
        result = CUDA_ERROR_OUT_OF_MEMORY;
        if (status != GP_OK)
            continue;

        result = launch_from(launch, share.end);
        gp_gpu_lock(gpu);
        end_launch(&share, result);
        if (result == CUDA_ERROR_OUT_OF_MEMORY && !launch->is_refused)
            launch->is_refused = refuse(&share, GP_DEVICE_FULL);
        gp_gpu_unlock(gpu);
    } while (gp_request_continues(&share.request));
    return result;
}

/*
 * The free nodes for other graphs' outputs sort first. Their blocks are found before the launch,
 * since afterwards another thread may have a new block at the same address.
 */
static CUresult launch_and_note_frees(struct launch *launch)
{
    const struct gp_graph_nodes *nodes = &launch->record->nodes;
    size_t count = 0;

    while (launch->call.api == GP_API_GRAPH_LAUNCH && count < nodes->count &&
           nodes->items[count].device < 0)
        count++;
    struct gp_direct_key *keys = count ? calloc(count, sizeof *keys) : NULL;
    if (count && !keys)
        return CUDA_ERROR_OUT_OF_MEMORY;

    for (size_t i = 0; i < count; i++)
        if (nodes->items[i].kind == GP_NODE_FREE)
            keys[i] = gp_direct_begin_free(nodes->items[i].addr, false);
    CUresult result = launch_from(launch, nodes->items);
    for (size_t i = 0; i < count; i++)
        gp_direct_end_free(keys[i], launch->call, result);
    free(keys);
    return result;
}

CUresult gp_graph_launch(enum gp_api api, __typeof__(cuGraphLaunch) *forward, CUgraphExec exec,
                         CUstream given, CUstream stream)
{
    const struct gp_graph_exec *record = gp_graph_exec_find(exec);
    if (!record)
        return forward(exec, given);

    struct launch launch = {forward, exec, given, .call = {.api = api, .stream = (uintptr_t)stream},
                            .record = record};
    bool is_capturing = false;
    CUresult result = gp_stream_identify(stream, &launch.stream);
    if (result == CUDA_SUCCESS)
        result = gp_capture_query(stream, &is_capturing);
    if (result != CUDA_SUCCESS || is_capturing) /* the driver refuses both */
        return gp_is_transient_error(result) ? result : forward(exec, given);

    GP_CANCEL_GUARD();
    gp_stack_note();
    CUstreamCaptureMode mode = gp_driver_relax();
    result = launch_and_note_frees(&launch);
    gp_driver_restore_mode(mode);
    return result;
}
