/* Graphs under a limit of LIMIT, on simgpu or on a GPU. Each case leaves nothing live. */
#include "harness.h"

#include <dlfcn.h>
#include <growpool/growpool.h>

#define LIMIT     (256 * MIB)
#define AUTO_FREE CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH
#define REFUSED   CUDA_ERROR_OUT_OF_MEMORY

static CUstream stream;

static struct growpool_stats stats(void)
{
    struct growpool_stats now;
    OK(growpool_get_stats(0, &now, sizeof now));
    return now;
}

static void begin_capture(void)
{
    stream = stream ? stream : new_stream();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

static CUgraphExec instantiate(CUgraph graph, unsigned flags)
{
    CUgraphExec exec;
    OK(cuGraphInstantiateWithFlags(&exec, graph, flags));
    OK(cuGraphDestroy(graph));
    return exec;
}

static CUgraph end_capture(void)
{
    CUgraph graph;
    OK(cuStreamEndCapture(stream, &graph));
    return graph;
}

/* With no `output`, the graph frees its block. */
static CUgraph graph_of(size_t size, CUdeviceptr *output)
{
    CUdeviceptr block;

    begin_capture();
    OK(cuMemAllocAsync(&block, size, stream));
    OK(cuMemsetD8Async(block, 1, MIB, stream));
    if (output)
        *output = block;
    else
        OK(cuMemFreeAsync(block, stream));
    return end_capture();
}

/* The whole limit can be had again, and the driver never gave out more. */
static void expect_all_back(void)
{
    uint64_t (*peak)(int) = dlsym(RTLD_DEFAULT, "simgpu_peak");
    cuuint64_t most;

    EQUAL(stats().requested, 0);
    OK(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH, &most));
    CHECK(most <= LIMIT);
    OK(cudaFree(allocate(LIMIT)));
    CHECK(stats().peak_reserved <= LIMIT && (!peak || peak(0) <= LIMIT));
}

CASE(a_captured_block_that_cannot_fit_is_refused_and_the_capture_goes_on)
{
    CUdeviceptr block, extra;
    size_t free_bytes, total;

    OK(cudaFree(allocate(LIMIT)));
    begin_capture();
    EQUAL(cuMemAllocAsync(&extra, LIMIT + 1, stream), REFUSED);
    OK(cuMemAllocAsync(&block, 192 * MIB, stream));
    EQUAL(cuMemAllocAsync(&extra, 65 * MIB, stream), REFUSED);
    OK(cuMemsetD8Async(block, 5, MIB, stream));
    CUgraphExec exec = instantiate(end_capture(), AUTO_FREE);

    EQUAL(stats().requested, 192 * MIB);
    OK(cuMemGetInfo(&free_bytes, &total));
    EQUAL(free_bytes, 64 * MIB);
    EQUAL(cuMemAlloc(&extra, 65 * MIB), REFUSED);
    for (int i = 0; i < 3; i++)
        OK(cuGraphLaunch(exec, stream));
    OK(cuStreamSynchronize(stream));
    CHECK(holds((void *)block, MIB, 5));
    OK(cuGraphExecDestroy(exec));
    EQUAL(stats().requested, 192 * MIB);
    OK(cuMemFreeAsync(block, stream));
    expect_all_back();
}

CASE(a_launch_or_an_upload_with_no_room_is_refused)
{
    CUgraph graph = graph_of(200 * MIB, NULL);
    char *other = allocate(64 * MIB);
    CUDA_GRAPH_INSTANTIATE_PARAMS uploading = {CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD,
                                               .hUploadStream = stream};
    CUgraphExec exec;

    EQUAL(cuGraphInstantiateWithParams(&exec, graph, &uploading), REFUSED);
    exec = instantiate(graph, 0);
    EQUAL(cuGraphUpload(exec, stream), REFUSED);
    EQUAL(cuGraphLaunch(exec, stream), REFUSED);
    OK(cudaFree(other));
    OK(cuGraphLaunch(exec, stream));
    EQUAL(stats().reserved, 224 * MIB);
    OK(cuGraphExecDestroy(exec));
    expect_all_back();
}

CASE(an_output_is_live_again_at_each_launch)
{
    CUdeviceptr block;
    CUgraphExec exec = instantiate(graph_of(128 * MIB, &block), 0);

    for (int i = 0; i < 2; i++) {
        OK(cuGraphLaunch(exec, stream));
        EQUAL(stats().requested, 128 * MIB);
        OK(cuMemFreeAsync(block, stream));
        char *other = allocate(130 * MIB);
        EQUAL(cuGraphLaunch(exec, stream), REFUSED);
        OK(cudaFree(other));
    }
    OK(cuGraphExecDestroy(exec));
    expect_all_back();
}

CASE(a_block_that_another_graph_frees_is_live_until_that_is_launched)
{
    CUdeviceptr block;
    CUgraphExec maker = instantiate(graph_of(128 * MIB, &block), 0);

    OK(cuGraphLaunch(maker, stream));
    begin_capture();
    OK(cuMemFreeAsync(block, stream));
    CUgraphExec freer = instantiate(end_capture(), 0);
    EQUAL(stats().requested, 128 * MIB);
    OK(cuGraphLaunch(freer, stream));
    EQUAL(stats().requested, 0);
    OK(cuGraphExecDestroy(maker));
    OK(cuGraphExecDestroy(freer));
    expect_all_back();
}

CASE(graphs_on_one_stream_share_their_room)
{
    CUgraphExec first = instantiate(graph_of(200 * MIB, NULL), 0);
    CUgraphExec second = instantiate(graph_of(180 * MIB, NULL), 0);

    for (int i = 0; i < 8; i++)
        OK(cuGraphLaunch(i % 2 ? second : first, stream));
    OK(cuGraphExecDestroy(first));
    OK(cuGraphExecDestroy(second));
    expect_all_back();
}

CASE(a_launch_waits_for_the_memory_of_one_on_another_stream)
{
    CUgraphExec first = instantiate(graph_of(200 * MIB, NULL), 0);
    CUgraphExec second = instantiate(graph_of(200 * MIB, NULL), 0);
    CUstream other = new_stream();
    struct gate gate;

    stall_briefly(stream, &gate);
    OK(cuGraphLaunch(first, stream));
    OK(cuGraphLaunch(second, other));
    CHECK(gate.passed);
    OK(cuGraphExecDestroy(first));
    OK(cuGraphExecDestroy(second));
    expect_all_back();
}

CASE(explicit_nodes_count_until_they_are_freed_or_destroyed)
{
    CUmemPoolProps here = {CU_MEM_ALLOCATION_TYPE_PINNED,
                           .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUDA_MEM_ALLOC_NODE_PARAMS old = {here, .bytesize = 160 * MIB};
    CUgraphNodeParams any = {CU_GRAPH_NODE_TYPE_MEM_ALLOC, .alloc = {here, .bytesize = 160 * MIB}};
    CUgraphNode allocation, release, node;
    CUgraph graph;

    OK(cudaFree(NULL));
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddMemAllocNode(&allocation, graph, NULL, 0, &old));
    EQUAL(cuGraphAddNode_v2(&node, graph, &allocation, NULL, 1, &any), REFUSED);
    OK(cuGraphAddMemFreeNode(&release, graph, &allocation, 1, old.dptr));
    OK(cuGraphAddNode_v2(&node, graph, &release, NULL, 1, &any));
    EQUAL(stats().requested, 160 * MIB);
    OK(cuGraphDestroy(graph));
    expect_all_back();
}

CASE(blocks_that_were_never_launched_die_with_their_graph_or_capture)
{
    CUdeviceptr block;
    CUgraphExec exec = instantiate(graph_of(LIMIT, &block), 0);
    CUgraph graph;

    EQUAL(stats().requested, LIMIT);
    OK(cuGraphExecDestroy(exec));

    begin_capture();
    OK(cuMemAllocAsync(&block, LIMIT, stream));
    EQUAL(cuMemAlloc(&block, 1), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EQUAL(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    expect_all_back();
}
