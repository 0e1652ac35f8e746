"""A member that lacks room gets the others' idle memory, or waits; and the tools show what happened."""

import json
import textwrap
import time

import pytest
from groups import SERVE
from support import MIB, PROGRAMS, ROOT, STRATEGIES, python, records

PATIENT = {"group_wait_ms": 30_000}
TRACED = {"trace_file": "trace.%p.jsonl"}
KEEP_ALL = (
    "(pool := c_void_p(), call('cuDeviceGetDefaultMemPool', byref(pool), 0),"
    " call('cuMemPoolSetAttribute', pool, 4, byref(c_uint64(-1)))) and "
)
ASYNC_PAIR = KEEP_ALL + "free_async(alloc_async(600 * MIB)) or call('cuCtxSynchronize')"
IDLE_MEMORY = {
    "default": ({}, "free(alloc(600 * MIB))"),
    "preallocated": (STRATEGIES["two_classes"] | {"large_pool_pre_alloc_in_mb": 600}, "free(alloc(2 * MIB))"),
    "stitched": ({"use_virtual_memory_auto_growth": 1}, "free(alloc(600 * MIB))"),
    "our_stream_ordered": ({"serve_stream_ordered": 1}, ASYNC_PAIR),
    "drivers_stream_ordered": ({}, ASYNC_PAIR),
}


def assert_traces_replay_exactly(sim):
    for trace in sim.traces():
        assert "replay" in sim.cli("check", trace).stdout


@pytest.mark.threaded
@pytest.mark.parametrize("pool", IDLE_MEMORY)
def test_a_member_gets_the_idle_memory_of_anothers_pool(group, sim, pool):
    flags, action = IDLE_MEMORY[pool]
    idle, needy = group.member(**flags | TRACED), group.member(**flags | PATIENT | TRACED)
    idle(action)
    assert idle("stats()['reserved']") >= 600 * MIB
    needy(action), needy("take(900)")
    assert needy("stats()['requested']") == 900 * MIB and idle("stats()['reserved']") == 0
    idle.end(), needy.end()
    assert_traces_replay_exactly(sim)


def test_with_no_limit_the_members_share_the_card(group):
    card = {"SIMGPU_MEMORY_MB": 1000}
    idle, needy = (group.member(env=card, job_limit_mb=0, **PATIENT) for _ in range(2))
    idle("free(alloc(600 * MIB))")
    assert needy("take(600)") and not needy("take(600)")


def test_a_reserve_is_not_given_back(group):
    group.member(holding=1, reserve_mb=600)
    assert not group.member(group_wait_ms=150)("take(600)")


def test_idle_chunks_stay_while_their_context_is_busy_and_go_when_it_is_done(group):
    busy, needy = group.member(), group.member(**PATIENT)
    busy("free(alloc(600 * MIB)), bool(finish := stall(new_stream()))")
    needy.send("take(600)")
    assert busy("time.sleep(0.2) or stats()['reserved']") == 600 * MIB
    busy("finish()")
    assert needy.hear()


@pytest.mark.parametrize("event", ["free", "death"])
def test_a_member_waits_for_a_neighbour(group, event):
    holder, needy = group.member(holding=600), group.member(**PATIENT)
    needy.send("take(600)")
    while not any(member["waiting"] for member in group.shown()[0]["members"]):
        pass
    holder("free(blocks.pop())") if event == "free" else holder.kill()
    assert needy.hear()


def test_a_member_waits_for_the_driver_to_free_what_its_last_neighbour_held(group):
    """That comes after the kernel has dropped the dead member's lock. An outsider stands in for it."""
    options = {"env": {"SIMGPU_MEMORY_MB": 1000}, "job_limit_mb": 0}
    holder, outsider = group.member(100, **options), group.member(600, group="other", **options)
    needy = group.member(100, **options | PATIENT)
    needy.send("take(600)")
    while not any(member["waiting"] for member in group.shown()[1]["members"]):
        pass
    holder.kill(), time.sleep(0.4), outsider.kill()
    assert needy.hear()


def test_a_stopped_member_delays_a_request_only_for_the_wait_and_a_retry_less(group):
    holder, needy = group.member(), group.member(group_wait_ms=1000)
    holder("free(alloc(600 * MIB))"), holder.stop()
    (served, first), (_, second) = needy("timed(take, 600), timed(take, 600)")
    assert not served and 1 <= first < 3 and second < 1


def test_a_request_that_is_retried_after_the_wait_still_asks_for_idle_memory(group):
    holder = group.member(holding=600, idle_timeout_ms=600_000)
    needy = group.member(group_wait_ms=10, gpu_allocator_retry_time=20_000)
    needy.send("take(600)")
    holder("time.sleep(0.5), free(blocks.pop())")
    assert needy.hear()


def test_a_request_that_could_never_fit_does_not_wait(group):
    group.member(holding=100)
    served, seconds = group.member(holding=500, **PATIENT)("timed(take, 600)")
    assert not served and seconds < 10


def test_of_two_that_wait_for_each_other_the_later_gives_up_at_once(group):
    first, second = group.member(holding=500, **PATIENT), group.member(holding=500, **PATIENT)
    first.send("take(500)")
    served, seconds = second("timed(take, 500)")
    assert not served and seconds < 10
    second("free(blocks[0])")
    assert first.hear()


# A library of CuPy's name, and the two calls by which its cache is emptied.
CUPY = """
import shutil, threading, types
os.makedirs("cupy/cuda"), shutil.copy(sys.argv[1], "cupy/cuda/memory.so")
ctypes.CDLL("./cupy/cuda/memory.so")
cupy = sys.modules["cupy"] = types.ModuleType("cupy")
cupy.get_default_memory_pool = lambda: cupy
cupy.free_all_blocks = lambda: cached and free(cached.pop())
start()
cached = [alloc(600 * MIB)]
"""


def cupy_member(group, source="", **options):
    """It has 600 MiB cached."""
    job = python(CUPY + textwrap.dedent(source) + SERVE)
    member = group.start([*job, PROGRAMS / "libpaddle_symbols.so"], **options)
    assert member("True")
    return member


def test_a_quiet_cupy_process_gives_back_its_cache(group):
    cupy_member(group)
    assert group.member(**PATIENT)("take(600)")


def test_a_capture_that_begins_while_a_cache_is_emptied_is_not_invalidated(group):
    source = """
        emptying, capturing = threading.Event(), threading.Event()
        cupy.free_all_blocks = lambda: (emptying.set(), capturing.wait(), cached and free(cached.pop()))

        def capture():
            stream = new_stream()
            emptying.wait(), call("cuStreamBeginCapture_v2", stream, 0), capturing.set()
            wait_until(lambda: not cached), time.sleep(0.05)
            return driver.cuStreamEndCapture(stream, byref(c_void_p()))
    """
    capturing, needy = cupy_member(group, source), group.member(**PATIENT)
    needy.send("take(600)")
    assert capturing("capture()") == 0 and needy.hear()


def test_a_thread_can_fork_while_pythons_exit_handlers_run(group):
    source = """
        import atexit
        stopping = threading.Event()
        forking = threading.Thread(target=lambda: (stopping.wait(), os.fork() or os._exit(0)), daemon=True)
        forking.start()
        atexit.register(lambda: (stopping.set(), forking.join(1), os._exit(forking.is_alive())))
    """
    ending = cupy_member(group, source)
    assert group.member(**PATIENT)("take(600)")
    ending.end()


def test_the_threads_of_two_devices_never_run_python_at_once(group):
    source = """
        start(1), cached.append(alloc(600 * MIB))
        registrations = []
        os.register_at_fork = lambda **_: (registrations.append(1), time.sleep(0.3))
    """
    devices = {"SIMGPU_DEVICES": 2}
    quiet = cupy_member(group, source, env=devices)
    needy = [group.member(env=devices, **PATIENT) for _ in range(2)]
    for device, each in enumerate(needy):
        each.send(f"start({device}) and take(600)")
    assert all(each.hear() for each in needy) and quiet("registrations") == [1]


def test_no_cache_is_emptied_in_a_context_that_ended_during_the_wait_for_the_gil(group):
    source = """
        flushes = []
        cupy.free_all_blocks = lambda: flushes.append(1)

        def reset_with_gil_held():
            sys.setswitchinterval(30)
            ctypes.PyDLL(None).usleep(1_000_000)
            ctypes.PyDLL("libcuda.so.1").cuDevicePrimaryCtxReset_v2(0)
            time.sleep(0.1)
            return flushes
    """
    resetting, needy = cupy_member(group, source), group.member(**PATIENT)
    resetting.send("reset_with_gil_held()")
    assert needy("take(600)") and resetting.hear() == []


@pytest.mark.parametrize("strategy", ["default", "shared_chunks", "arenas", "stitched", "reserve"])
def test_explain_names_the_members_and_the_trace_replays_exactly(group, sim, strategy):
    holder = group.member(holding=600)
    refused = group.member(holding=100, dump_file="dump.json", **STRATEGIES[strategy] | TRACED)
    assert refused("take(200), free(blocks.pop()), take(600)") == [True, None, False]
    assert f"in group team, process {holder.pid} (" in refused.end()
    assert_traces_replay_exactly(sim)

    (trace,) = sim.traces()
    for source in (trace, "dump.json"):
        last = sim.cli_json("explain", source, status=1)["last_refusal"]
        assert (last["reason"], last["verdict"]) == ("limit", "other_process")
        assert [(each["pid"], each["held"]) for each in last["group"]["largest"]] == [(holder.pid, 600 * MIB)]
    assert sim.cli_json("explain", trace, status=1)["remedies"] == []
    text = sim.cli("explain", trace, status=1).stdout
    assert "600.00 MiB in the group's other members" in text and "over the group's limit of 1.00 GiB" in text
    schema = json.loads((ROOT / "docs/growpool.schema.json").read_text())
    refusal = next(event for event in records(trace) if event.get("op") == "refusal")
    pytest.importorskip("jsonschema").validate(refusal, schema)


def test_a_job_that_passes_its_limit_alone_is_told_which_flag_to_raise(group):
    member = group.member(holding=600)
    member("take(600)")
    assert "raise job_limit_mb" in member.end()


def test_top_shows_each_share_and_the_cards_own_figure(group, sim):
    context = {"SIMGPU_CONTEXT_MB": 50}
    first, second = group.member(600, context), group.member(100, context)
    group.member(1, context, group="other")
    group.member(1).kill()
    other, team = group.shown()
    shares = [(member["pid"], member["held"] / MIB) for member in team["members"]]
    assert shares == [(first.pid, 600), (second.pid, 100)] and other["name"] == "other"
    assert [team[key] / MIB for key in ("held", "limit", "card_used")] == [700, 1024, 851]
    text = sim.cli("top", "--once", first.pid).stdout
    assert (
        "holds 700.00 MiB of 1.00 GiB; the card has 851.00 MiB in use" in text and "group other" not in text
    )
