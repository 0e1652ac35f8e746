/* A launch is made with no lock held, while other threads allocate, trim and make graphs. */
#include "racer.h"

#define LIMITED "FLAGS_gpu_memory_limit_mb=256"

static CUgraphExec exec;

static CUgraphExec graph_that_uses(size_t size, CUstream stream)
{
    CUgraphExec made;
    CUdeviceptr block;
    CUgraph graph;

    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuMemAllocAsync(&block, size, stream));
    OK(cuMemFreeAsync(block, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&made, graph, 0));
    return made;
}

static CUresult call_launch(struct racer *racer)
{
    return cuGraphLaunch(exec, racer->stream);
}

/* The request waits for the launch, and then gets the memory that the graph is done with. */
static void allocate_during_a_launch(CUstream stream, bool trims)
{
    struct racer launcher = {call_launch, .stream = stream},
                 other = {call_alloc, .size = 192 * MIB};

    pause_before(&launcher, "cuGraphLaunch");
    if (trims)
        OK(cuDeviceGraphMemTrim(0));
    expect_blocked(&other);
    OK(finish(&launcher));
    OK(finish(&other));
    CHECK(simgpu_peak(0) <= 256 * MIB);
}

CASE(a_launch_keeps_the_room_that_it_found)
{
    begin(LIMITED);
    CUstream stream = create_stream();

    exec = graph_that_uses(192 * MIB, stream);
    allocate_during_a_launch(stream, false);
}

CASE(a_trim_frees_no_room_that_a_launch_counts_on)
{
    begin(LIMITED);
    CUstream stream = create_stream();

    exec = graph_that_uses(192 * MIB, stream);
    OK(cuGraphLaunch(exec, stream));
    allocate_during_a_launch(stream, true);
}

static CUresult call_make_graph(struct racer *racer)
{
    exec = graph_that_uses(MIB, racer->stream);
    return CUDA_SUCCESS;
}

CASE(two_threads_instantiate_graphs)
{
    begin("");
    struct racer maker = {call_make_graph, .stream = create_stream(), .skip = 1};
    CUstream stream = create_stream();

    pause_after(&maker, "cuGraphGetNodes");
    CUgraphExec mine = graph_that_uses(64 * MIB, stream);
    OK(finish(&maker));
    OK(cuGraphLaunch(exec, stream));
    EQUAL(stats(0).reserved, 32 * MIB);
    OK(cuGraphLaunch(mine, stream));
    EQUAL(stats(0).reserved, 64 * MIB);
}

/* Leaves the graph's one block live. */
static CUgraphExec graph_that_makes(CUdeviceptr *block, size_t size, CUstream stream)
{
    CUgraphExec made;
    CUgraph graph;

    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuMemAllocAsync(block, size, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&made, graph, 0));
    OK(cuGraphDestroy(graph));
    return made;
}

static void fail_the_call(void *unused)
{
    (void)unused;
    simgpu_fail(1, CUDA_ERROR_UNKNOWN, false);
}

CASE(a_launch_that_fails_makes_no_output_live)
{
    CUdeviceptr block;

    begin(LIMITED);
    CUstream stream = create_stream();
    exec = graph_that_makes(&block, 192 * MIB, stream);
    OK(cuGraphLaunch(exec, stream));
    OK(cuMemFree(block));

    simgpu_intercept((struct simgpu_hook){SIMGPU_BEFORE, "cuGraphLaunch", 0, fail_the_call});
    EQUAL(cuGraphLaunch(exec, stream), CUDA_ERROR_UNKNOWN);
    EQUAL(stats(0).requested, 0);
    alloc(192 * MIB);
}

static CUgraphExec graph_that_frees(CUdeviceptr block, CUstream stream)
{
    CUgraphExec made;
    CUgraph graph;

    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuMemFreeAsync(block, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&made, graph, 0));
    return made;
}

/* Launches the graph that makes a block again, once the driver has taken the free of that block. */
static void make_again_during(CUresult (*free_block)(struct racer *), const char *symbol)
{
    begin(LIMITED);
    struct racer freer = {free_block, .stream = create_stream()};
    CUgraphExec maker = graph_that_makes(&freer.addr, 64 * MIB, freer.stream);

    OK(cuGraphLaunch(maker, freer.stream));
    if (free_block == call_launch)
        exec = graph_that_frees(freer.addr, freer.stream);
    pause_after(&freer, symbol);
    OK(cuGraphLaunch(maker, freer.stream));
    OK(finish(&freer));
    EQUAL(stats(0).requested, 64 * MIB);
    OK(cuMemFree(freer.addr));
    EQUAL(stats(0).requested, 0);
}

CASE(an_output_that_is_made_again_before_its_free_is_noted_stays_counted)
{
    make_again_during(call_free, "cuMemFree_v2");
}

CASE(an_output_that_is_made_again_before_its_free_node_is_noted_stays_counted)
{
    make_again_during(call_launch, "cuGraphLaunch");
}

/* The second launch keeps the request from trimming what the first has left. */
CASE(a_request_also_waits_for_a_launch_that_begins_during_its_wait)
{
    struct gate gate;

    begin(LIMITED);
    CUstream stream = create_stream();
    struct racer launcher = {call_launch, .stream = stream},
                 asker = {call_alloc, .size = 192 * MIB};

    exec = graph_that_uses(192 * MIB, stream);
    stall_until_opened(stream, &gate);
    OK(cuGraphLaunch(exec, stream));
    expect_blocked(&asker);
    pause_before(&launcher, "cuGraphLaunch");
    open_gate(stream, &gate);
    CHECK(blocks_again(&asker));
    OK(finish(&launcher));
    OK(finish(&asker));
    CHECK(simgpu_peak(0) <= 256 * MIB);
}

static CUresult call_launch_often(struct racer *racer)
{
    CUresult result = CUDA_SUCCESS;

    for (int i = 0; result == CUDA_SUCCESS && i < 200; i++)
        result = cuGraphLaunch((CUgraphExec)racer->addr, racer->stream);
    return result;
}

CASE(two_threads_launch_graphs_that_fit_together)
{
    struct racer launchers[2];

    begin(LIMITED);
    for (int i = 0; i < 2; i++) {
        CUstream stream = create_stream();
        launchers[i] = (struct racer){call_launch_often, .stream = stream,
                                      .addr = (uintptr_t)graph_that_uses(96 * MIB, stream)};
    }
    pause_before(&launchers[0], "cuGraphLaunch");
    pause_before(&launchers[1], "cuGraphLaunch");
    launchers[1].is_resumed = true;
    OK(finish(&launchers[0]));
    OK(finish(&launchers[1]));
    CHECK(simgpu_peak(0) <= 256 * MIB);
}

static CUresult call_end_capture(struct racer *racer)
{
    CUgraph graph;
    return cuStreamEndCapture(racer->stream, &graph);
}

CASE(a_graph_that_gets_the_handle_of_a_failed_capture_keeps_its_blocks)
{
    CUmemPoolProps here = {CU_MEM_ALLOCATION_TYPE_PINNED,
                           .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUDA_MEM_ALLOC_NODE_PARAMS allocation = {here, .bytesize = 64 * MIB};
    CUdeviceptr block;
    CUgraphNode node;
    CUgraph graph;

    begin(LIMITED);
    struct racer ender = {call_end_capture, .stream = create_stream()};
    OK(cuStreamBeginCapture(ender.stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuMemAllocAsync(&block, 32 * MIB, ender.stream));
    EQUAL(cuStreamSynchronize(ender.stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);

    pause_after(&ender, "cuStreamEndCapture");
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddMemAllocNode(&node, graph, NULL, 0, &allocation));
    EQUAL(finish(&ender), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    EQUAL(stats(0).requested, 64 * MIB);
    OK(cuGraphDestroy(graph));
    EQUAL(stats(0).requested, 0);
}
