"""The memory of CUDA graphs is counted, traced and limited."""

import json
import textwrap

import pytest
from support import MIB, PROGRAMS, STRATEGIES, finish, python, told

LIMIT = "gpu_memory_limit_mb"
GRAPHS = """
    start()
    stream = c_void_p()
    call("cuStreamCreate", byref(stream), 1)

    def capture(*sizes, frees=False):
        graph, executable, block = c_void_p(), c_void_p(), c_uint64()
        call("cuStreamBeginCapture_v2", stream, 0)
        for size in sizes:
            if driver.cuMemAllocAsync(byref(block), c_size_t(size * MIB), stream) == 0 and frees:
                call("cuMemFreeAsync", block, stream)
        call("cuStreamEndCapture", stream, byref(graph))
        call("cuGraphInstantiateWithFlags", byref(executable), graph, c_uint64(1))
        return executable

    def calls(symbol):
        return driver.simgpu_calls(symbol.encode())
"""


def with_graphs(source):
    return python(textwrap.dedent(GRAPHS) + textwrap.dedent(source))


@pytest.mark.threaded
@pytest.mark.parametrize("strategy", ["default", "stitched_ordered", "own_tensors"])
def test_graphs_stay_within_the_limit(machine, strategy):
    machine.run_checked([PROGRAMS / "graph_limit"], STRATEGIES[strategy] | {LIMIT: 256})
    (device,) = machine.cli_json("replay", *machine.traces())["devices"]
    assert device["peak_reserved"] == device["recorded"]["peak_reserved"] == 256 * MIB


def test_every_verb_knows_a_graphs_memory(sim):
    job = with_graphs("call('cuGraphLaunch', capture(100), stream); pause(); capture(200)")
    process = sim.start(job, {LIMIT: 256}, {"GROWPOOL_TRACE_FILE": "trace.jsonl"})
    process.stdout.readline()
    (device,) = json.loads(sim.cli("dump", process.pid).stdout)["devices"]
    assert (device["routes"]["graph"], device["reserved"]) == (100 * MIB, 128 * MIB)
    assert [block["route"] for block in device["direct"]] == ["graph"]
    assert "100.00 MiB graph" in finish(process, stdin="\n").stderr

    (device,) = sim.cli_json("report", "trace.jsonl")["devices"]
    assert (device["peak_requested"], device["peak_reserved"]) == (100 * MIB, 128 * MIB)
    refusal = sim.cli_json("explain", "trace.jsonl", status=1)["last_refusal"]
    assert (refusal["verdict"], refusal["live"]["graph"]) == ("over_limit", 100 * MIB)
    sim.cli("check", "trace.jsonl")
    sim.cli("check", "--max-peak", 127, "trace.jsonl", status=1)
    sim.cli("replay", "--limit", 127, "trace.jsonl", status=1)


def test_a_graph_with_no_allocation_is_only_forwarded(sim):
    job = with_graphs("""
        capture(1)
        empty, asked = capture(), ["cuStreamGetCtx", "cuDeviceGetGraphMemAttribute", "cuEventRecord"]
        before = list(map(calls, asked))
        call("cuGraphLaunch", empty, stream)
        tell(list(map(calls, asked)) == before)
    """)
    assert told(sim.run(job, {LIMIT: 256})) == [[True]]


def test_a_capture_that_returns_no_graph_keeps_its_blocks_only_in_the_jobs_own(sim):
    job = with_graphs("""
        graph = c_void_p()
        call("cuGraphCreate", byref(graph), 0)
        call("cuStreamBeginCaptureToGraph", stream, graph, None, None, c_size_t(0), 0)
        alloc_async(64 * MIB, stream), call("cuStreamEndCapture", stream, None)
        call("cuStreamBeginCapture_v2", stream, 0)
        alloc_async(32 * MIB, stream), call("cuStreamEndCapture", stream, None)
        tell(stats()["requested"] // MIB)
        call("cuGraphDestroy", graph)
        tell(stats()["requested"] // MIB)
    """)
    assert told(sim.run_checked(job)) == [[64], [0]]


def test_an_update_keeps_the_outputs_of_its_graph_and_drops_the_former_ones(sim):
    job = with_graphs("""
        graph, executable, outcome = c_void_p(), capture(32), (c_uint64 * 3)()
        call("cuStreamBeginCapture_v2", stream, 0)
        alloc_async(64 * MIB, stream), call("cuStreamEndCapture", stream, byref(graph))
        for _ in range(2):
            call("cuGraphExecUpdate_v2", executable, graph, outcome)
            tell(stats()["requested"] // MIB)
        for name, handle in ("cuGraphDestroy", graph), ("cuGraphExecDestroy", executable):
            call(name, handle)
            tell(stats()["requested"] // MIB)
    """)
    assert told(sim.run_checked(job)) == [[64], [64], [64], [0]]


def test_graphs_that_take_turns_near_the_limit_are_never_trimmed(sim):
    job = with_graphs("""
        for graph in [capture(200, frees=True), capture(180, frees=True), capture(20)] * 3:
            call("cuGraphLaunch", graph, stream)
        tell(calls("cuDeviceGraphMemTrim"), stats()["peak_reserved"] / MIB)
    """)
    assert told(sim.run_checked(job, {LIMIT: 256})) == [[0, 256]]


def test_idle_chunks_make_way_before_the_driver_has_to_refuse_a_launch(sim):
    job = with_graphs("""
        graph = capture(64, frees=True)
        free(alloc(200 * MIB))
        call("cuGraphLaunch", graph, stream)
        tell(calls("cuGraphLaunch"))
        alloc(190 * MIB)
        tell(driver.cuGraphLaunch(capture(96, frees=True), stream))
    """)
    done = sim.run_checked(job, {"max_idle_mb": "unlimited"}, {"SIMGPU_MEMORY_MB": 256})
    assert told(done) == [[1], [2]]
    assert "(cuGraphLaunch): the device is truly full" in done.stderr


@pytest.mark.parametrize("limit", [{}, {LIMIT: 1000}], ids=["card", "limit"])
@pytest.mark.parametrize("strategy", ["default", "own_tensors"])
def test_free_and_live_memory_are_within_the_total(sim, strategy, limit):
    """PyTorch asserts this before each cuDNN search, and counts a captured tensor at once."""
    job = with_graphs("""
        call("cuMemAllocAsync", byref(c_uint64()), c_size_t(100 * MIB), stream)
        graph = capture(64)
        tell(*memory_info())
        call("cuGraphLaunch", graph, stream)
        tell(*memory_info())
    """)
    for free, total in told(sim.run_checked(job, STRATEGIES[strategy] | limit)):
        assert total - 200 <= free <= total - 164


def test_spill_is_not_offered_for_a_graphs_memory(sim):
    job = with_graphs("capture(300)")
    said = sim.run_checked(job, {LIMIT: 256, "compact": 1}).stderr
    assert "refused it 300.00 MiB" in said and "--spill" not in said
    assert sim.cli_json("explain", *sim.traces(), status=1)["last_refusal"]["least_spill"] is None
