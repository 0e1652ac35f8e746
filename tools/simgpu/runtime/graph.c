/* Making and destroying graphs, and their memory. Launches are in stream.c. */
#include "runtime.h"

#pragma GCC diagnostic ignored "-Wunused-parameter" /* CUDA 11's log of an instantiation */

cudaError_t cudaGraphCreate(cudaGraph_t *graph, unsigned flags)
{
    return SIM_RUN(sim_legacy.cuGraphCreate(graph, flags));
}

cudaError_t cudaGraphAddMemAllocNode(cudaGraphNode_t *node, cudaGraph_t graph,
                                     const cudaGraphNode_t *after, size_t count,
                                     struct cudaMemAllocNodeParams *parameters)
{
    return SIM_RUN(sim_legacy.cuGraphAddMemAllocNode(node, graph, after, count,
                                                     (CUDA_MEM_ALLOC_NODE_PARAMS *)parameters));
}

cudaError_t cudaGraphAddMemFreeNode(cudaGraphNode_t *node, cudaGraph_t graph,
                                    const cudaGraphNode_t *after, size_t count, void *block)
{
    return SIM_RUN(sim_legacy.cuGraphAddMemFreeNode(node, graph, after, count, (uintptr_t)block));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *exec, cudaGraph_t graph,
                                          unsigned long long flags)
{
    return SIM_RUN(sim_legacy.cuGraphInstantiateWithFlags(exec, graph, flags));
}

#if CUDART_VERSION >= 12000
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *exec, cudaGraph_t graph, unsigned long long flags)
#else
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *exec, cudaGraph_t graph, cudaGraphNode_t *failed,
                                 char *log, size_t log_size)
#endif
{
    return cudaGraphInstantiateWithFlags(exec, graph, 0);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    return SIM_RUN(sim_legacy.cuGraphDestroy(graph));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t exec)
{
    return SIM_RUN(sim_legacy.cuGraphExecDestroy(exec));
}

cudaError_t cudaDeviceGraphMemTrim(int device)
{
    return SIM_RUN(sim_legacy.cuDeviceGraphMemTrim(device));
}

cudaError_t cudaDeviceGetGraphMemAttribute(int device, enum cudaGraphMemAttributeType attribute,
                                           void *value)
{
    return SIM_RUN(
        sim_legacy.cuDeviceGetGraphMemAttribute(device, (CUgraphMem_attribute)attribute, value));
}
