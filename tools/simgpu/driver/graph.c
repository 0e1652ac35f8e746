/*
 * Graphs, as lists of work that can be launched again. Only their memory nodes can be seen or
 * added, and each depends on all that came before it.
 */
#include "sim.h"

#pragma GCC diagnostic ignored "-Wunused-parameter" /* dependencies */

struct CUgraphExec_st {
    struct CUgraph_st graph;
    bool frees_on_launch;
};

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
    if (!graph || flags)
        return CUDA_ERROR_INVALID_VALUE;
    sim_lock();
    *graph = sim_graph_new();
    sim_unlock();
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    if (!graph)
        return CUDA_ERROR_INVALID_VALUE;
    sim_lock();
    sim_graph_delete(graph);
    sim_unlock();
    return CUDA_SUCCESS;
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *allocation)
{
    SIM_ENTER(SIM_DRIVER);
    CUdevice device = allocation ? sim_device_at(&allocation->poolProps.location) : -1;
    if (!node || !graph || !sim_is_device(device) || allocation->bytesize == 0)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = sim_graph_add_alloc(graph, device, allocation->bytesize, node);
    if (result == CUDA_SUCCESS)
        allocation->dptr = (*node)->addr;
    return result;
}

CUresult cuGraphAddMemFreeNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                               size_t count, CUdeviceptr addr)
{
    SIM_ENTER(SIM_DRIVER);
    return node && graph ? sim_graph_add_free(graph, addr, node) : CUDA_ERROR_INVALID_VALUE;
}

#if CUDA_VERSION >= 12030
CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                           const CUgraphEdgeData *edges, size_t count,
                           CUgraphNodeParams *parameters)
{
    if (parameters && parameters->type == CU_GRAPH_NODE_TYPE_MEM_FREE)
        return cuGraphAddMemFreeNode(node, graph, after, count, parameters->free.dptr);
    if (!parameters || parameters->type != CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return parameters ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_INVALID_VALUE;

    CUDA_MEM_ALLOC_NODE_PARAMS allocation = {parameters->alloc.poolProps,
                                             .bytesize = parameters->alloc.bytesize};
    CUresult result = cuGraphAddMemAllocNode(node, graph, after, count, &allocation);
    parameters->alloc.dptr = allocation.dptr;
    return result;
}
#endif

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    SIM_ENTER(SIM_DRIVER);
    size_t found = 0;
    if (!graph || !count)
        return CUDA_ERROR_INVALID_VALUE;
    for (CUgraphNode node = sim_graph_nodes(graph); node && (!nodes || found < *count);
         node = node->next, found++)
        if (nodes)
            nodes[found] = node;
    *count = found;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type)
{
    if (!node || !type)
        return CUDA_ERROR_INVALID_VALUE;
    *type = node->size > 0 ? CU_GRAPH_NODE_TYPE_MEM_ALLOC : CU_GRAPH_NODE_TYPE_MEM_FREE;
    return CUDA_SUCCESS;
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *allocation)
{
    if (!node || !allocation || node->size == 0)
        return CUDA_ERROR_INVALID_VALUE;
    *allocation = (CUDA_MEM_ALLOC_NODE_PARAMS){
        .poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
        .poolProps.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = node->device},
        .bytesize = node->size,
        .dptr = node->addr,
    };
    return CUDA_SUCCESS;
}

CUresult cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr *addr)
{
    if (!node || !addr || node->size > 0)
        return CUDA_ERROR_INVALID_VALUE;
    *addr = node->addr;
    return CUDA_SUCCESS;
}

static void copy_graph(CUgraph copy, CUgraph graph)
{
    copy->work = sim_new((graph->count + 1) * sizeof *copy->work);
    for (copy->count = 0; copy->count < graph->count; copy->count++)
        copy->work[copy->count] = graph->work[copy->count];
    copy->memory = sim_graph_memory_share(graph->memory);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags)
{
    SIM_ENTER(SIM_DRIVER);
    if (!exec || !graph)
        return CUDA_ERROR_INVALID_VALUE;

    *exec = sim_new(sizeof **exec);
    copy_graph(&(*exec)->graph, graph);
    (*exec)->frees_on_launch = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 12000
CUresult cuGraphInstantiateWithParams(CUgraphExec *exec, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS *parameters)
{
    if (!parameters)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = cuGraphInstantiateWithFlags(exec, graph, parameters->flags);
    if (result == CUDA_SUCCESS && parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD &&
        (result = cuGraphUpload(*exec, parameters->hUploadStream)) != CUDA_SUCCESS)
        cuGraphExecDestroy(*exec);
    parameters->result_out = result ? CUDA_GRAPH_INSTANTIATE_ERROR : CUDA_GRAPH_INSTANTIATE_SUCCESS;
    return result;
}

/* Any graph will do, whatever its shape. */
CUresult cuGraphExecUpdate_v2(CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *outcome)
{
    SIM_ENTER(SIM_DRIVER);
    if (!exec || !graph || !outcome)
        return CUDA_ERROR_INVALID_VALUE;

    sim_graph_memory_release(exec->graph.memory);
    free(exec->graph.work);
    copy_graph(&exec->graph, graph);
    *outcome = (CUgraphExecUpdateResultInfo){.result = CU_GRAPH_EXEC_UPDATE_SUCCESS};
    return CUDA_SUCCESS;
}
#endif

CUresult cuGraphExecDestroy(CUgraphExec exec)
{
    return cuGraphDestroy(exec ? &exec->graph : NULL);
}

static CUresult upload(CUgraphExec exec, CUstream handle, CUstream *stream)
{
    CUresult result = exec ? sim_stream_find(handle, stream) : CUDA_ERROR_INVALID_VALUE;
    if (result != CUDA_SUCCESS)
        return result;
    if ((*stream)->capture && exec->graph.memory)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (sim_graph_memory_map(exec->graph.memory, *stream))
        return CUDA_SUCCESS;
    sim_pools_release(true);
    return sim_graph_memory_map(exec->graph.memory, *stream) ? CUDA_SUCCESS
                                                             : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuGraphUpload(CUgraphExec exec, CUstream handle)
{
    SIM_ENTER(SIM_DRIVER);
    CUstream stream;
    return upload(exec, handle, &stream);
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream handle)
{
    SIM_ENTER(SIM_DRIVER);
    CUstream stream;

    for (CUgraphNode node = exec ? sim_graph_nodes(&exec->graph) : NULL; node; node = node->next)
        if (node->is_allocated && !exec->frees_on_launch)
            return CUDA_ERROR_INVALID_VALUE;
    CUresult result = upload(exec, handle, &stream);
    for (size_t i = 0; result == CUDA_SUCCESS && i < exec->graph.count; i++)
        result = sim_submit(stream, exec->graph.work[i]);
    if (result == CUDA_SUCCESS)
        sim_graph_memory_launched(exec->graph.memory, stream);
    return result;
}

CUresult cuDeviceGraphMemTrim(CUdevice device)
{
    SIM_ENTER(SIM_DRIVER);
    if (!sim_is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    sim_graph_memory_trim(device);
    return CUDA_SUCCESS;
}

/* As on the real driver, memory counts as used until it is trimmed. */
CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void *value)
{
    SIM_ENTER(SIM_DRIVER);
    if (!sim_is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    if (!value || attribute > CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH)
        return CUDA_ERROR_INVALID_VALUE;
    bool at_peak = attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH ||
                   attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH;
    *(cuuint64_t *)value = sim_graph_memory_reserved(device, at_peak);
    return CUDA_SUCCESS;
}
