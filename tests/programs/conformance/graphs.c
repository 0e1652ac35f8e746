/* The memory of graphs. */
#include "harness.h"

struct graph {
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    void *block;
};

static struct graph capture(cudaStream_t stream, size_t size, bool frees, unsigned flags)
{
    struct graph made;

    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaMallocAsync(&made.block, size, stream));
    OK(cudaMemsetAsync(made.block, 7, MIB, stream));
    if (frees)
        OK(cudaFreeAsync(made.block, stream));
    OK(cudaStreamEndCapture(stream, &made.graph));
    OK(cudaGraphInstantiateWithFlags(&made.exec, made.graph, flags));
    return made;
}

static void destroy(struct graph graph)
{
    OK(cudaGraphExecDestroy(graph.exec));
    OK(cudaGraphDestroy(graph.graph));
}

static uint64_t reserved_mib(void)
{
    uint64_t reserved = 0, used = 0;
    OK(cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrReservedMemCurrent, &reserved));
    OK(cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrUsedMemCurrent, &used));
    EQUAL(used, reserved);
    return reserved / MIB;
}

static uint64_t mib_after_trim(void)
{
    OK(cudaDeviceGraphMemTrim(0));
    return reserved_mib();
}

CASE(graph_memory_is_taken_at_the_upload_and_kept_until_a_trim)
{
    cudaStream_t stream = new_stream();
    struct graph graph = capture(stream, 1000 * MIB, false, 0);

    EQUAL(reserved_mib(), 0);
    OK(cudaGraphUpload(graph.exec, stream));
    EQUAL(reserved_mib(), 1024);
    OK(cudaGraphLaunch(graph.exec, stream));
    OK(cudaStreamSynchronize(stream));
    CHECK(holds(graph.block, MIB, 7));
    EQUAL(cuGraphLaunch(graph.exec, stream), CUDA_ERROR_INVALID_VALUE);
    EQUAL(mib_after_trim(), 1024);
    OK(cudaFreeAsync(graph.block, stream));
    EQUAL(reserved_mib(), 1024);
    OK(cudaStreamSynchronize(stream));
    EQUAL(mib_after_trim(), 0);

    OK(cudaGraphLaunch(graph.exec, stream));
    OK(cudaStreamSynchronize(stream));
    destroy(graph);
    EQUAL(mib_after_trim(), 1024);
    OK(cudaFree(graph.block));
    EQUAL(mib_after_trim(), 0);
    OK(cudaStreamDestroy(stream));
}

CASE(graphs_on_one_stream_share_their_memory)
{
    cudaStream_t stream = new_stream();
    struct graph large = capture(stream, 1000 * MIB, true, 0);
    struct graph medium = capture(stream, 500 * MIB + 1, true, 0);
    struct graph keeps = capture(stream, 10 * MIB, false, cudaGraphInstantiateFlagAutoFreeOnLaunch);
    const struct graph *order[] = {&large, &medium, &keeps, &keeps};

    for (size_t i = 0; i < 4; i++) {
        OK(cudaGraphLaunch(order[i]->exec, stream));
        EQUAL(reserved_mib(), 1024);
        OK(cudaStreamSynchronize(stream));
    }
    OK(cudaGraphLaunch(large.exec, stream));
    EQUAL(reserved_mib(), 1056);
    OK(cudaStreamSynchronize(stream));
    EQUAL(mib_after_trim(), 32);

    OK(cudaFree(keeps.block));
    for (size_t i = 0; i < 3; i++)
        destroy(*order[i]);
    EQUAL(mib_after_trim(), 0);
    OK(cudaStreamDestroy(stream));
}

/*
 * The second block does not fit where the first was, so the graph needs 210 MiB of addresses. The
 * real driver takes one step more for them than simgpu does.
 */
CASE(a_graph_takes_memory_for_all_the_addresses_that_it_uses)
{
    cudaStream_t stream = new_stream();
    struct graph graph;

    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    EQUAL(mib_after_trim(), 0);
    EQUAL(cuMemAllocAsync(&(CUdeviceptr){0}, (size_t)1 << 50, stream), CUDA_ERROR_OUT_OF_MEMORY);
    for (size_t size = 100 * MIB; size <= 130 * MIB; size += 10 * MIB) {
        OK(cudaMallocAsync(&graph.block, size, stream));
        OK(cudaMemsetAsync(graph.block, 1, MIB, stream));
        OK(cudaFreeAsync(graph.block, stream));
    }
    OK(cudaStreamEndCapture(stream, &graph.graph));
    OK(cudaGraphInstantiateWithFlags(&graph.exec, graph.graph, 0));
    OK(cudaGraphLaunch(graph.exec, stream));
    uint64_t reserved = 0;
    OK(cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrReservedMemCurrent, &reserved));
    CHECK(reserved == 224 * MIB || reserved == 256 * MIB);
    OK(cudaStreamSynchronize(stream));
    destroy(graph);
    EQUAL(mib_after_trim(), 0);
    OK(cudaStreamDestroy(stream));
}
