"""Threads, and the waits between them."""

import pytest
from support import PROGRAMS, SANITIZER, STRATEGIES, python

pytestmark = pytest.mark.threaded

SMALL = {"SIMGPU_DEVICES": 2, "SIMGPU_MEMORY_MB": 4096}


def scenario(name):
    return [PROGRAMS / "scenarios", name]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_threads_never_share_a_block(sim, strategy):
    # Without peer access, virtual memory cannot be read with another device current.
    devices = {"SIMGPU_DEVICES": 1 if strategy.startswith("stitched") else 2}
    sim.run_checked(scenario("threads_trade_blocks"), STRATEGIES[strategy], SMALL | devices)
    assert len(sim.events("alloc")) == len(sim.events("free")) == 8 * 300
    assert len({event["thread"] for event in sim.events("alloc")}) == 8


@pytest.mark.parametrize("strategy", ["default", "passthrough"])
def test_an_allocation_passes_a_free_that_waits(sim, strategy):
    sim.run_checked(scenario("allocation_passes_a_waiting_free"), STRATEGIES[strategy], SMALL)


def test_a_refused_request_waits_for_a_free_if_asked(sim):
    job = scenario("refusal_waits_for_another_threads_free")
    sim.run_checked(job, {"gpu_memory_limit_mb": 10, "gpu_allocator_retry_time": 60000}, SMALL)


def test_the_retry_time_runs_out(sim):
    flags = {"gpu_memory_limit_mb": 10, "gpu_allocator_retry_time": 20}
    sim.run_checked(scenario("refusal_is_final"), flags, SMALL)


def test_a_refused_request_waits_for_blocks_freed_in_stream_order(sim):
    sim.run_checked(scenario("refusal_waits_for_held_blocks"), {"gpu_memory_limit_mb": 10}, SMALL)


def test_a_free_that_cannot_wait_holds_its_block_back(sim):
    sim.run_checked(scenario("full_card_during_a_capture"), env={"SIMGPU_MEMORY_MB": 8})
    assert [event.get("held") for event in sim.events("free")] == [True, None, None]


@pytest.mark.parametrize("strategy", ["default", "async_backend", "stitched_ordered"])
def test_a_free_waits_for_a_peer_device(sim, strategy):
    sim.run_checked(scenario("free_waits_for_a_peer"), STRATEGIES[strategy], SMALL)


def test_an_allocation_does_not_wait_for_an_earlier_free_async(sim):
    sim.run_checked(scenario("allocation_does_not_wait"), {"max_idle_mb": 0}, SMALL)


def test_a_capture_begins_beside_a_free_that_waits(machine):
    machine.run_checked(scenario("capture_begins"), env=SMALL)


@pytest.mark.skipif(SANITIZER != "", reason="sanitizers lose track of a cancelled thread's stack and locks")
def test_a_cancelled_thread_keeps_no_lock(sim):
    sim.run_checked(scenario("cancelled_thread"), env=SMALL)


@pytest.mark.parametrize("strategy", ["own_tensors", "stitched_ordered"])
def test_an_ordered_free_neither_blocks_nor_waits_for_later_work(machine, strategy):
    machine.run_checked(scenario("ordered_free"), STRATEGIES[strategy], SMALL)


@pytest.mark.parametrize("limit", [0, 128])
def test_streams_never_share_a_byte(machine, limit):
    flags = {"serve_stream_ordered": 1, "stitch_page_mb": 2, "gpu_memory_limit_mb": limit}
    machine.run_checked(scenario("streams_never_share"), flags, SMALL)
    assert machine.events("alias") and len({event["lane"] for event in machine.events("free")}) > 1


def test_a_stream_waits_for_anothers_memory_only_when_the_pool_cannot_grow(machine):
    machine.run_checked(
        scenario("stream_borrows"), {"serve_stream_ordered": 1, "gpu_memory_limit_mb": 64}, SMALL
    )
    assert len(machine.events("hand_over")) == 1


@pytest.mark.parametrize(
    ("mib", "flags", "card"),
    [(400, {}, 512), (8, {"gpu_memory_limit_mb": 8}, 4096)],
    ids=["large_on_a_full_card", "small_at_the_limit"],
)
def test_a_block_that_a_busy_stream_keeps_reusing_can_still_be_borrowed(sim, mib, flags, card):
    job = python(f"""
        start()
        slow, quick = new_stream(), new_stream()
        free_async(alloc_async(512, quick), quick)
        call("cuStreamSynchronize", quick)
        free_async(alloc_async({mib} * MIB, slow), slow)
        block = alloc_async({mib} * MIB, slow)
        resume = stall(slow)
        free_async(block, slow)
        try:
            alloc_async({mib} * MIB, quick)
        finally:
            resume()
    """)
    card = {"SIMGPU_MEMORY_MB": card, "SIMGPU_CARD": None}
    sim.run_checked(job, {"serve_stream_ordered": 1} | flags, card)
    assert sim.events("hand_over")


def test_what_a_small_free_merged_with_can_still_be_borrowed(sim):
    job = python("""
        start()
        slow, quick, pool = new_stream(), new_stream(), c_void_p()
        free_async(alloc_async(800 * MIB, slow), slow), call("cuStreamSynchronize", slow)
        call("cuDeviceGetDefaultMemPool", byref(pool), 0)
        call("cuMemPoolTrimTo", pool, c_size_t(900 * MIB))  # which only learns that the free is done
        resume = stall(slow)
        free_async(alloc_async(1024, slow), slow)
        alloc_async(512, quick)
        free_async(alloc_async(1024, slow), slow)
        try:
            alloc_async(400 * MIB, quick)
        finally:
            resume()
    """)
    sim.run_checked(job, {"serve_stream_ordered": 1}, {"SIMGPU_MEMORY_MB": 1000, "SIMGPU_CARD": None})
    assert sim.events("hand_over")


def test_pages_split_between_streams_come_together(machine):
    machine.run_checked(
        scenario("pages_split"), {"serve_stream_ordered": 1, "gpu_memory_limit_mb": 64}, SMALL
    )


def test_ordered_frees_stop_short_of_other_processes_and_contexts(sim):
    done = sim.run_checked(scenario("fence_is_drained"), {"free_mode": "ordered"}, SMALL)
    assert done.stderr.count("more than one context") == 1


def test_the_c_api(sim):
    sim.run_checked([PROGRAMS / "api"], {"auto_growth_chunk_size_in_mb": 64}, SMALL)


def test_a_thread_that_grows_the_pool_does_not_read_pytorchs_library_again(sim):
    source = f"""
        import select, shutil, threading
        ctypes.CDLL(shutil.copy({str(PROGRAMS / "libpaddle_symbols.so")!r}, "./libc10_cuda.so"))
        start(), alloc(64 * MIB)
        opens, IN_OPEN = api.inotify_init(), 0x20
        assert api.inotify_add_watch(opens, b"libc10_cuda.so", IN_OPEN) >= 0
        thread = threading.Thread(target=lambda: (start(), alloc(64 * MIB)))
        thread.start(), thread.join()
        assert not select.select([opens], [], [], 0)[0]
    """
    sim.run(python(source), {"compact": 1})
