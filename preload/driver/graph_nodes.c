#include "driver/graph_nodes.h"

#include "base/array.h"

static CUresult read_graph(CUgraph graph, struct gp_graph_nodes *nodes);

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the job nests its graphs */
static CUresult read_node(CUgraph graph, CUgraphNode handle, struct gp_graph_nodes *nodes)
{
    struct gp_graph_node node = {.device = -1, .graph = graph, .position = nodes->count};
    CUDA_MEM_ALLOC_NODE_PARAMS allocation = {0};
    CUgraphNodeType type;
    CUgraph child;

    CUresult result = gp_driver()->cuGraphNodeGetType(handle, &type);
    if (result != CUDA_SUCCESS)
        return result;
    switch (type) {
    case CU_GRAPH_NODE_TYPE_GRAPH:
        result = gp_driver()->cuGraphChildGraphNodeGetGraph(handle, &child);
        return result ? result : read_graph(child, nodes);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        result = gp_driver()->cuGraphMemAllocNodeGetParams(handle, &allocation);
        node.kind = GP_NODE_OUTPUT;
        node.size = allocation.bytesize;
        node.device = gp_location_device(&allocation.poolProps.location);
        break;
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
        result = gp_driver()->cuGraphMemFreeNodeGetParams(handle, &allocation.dptr);
        node.kind = GP_NODE_FREE;
        break;
    default:
        return CUDA_SUCCESS;
    }
    node.addr = allocation.dptr;
    if (result == CUDA_SUCCESS && !GP_APPEND(nodes->items, nodes->count, node))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return result;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static CUresult read_graph(CUgraph graph, struct gp_graph_nodes *nodes)
{
    size_t count = 0;
    CUresult result = gp_driver()->cuGraphGetNodes(graph, NULL, &count);
    if (result != CUDA_SUCCESS || count == 0)
        return result;

    CUgraphNode *handles = calloc(count, sizeof(CUgraphNode));
    result =
        handles ? gp_driver()->cuGraphGetNodes(graph, handles, &count) : CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; result == CUDA_SUCCESS && i < count; i++)
        result = read_node(graph, handles[i], nodes);
    free(handles);
    return result;
}

static int by_address(const void *left, const void *right)
{
    const struct gp_graph_node *a = left, *b = right;
    if (a->addr != b->addr)
        return a->addr < b->addr ? -1 : 1;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

static int by_device(const void *left, const void *right)
{
    const struct gp_graph_node *a = left, *b = right;
    return a->device != b->device ? a->device - b->device : by_address(a, b);
}

/*
 * A graph uses an address again after it has freed it, so each free belongs to the oldest
 * allocation there that has none yet. Only the frees that find no allocation are kept.
 */
static void pair_frees(struct gp_graph_nodes *nodes)
{
    size_t kept = 0, oldest = 0;

    qsort(nodes->items, nodes->count, sizeof *nodes->items, by_address);
    for (size_t i = 0; i < nodes->count; i++) {
        struct gp_graph_node node = nodes->items[i];
        if (kept > 0 && nodes->items[kept - 1].addr != node.addr)
            oldest = kept;
        if (node.kind == GP_NODE_FREE && oldest < kept &&
            nodes->items[oldest].kind == GP_NODE_OUTPUT)
            nodes->items[oldest++].kind = GP_NODE_TEMPORARY;
        else
            nodes->items[kept++] = node;
    }
    nodes->count = kept;
}

CUresult gp_graph_nodes_read(CUgraph graph, struct gp_graph_nodes *nodes)
{
    *nodes = (struct gp_graph_nodes){0};
    CUresult result = read_graph(graph, nodes);

    if (result != CUDA_SUCCESS) {
        free(nodes->items);
        *nodes = (struct gp_graph_nodes){0};
    } else if (nodes->count > 0) {
        pair_frees(nodes);
        qsort(nodes->items, nodes->count, sizeof *nodes->items, by_device);
    }
    return result;
}
