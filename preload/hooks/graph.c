/* The calls that give a graph memory nodes, and those that instantiate, launch or destroy one. */
#include "alloc/graph.h"
#include "alloc/graph_launch.h"
#include "device/graph_pool.h"

/* The arguments of any call that adds a node. One of `allocation` and `parameters` is set. */
struct addition {
    CUgraphNode *out;
    CUgraph graph;
    const CUgraphNode *after;
    size_t count;
    CUDA_MEM_ALLOC_NODE_PARAMS *allocation;
    CUgraphNodeParams *parameters;
    __typeof__(cuGraphAddNode_v2) *add_with_edges; /* NULL in the first ABI */
    const CUgraphEdgeData *edges;
};

static CUresult forward(const struct addition *call)
{
    if (call->add_with_edges)
        return call->add_with_edges(call->out, call->graph, call->after, call->edges, call->count,
                                    call->parameters);
    if (call->allocation)
        return gp_driver()->cuGraphAddMemAllocNode(call->out, call->graph, call->after, call->count,
                                                   call->allocation);
    return gp_driver()->cuGraphAddNode(call->out, call->graph, call->after, call->count,
                                       call->parameters);
}

static CUresult forward_allocation(const void *arguments, uint64_t *id)
{
    const struct addition *call = arguments;
    CUresult result = forward(call);

    *id = call->allocation ? call->allocation->dptr : call->parameters->alloc.dptr;
    return result;
}

static CUresult add_allocation(const struct addition *call, const CUmemPoolProps *properties,
                               size_t size)
{
    struct gp_direct_request request = {
        .call.api = GP_API_GRAPH_ADD_NODE,
        .size = call->out && call->graph ? size : 0,
        .forward = forward_allocation,
        .arguments = call,
        .device = gp_location_device(&properties->location),
    };
    return gp_graph_alloc(request, call->graph);
}

static CUresult note_free_node(CUdeviceptr addr, CUresult result)
{
    return gp_direct_end_free(gp_direct_begin_free(addr, false),
                              (struct gp_call){.api = GP_API_GRAPH_ADD_NODE}, result);
}

static CUresult add_node(struct addition call)
{
    const CUgraphNodeParams *node = call.parameters;

    if (node && node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return add_allocation(&call, &node->alloc.poolProps, node->alloc.bytesize);
    if (node && node->type == CU_GRAPH_NODE_TYPE_MEM_FREE)
        return note_free_node(node->free.dptr, forward(&call));
    return forward(&call);
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *after,
                                size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *allocation)
{
    if (!allocation)
        return gp_driver()->cuGraphAddMemAllocNode(out, graph, after, count, allocation);
    return add_allocation(&(struct addition){out, graph, after, count, .allocation = allocation},
                          &allocation->poolProps, allocation->bytesize);
}

CUresult cuGraphAddMemFreeNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *after,
                               size_t count, CUdeviceptr addr)
{
    return note_free_node(addr, gp_driver()->cuGraphAddMemFreeNode(out, graph, after, count, addr));
}

CUresult cuGraphAddNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count,
                        CUgraphNodeParams *parameters)
{
    return add_node((struct addition){out, graph, after, count, .parameters = parameters});
}

CUresult cuGraphAddNode_v2(CUgraphNode *out, CUgraph graph, const CUgraphNode *after,
                           const CUgraphEdgeData *edges, size_t count,
                           CUgraphNodeParams *parameters)
{
    return add_node((struct addition){out, graph, after, count, NULL, parameters,
                                      gp_driver()->cuGraphAddNode_v2, edges});
}

CUresult cuGraphAddNode_v3(CUgraphNode *out, CUgraph graph, const CUgraphNode *after,
                           const CUgraphEdgeData *edges, size_t count,
                           CUgraphNodeParams *parameters)
{
    return add_node((struct addition){out, graph, after, count, NULL, parameters,
                                      gp_driver()->cuGraphAddNode_v3, edges});
}

CUresult cuGraphDestroy(CUgraph graph)
{
    return gp_graph_destroy(graph);
}

static CUresult instantiated(CUgraphExec *exec, CUgraph graph, CUresult result)
{
    if (result == CUDA_SUCCESS && (result = gp_graph_exec_note(*exec, graph)) != CUDA_SUCCESS)
        gp_graph_exec_destroy(*exec);
    return result;
}

CUresult cuGraphInstantiate(CUgraphExec *exec, CUgraph graph, CUgraphNode *failed, char *log,
                            size_t size)
{
    return instantiated(exec, graph,
                        gp_driver()->cuGraphInstantiate(exec, graph, failed, log, size));
}

CUresult cuGraphInstantiate_v2(CUgraphExec *exec, CUgraph graph, CUgraphNode *failed, char *log,
                               size_t size)
{
    return instantiated(exec, graph,
                        gp_driver()->cuGraphInstantiate_v2(exec, graph, failed, log, size));
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags)
{
    return instantiated(exec, graph, gp_driver()->cuGraphInstantiateWithFlags(exec, graph, flags));
}

/* An upload that takes memory needs room first, so it becomes a call of its own. */
static CUresult instantiate_and_upload(__typeof__(cuGraphInstantiateWithParams) *instantiate,
                                       __typeof__(cuGraphUpload) *upload, CUgraphExec *exec,
                                       CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *parameters)
{
    if (!parameters || !(parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) ||
        !gp_graph_may_allocate(graph))
        return instantiated(exec, graph, instantiate(exec, graph, parameters));

    parameters->flags ^= CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    CUresult result = instantiated(exec, graph, instantiate(exec, graph, parameters));
    parameters->flags ^= CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    if (result == CUDA_SUCCESS &&
        (result = upload(*exec, parameters->hUploadStream)) != CUDA_SUCCESS) {
        gp_graph_exec_destroy(*exec);
        parameters->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    }
    return result;
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *exec, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS *parameters)
{
    return instantiate_and_upload(gp_driver()->cuGraphInstantiateWithParams, cuGraphUpload, exec,
                                  graph, parameters);
}

CUresult cuGraphInstantiateWithParams_ptsz(CUgraphExec *exec, CUgraph graph,
                                           CUDA_GRAPH_INSTANTIATE_PARAMS *parameters)
{
    return instantiate_and_upload(gp_driver()->cuGraphInstantiateWithParams_ptsz,
                                  cuGraphUpload_ptsz, exec, graph, parameters);
}

CUresult cuGraphExecUpdate(CUgraphExec exec, CUgraph graph, CUgraphNode *failed,
                           CUgraphExecUpdateResult *outcome)
{
    CUresult result = gp_driver()->cuGraphExecUpdate(exec, graph, failed, outcome);
    return result ? result : gp_graph_exec_note(exec, graph);
}

CUresult cuGraphExecUpdate_v2(CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *outcome)
{
    CUresult result = gp_driver()->cuGraphExecUpdate_v2(exec, graph, outcome);
    return result ? result : gp_graph_exec_note(exec, graph);
}

CUresult cuGraphExecDestroy(CUgraphExec exec)
{
    return gp_graph_exec_destroy(exec);
}

CUresult cuGraphUpload(CUgraphExec exec, CUstream stream)
{
    return gp_graph_launch(GP_API_GRAPH_UPLOAD, gp_driver()->cuGraphUpload, exec, stream, stream);
}

CUresult cuGraphUpload_ptsz(CUgraphExec exec, CUstream stream)
{
    return gp_graph_launch(GP_API_GRAPH_UPLOAD, gp_driver()->cuGraphUpload_ptsz, exec, stream,
                           gp_per_thread(stream));
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream)
{
    return gp_graph_launch(GP_API_GRAPH_LAUNCH, gp_driver()->cuGraphLaunch, exec, stream, stream);
}

CUresult cuGraphLaunch_ptsz(CUgraphExec exec, CUstream stream)
{
    return gp_graph_launch(GP_API_GRAPH_LAUNCH, gp_driver()->cuGraphLaunch_ptsz, exec, stream,
                           gp_per_thread(stream));
}

CUresult cuDeviceGraphMemTrim(CUdevice device)
{
    CUresult result = gp_driver()->cuDeviceGraphMemTrim(device);
    struct gp_gpu *gpu = gp_gpu_in_use(device);
    if (!gpu)
        return result;

    gp_gpu_lock(gpu);
    gp_graph_pool_refresh(gpu);
    gp_gpu_note_free(gpu);
    gp_gpu_unlock(gpu);
    return result;
}
