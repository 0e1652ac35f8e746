"""Threads, and the waits between them."""

import pytest
from support import PROGRAMS, STRATEGIES

pytestmark = pytest.mark.threaded

SMALL = {"SIMGPU_DEVICES": 2, "SIMGPU_MEMORY_MB": 4096}


def scenario(name):
    return [PROGRAMS / "scenarios", name]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_threads_never_share_a_block(sim, strategy):
    sim.run_checked(scenario("threads_trade_blocks"), STRATEGIES[strategy], SMALL)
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
    sim.run_checked(scenario("refusal_stands"), flags, SMALL)


def test_a_refused_request_waits_for_blocks_freed_in_stream_order(sim):
    sim.run_checked(scenario("refusal_waits_for_held_blocks"), {"gpu_memory_limit_mb": 10}, SMALL)


def test_a_free_that_cannot_wait_holds_its_block_back(sim):
    sim.run_checked(scenario("full_card_during_a_capture"), env={"SIMGPU_MEMORY_MB": 8})
    assert [event.get("held") for event in sim.events("free")] == [True, None, None]


@pytest.mark.parametrize("strategy", ["default", "async_backend"])
def test_a_free_waits_for_a_peer_device(sim, strategy):
    sim.run_checked(scenario("free_waits_for_a_peer"), STRATEGIES[strategy], SMALL)


def test_the_c_api(sim):
    sim.run_checked([PROGRAMS / "api"], {"auto_growth_chunk_size_in_mb": 64}, SMALL)
