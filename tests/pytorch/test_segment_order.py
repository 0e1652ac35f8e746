"""
Under --compact, which frees of PyTorch's segments wait for the GPU, and who may reuse their memory.
Each job frees a segment by asking for a tensor that no cached one fits, while a stream is stalled.
"""

import textwrap

import pytest
from support import finish, told

pytestmark = pytest.mark.extra

PREAMBLE = """
import threading
torch = import_torch()
context = start()
first, second = new_stream(), new_stream()
torch.set_stream(first)
torch.allocate(1)

def waits(action, stream):
    # Whether the action waits for the whole context, while the stream is busy.
    resume = stall(stream)
    driver.simgpu_calls.restype = ctypes.c_ulong
    count = lambda: driver.simgpu_calls(b"cuCtxSynchronize")
    before, is_done = count(), threading.Event()
    def resume_when_needed():
        call("cuCtxSetCurrent", context)
        wait_until(lambda: is_done.is_set() or count() > before)
        resume()
    thread = threading.Thread(target=resume_when_needed)
    thread.start()
    action()
    is_done.set()
    thread.join()
    return count() > before

collect = lambda: torch.allocate(40 * MIB)
"""


def run(sim, torch, source, env=None, **flags):
    job = torch.job(PREAMBLE + textwrap.dedent(source))
    return sim.run_checked(job, {"compact": 1} | flags, env)


@pytest.mark.parametrize("method", ["allocate", "alloc"])
@pytest.mark.parametrize("stream", ["first", "None"])
def test_a_stream_reuses_its_segment_at_once(sim, torch, method, stream):
    source = f"""
        torch.set_stream({stream})
        old = torch.{method}(100 * MIB)
        resume = stall({stream})
        for mib in (40, 100, 40):
            torch.free(old)
            assert torch.{method}(mib * MIB) == old
        resume()
    """
    run(sim, torch, source)
    assert len(sim.events("free")) == 3


FREED_ON_A_STALLED_STREAM = """
        old = torch.allocate(400 * MIB)
        resume = stall(first)
        torch.free(old)
        torch.allocate(MIB + 1)
        torch.set_stream(second)
"""


@pytest.mark.parametrize("taker", ["torch.allocate", "alloc"], ids=["another_stream", "another_library"])
def test_others_get_it_only_when_its_stream_is_done(sim, torch, taker):
    source = (
        FREED_ON_A_STALLED_STREAM
        + f"""
        assert not old <= {taker}(100 * MIB) < old + 400 * MIB
        resume()
        assert old <= {taker}(100 * MIB) < old + 400 * MIB
    """
    )
    run(sim, torch, source)


@pytest.mark.parametrize("taker", ["torch.allocate", "alloc"], ids=["another_stream", "another_library"])
def test_at_the_limit_they_wait_for_it(sim, torch, taker):
    source = (
        FREED_ON_A_STALLED_STREAM
        + f"""
        threading.Timer(0.2, resume).start()
        {taker}(300 * MIB)
    """
    )
    run(sim, torch, source, gpu_memory_limit_mb=512)
    assert not sim.events("refusal")


def test_no_stream_is_made_to_wait_for_another(sim, torch):
    source = """
        resume = stall(second)
        torch.free(torch.allocate(100 * MIB))
        collect()
        call("cuLaunchHostFunc", first, api.getpid, None)
        call("cuStreamSynchronize", first)
        resume()
    """
    run(sim, torch, source)
    assert len(sim.events("free")) == 1


def test_frees_stay_ordered_with_several_devices_and_peer_access(sim, torch):
    source = """
        start(1)
        call("cuCtxEnablePeerAccess", context, 0)
        torch.set_device(1)
        torch.allocate(100 * MIB)
        torch.set_device(0)
        torch.free(torch.allocate(100 * MIB))
        assert not waits(collect, second)
    """
    run(sim, torch, source, {"SIMGPU_DEVICES": 2})
    assert len(sim.events("free")) == 1


WAITING = {
    "another_librarys_block": "block = alloc(100 * MIB); action = lambda: free(block)",
    "a_segment_freed_by_another_library": "block = torch.allocate(100 * MIB); action = lambda: free(block)",
    "empty_cache": "torch.free(torch.allocate(100 * MIB)); action = torch.empty_cache",
    "a_segment_that_a_peers_graph_may_use": """
        start(1)
        call("cuCtxEnablePeerAccess", context, 0)
        start(0)
        torch.free(torch.allocate(100 * MIB))
        torch.begin_capture(), torch.end_capture()
    """,
}


@pytest.mark.parametrize("case", WAITING)
def test_every_other_free_waits(sim, torch, case):
    source = f"action = collect\n{textwrap.dedent(WAITING[case])}\nassert waits(action, second)"
    run(sim, torch, source, {"SIMGPU_DEVICES": 2})


# Each leaves `block` idle in PyTorch's cache, or frees it.
OF_NO_STREAM = {
    "a_segment_for_a_given_stream": "block = torch.alloc_on(second, 100 * MIB); torch.free(block)",
    "an_exported_segment": "block = torch.allocate(100 * MIB); torch.share(block); torch.free(block)",
    "a_destroyed_streams_segment": """
        block = torch.allocate(100 * MIB)
        torch.free(block)
        call("cuStreamDestroy_v2", first)
        torch.set_stream(None)
    """,
    "a_segment_that_a_graph_may_use": """
        block = torch.allocate(100 * MIB)
        torch.begin_capture(), torch.end_capture()
        torch.set_stream(first)
        torch.allocate(200 * MIB)
        torch.free(block)
    """,
    "a_segment_collected_during_a_capture": """
        block = torch.alloc_on(second, 100 * MIB)
        torch.begin_capture()
        torch.free(block)
        torch.allocate(200 * MIB)
        torch.end_capture()
        torch.set_stream(first)
        torch.free(torch.allocate(20 * MIB))
    """,
}


@pytest.mark.parametrize("case", OF_NO_STREAM)
def test_any_other_segment_is_reused_when_the_context_is_done_and_nobody_waits(sim, torch, case):
    source = """
        def collect_and_allocate():
            for tensor in (collect(), alloc(100 * MIB)):
                assert not block <= tensor < block + 100 * MIB
        assert not waits(collect_and_allocate, second)
        call("cuCtxSynchronize")
        alloc(MIB)
        tell(block)
    """
    ((block,),) = told(run(sim, torch, textwrap.dedent(OF_NO_STREAM[case]) + textwrap.dedent(source)))
    assert block in [int(event["addr"], 16) for event in sim.events("reusable")]


def test_a_segment_made_after_a_capture_is_ordered_again(sim, torch):
    source = """
        torch.begin_capture(), torch.end_capture()
        torch.free(torch.allocate(100 * MIB))
        assert not waits(collect, second)
    """
    run(sim, torch, source)


def test_a_capture_survives_a_collection_and_gets_no_memory_that_is_in_use(sim, torch):
    source = """
        pending, cached = torch.allocate(400 * MIB), torch.allocate(200 * MIB)
        resume = stall(first)
        torch.free(pending)
        torch.allocate(MIB + 1)
        torch.free(cached)
        torch.begin_capture()
        private = torch.allocate(100 * MIB)
        torch.free(private)
        assert torch.end_capture()
        assert not pending <= private < pending + 400 * MIB and not cached <= private < cached + 200 * MIB
        resume()

        torch.set_stream(first)
        for mib in range(100, 600, 50):
            tensor = torch.allocate(mib * MIB)
            assert not private - mib * MIB < tensor < private + 100 * MIB
            torch.free(tensor)
    """
    run(sim, torch, source)
    sim.cli("check", "--max-peak", 720, *sim.traces())


@pytest.mark.parametrize("make", ["torch.allocate(", "torch.alloc_on(first, "], ids=["tensor", "raw"])
@pytest.mark.parametrize("wait", ["free(other)", "pass"], ids=["at_a_free", "at_the_limit"])
def test_a_wait_that_skips_a_capturing_stream_does_not_release_its_segment(sim, torch, make, wait):
    source = f"""
        other, old = alloc(MIB), {make}400 * MIB)
        torch.free(old)
        call("cuStreamBeginCapture_v2", first, 2)
        collect()
        {wait}
        assert not try_alloc(300 * MIB)
        call("cuStreamEndCapture", first, byref(c_void_p()))
        alloc(300 * MIB)
    """
    run(sim, torch, source, gpu_memory_limit_mb=512)


def test_a_stream_reuses_its_segments_while_another_is_captured(sim, torch):
    source = """
        call("cuStreamBeginCapture_v2", second, 2)
        for mib in (400, 200) * 3:
            torch.free(torch.allocate(mib * MIB))
        call("cuStreamEndCapture", second, byref(c_void_p()))
    """
    run(sim, torch, source)
    sim.cli("check", "--max-peak", 408, *sim.traces())


def test_a_collection_in_a_capture_leaves_it_the_pools_idle_pages(sim, torch):
    source = """
        tensor = torch.allocate(40 * MIB)
        free(alloc(400 * MIB))
        torch.begin_capture()
        torch.free(tensor)
        torch.allocate(400 * MIB)
        assert torch.end_capture()
    """
    run(sim, torch, source, gpu_memory_limit_mb=512)


def test_a_capture_survives_a_collection_for_a_given_stream(sim, torch):
    source = """
        torch.free(torch.allocate(200 * MIB))
        torch.begin_capture()
        torch.alloc_on(second, 100 * MIB)
        assert torch.end_capture()
    """
    run(sim, torch, source)


def test_a_collection_for_a_given_stream_does_not_wait(sim, torch):
    source = """
        torch.free(torch.allocate(200 * MIB))
        assert not waits(lambda: torch.alloc_on(first, 100 * MIB), second)
    """
    run(sim, torch, source)
    assert len(sim.events("free")) == 1 and not sim.events("chunk_free")


def test_a_segment_is_shared_with_another_process(sim, torch):
    exporter = torch.job("""
        torch = import_torch()
        tensor = torch.allocate(40 * MIB)
        fill(tensor, MIB, 7)
        pause(*torch.share(tensor))
        assert read(tensor, MIB) == {9}
    """)
    importer = torch.job("""
        torch = import_torch()
        start()
        tensor = torch.open_shared(sys.argv[1], int(sys.argv[2]))
        assert read(tensor, MIB) == {7}
        fill(tensor, MIB, 9)
    """)
    owner = sim.start(exporter, {"compact": 1})
    sim.run(importer + owner.stdout.readline().split(), {"compact": 1})
    finish(owner)
