#include "alloc/graph.h"

#include "process/state.h"

#include <stdlib.h>

static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
static struct gp_map execs;
static uint64_t serials;
/* Until the job makes an allocation node, no call on a graph takes a lock. */
static atomic_bool has_nodes;

CUresult gp_graph_alloc(struct gp_direct_request request, CUgraph graph)
{
    request.route = GP_GRAPH;
    request.owner = request.context;
    request.graph = graph;
    has_nodes = true;

    /* Making room calls the driver in ways that would otherwise invalidate a capture. */
    CUstreamCaptureMode mode = gp_driver_relax();
    CUresult result = gp_direct_alloc(&request, NULL);
    gp_driver_restore_mode(mode);
    return result;
}

bool gp_graph_may_allocate(CUgraph graph)
{
    struct gp_graph_nodes nodes;

    if (!has_nodes || !gp_shim_active())
        return false;
    CUresult result = gp_graph_nodes_read(graph, &nodes);
    free(nodes.items);
    return result != CUDA_SUCCESS || nodes.count > 0;
}

void gp_graph_drop_blocks(const void *graph)
{
    if (!graph || !has_nodes)
        return;
    GP_EACH_GPU (gpu) {
        gp_gpu_lock(gpu);
        const struct gp_map *blocks = &gpu->ledger.direct[GP_GRAPH].blocks;
        /* A removal may move another block into the same slot. */
        for (size_t i = 0; i < blocks->capacity; i++)
            for (struct gp_direct *block;
                 (block = blocks->slots[i].value) && block->graph == graph;)
                gp_direct_drop(gpu, block, (struct gp_call){.api = GP_API_GRAPH_DESTROY});
        gp_gpu_unlock(gpu);
    }
}

void gp_graph_move_blocks(const void *from, const void *to)
{
    if (!from || !has_nodes)
        return;
    GP_EACH_GPU (gpu) {
        gp_gpu_lock(gpu);
        const struct gp_map *blocks = &gpu->ledger.direct[GP_GRAPH].blocks;
        for (size_t i = 0; i < blocks->capacity; i++) {
            struct gp_direct *block = blocks->slots[i].value;
            if (block && block->graph == from)
                block->graph = to;
        }
        gp_gpu_unlock(gpu);
    }
}

/* The blocks go first, since the driver may give the handle to a new graph at once. */
CUresult gp_graph_destroy(CUgraph graph)
{
    struct gp_graph_nodes nodes = {0};
    CUgraph child = graph;

    if (has_nodes && graph && gp_shim_active()) {
        gp_graph_nodes_read(graph, &nodes);
        gp_graph_drop_blocks(graph);
    }
    for (size_t i = 0; i < nodes.count; i++)
        if (nodes.items[i].graph != graph && nodes.items[i].graph != child)
            gp_graph_drop_blocks(child = nodes.items[i].graph);
    free(nodes.items);
    return gp_driver()->cuGraphDestroy(graph);
}

static void free_record(struct gp_graph_exec *record)
{
    if (record)
        free(record->nodes.items);
    free(record);
}

/* Gives `exec` that record, or with NULL none. False if the host has no memory. */
static bool replace_record(CUgraphExec exec, struct gp_graph_exec *record)
{
    gp_lock(&lock);
    struct gp_graph_exec *former = gp_map_remove(&execs, (uintptr_t)exec);
    bool has_room = !record || gp_map_reserve(&execs);
    if (record && has_room) {
        record->serial = ++serials;
        gp_map_add(&execs, (uintptr_t)exec, record);
    }
    gp_unlock(&lock);

    if (former)
        gp_graph_drop_blocks(exec);
    free_record(former);
    return has_room;
}

/* Those that were never launched will die with `owner`, a graph or an executable graph. */
static void hand_over_outputs(const struct gp_graph_nodes *nodes, const void *owner)
{
    for (size_t i = 0; i < nodes->count; i++) {
        const struct gp_graph_node *node = &nodes->items[i];
        struct gp_gpu *gpu = node->kind == GP_NODE_OUTPUT ? gp_gpu_in_use(node->device) : NULL;
        if (!gpu)
            continue;
        gp_gpu_lock(gpu);
        struct gp_direct *block = gp_direct_find(&gpu->ledger, GP_GRAPH, node->addr);
        if (block && block->graph)
            block->graph = owner;
        gp_gpu_unlock(gpu);
    }
}

CUresult gp_graph_exec_note(CUgraphExec exec, CUgraph graph)
{
    struct gp_graph_exec *record = NULL;
    struct gp_graph_nodes nodes;

    if (!has_nodes || !gp_shim_active())
        return CUDA_SUCCESS;
    CUresult result = gp_graph_nodes_read(graph, &nodes);
    if (result != CUDA_SUCCESS)
        return result;
    if (nodes.count > 0 && (record = malloc(sizeof *record)))
        record->nodes = nodes;
    /* An update drops what `exec` has, which may be these same outputs. */
    hand_over_outputs(&nodes, graph);
    /* With no nodes, this clears the record of a former graph that died with its context. */
    if ((nodes.count > 0 && !record) || !replace_record(exec, record)) {
        free(nodes.items);
        free(record);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    /* The job may destroy the graph now, and still launch its outputs. */
    hand_over_outputs(&nodes, exec);
    if (!record)
        free(nodes.items);
    return CUDA_SUCCESS;
}

CUresult gp_graph_exec_destroy(CUgraphExec exec)
{
    if (has_nodes && gp_shim_active())
        replace_record(exec, NULL);
    return gp_driver()->cuGraphExecDestroy(exec);
}

const struct gp_graph_exec *gp_graph_exec_find(CUgraphExec exec)
{
    if (!has_nodes || !gp_shim_active())
        return NULL;
    gp_lock(&lock);
    const struct gp_graph_exec *record = gp_map_get(&execs, (uintptr_t)exec);
    gp_unlock(&lock);
    return record;
}
