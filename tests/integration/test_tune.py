"""tune's advice is a shell script, and a job that follows it gets what was promised."""

import os
import pty
import re
import shutil

import pytest
from snapshots import event, free, save, segment
from support import BUILD, CLI, DEMO, MIB, PROGRAMS, TESTS, finish, python

GROWING = python("""
    start()
    for step in range(1, 40):
        free(alloc(step * MIB))
""")


def rerun_with_the_advice(sim, job, *options):
    script = sim.cli("tune", "t", *options).stdout + 'FLAGS_trace_file=again exec "$@"'
    sim.run(["sh", "-ec", script, "sh", *job])
    (device,) = sim.cli_json("replay", "again")["devices"]
    return {
        "peak_reserved": device["peak_reserved"],
        "driver_calls": device["driver_allocs"] + device["driver_frees"] + device["pages_aliased"],
    }


@pytest.mark.parametrize("job", [GROWING, [DEMO]], ids=["growing", "demo"])
@pytest.mark.parametrize(("goal", "key"), [("memory", "peak_reserved"), ("calls", "driver_calls")])
def test_the_promise_is_kept(sim, job, goal, key):
    sim.run(job, {"trace_file": "t"})
    tuned = sim.cli_json("tune", "t", "--for", goal)
    assert rerun_with_the_advice(sim, job, "--for", goal).items() <= tuned["best"].items()
    assert tuned["best"][key] < tuned["recorded"][key]
    assert tuned["best"]["over_floor"] == pytest.approx(tuned["best"]["peak_reserved"] / tuned["floor"] - 1)


def test_within_a_capacity(sim):
    log = TESTS / "data/traces/two_streams.csv.gz"
    free_to_grow, bounded = (
        sim.cli_json("tune", log, "--for", "calls", *more) for more in ([], ["--capacity", 7900])
    )
    assert (
        bounded["floor"]
        <= bounded["best"]["peak_reserved"]
        <= 7900 * MIB
        < free_to_grow["best"]["peak_reserved"]
    )
    assert "no setting serves" in sim.cli("tune", log, "--capacity", "7GB", status=1).stdout


def test_a_flag_that_is_set_is_not_varied(sim):
    log = TESTS / "data/traces/two_streams.csv.gz"
    assert "use_virtual_memory_auto_growth" in sim.cli_json("tune", log)["flags"]
    assert (
        "use_virtual_memory_auto_growth"
        not in sim.cli_json("tune", log, "--set", "use_virtual_memory_auto_growth=0")["flags"]
    )


def test_a_job_that_wastes_nothing_is_left_alone(sim):
    sim.run(python("start(); alloc(MIB)"), {"trace_file": "t"})
    assert sim.cli_json("tune", "t")["lines"] == []


def under(sim, library, env=None):
    shutil.copy(PROGRAMS / "liblayer3.so", sim.folder / library)
    sim.run(
        [*GROWING[:-1], f"import ctypes; ctypes.CDLL('./{library}')\n" + GROWING[-1]],
        {"trace_file": "t"},
        env,
    )
    return sim.cli("tune", "t").stdout


def test_a_paddle_job_gets_growpools_own_names(sim):
    advice = under(sim, "libpaddle.so", {"FLAGS_use_system_allocator": 1})
    assert "export GROWPOOL_" in advice and "FLAGS_" not in advice


def test_a_frameworks_segments_cannot_tell_what_its_tensors_need(sim):
    assert "cannot be known" in under(sim, "libc10_cuda.so")


@pytest.mark.parametrize("is_expandable", [False, True])
def test_a_snapshots_expandable_segments_have_to_go_first(sim, is_expandable):
    events = [event("segment_alloc", 0, 640), event("alloc", 0, 64)]
    segments = [segment(0, 64, -576) | {"is_expandable": is_expandable}]
    save(sim.folder / "job", {"segments": segments, "device_traces": [events]})
    said = sim.cli("tune", "job").stdout
    assert "growpool env --compact" in said and ("take expandable_segments out" in said) == is_expandable


def test_a_snapshot_sets_pytorch_beside_compact(sim):
    events = [
        event("segment_alloc", 0, 64),
        event("alloc", 0, 64),
        *free(0, 64),
        event("segment_alloc", 64, 96),
        event("alloc", 64, 96),
    ]
    save(sim.folder / "wasteful", {"segments": [segment(0, -64), segment(64, 96)], "device_traces": [events]})
    save(sim.folder / "tight", {"segments": [segment(64, 96)], "device_traces": [events[-2:]]})

    tuned = sim.cli_json("tune", "wasteful")
    assert (tuned["recorded"]["peak_reserved"], tuned["best"]["peak_reserved"], tuned["helps"]) == (
        160 * MIB,
        96 * MIB,
        True,
    )
    on_path = {"PATH": f"{CLI.parent}:/usr/bin:/bin"}
    script = sim.cli("tune", "wasteful").stdout + "echo $GROWPOOL_COMPACT"
    assert sim.run(["sh", "-ec", script], env=on_path, shim=False).stdout == "true\n"
    assert "would not help" in sim.cli("tune", "tight").stdout


def test_many_ranks_get_one_set_of_lines(sim):
    for name, job in (("a.jsonl", GROWING), ("b.jsonl", [DEMO])):
        sim.run(job, {"trace_file": name})
    largest = max(sim.cli_json("tune", ".")["traces"], key=lambda each: each["recorded"]["peak_reserved"])
    assert [line for line in sim.cli("tune", ".").stdout.splitlines() if line[0] != "#"] == largest["lines"]


def test_the_lines_outrank_the_flags_of_the_recording(sim):
    given = {"GROWPOOL_AUTO_GROWTH_CHUNK_SIZE_IN_MB": 1000}
    sim.run(GROWING, {"trace_file": "t"}, given)
    tuned = sim.cli_json("tune", "t")
    sim.run(
        ["sh", "-ec", "\n".join([*tuned["lines"], 'exec "$@"']), "sh", *GROWING],
        {"trace_file": "again"},
        given,
    )
    assert sim.cli_json("report", "again")["devices"][0]["peak_reserved"] == tuned["best"]["peak_reserved"]


@pytest.fixture
def churned(sim):
    """A trace that is long enough for most replays to be cut short."""
    sim.run([BUILD / "tools/bench/churn", 20_000, 300], {"trace_file": "t", "trace_buffer_kb": 64})
    return "t"


@pytest.mark.threaded
def test_the_winners_do_not_depend_on_the_cores(sim, churned):
    one_core = ["taskset", "--cpu-list", min(os.sched_getaffinity(0)), CLI, "tune", churned]
    assert sim.run(one_core, shim=False).stdout == sim.cli("tune", churned).stdout


def test_no_setting_that_was_dropped_early_would_have_won(sim, churned):
    def cost(*settings):
        options = [word for each in settings for word in ("--set", each)]
        (device,) = sim.cli_json("replay", churned, *options)["devices"]
        return device["peak_reserved"], device["driver_allocs"] + device["driver_frees"]

    costs = [
        cost(f"auto_growth_chunk_size_in_mb={step}", f"free_when_no_cache_hit={frees}")
        for step in (0, 2, 8, 32, 128)
        for frees in (0, 1)
    ]
    leanest, quietest = (
        sim.cli_json("tune", churned, "--for", goal, "--set", "use_virtual_memory_auto_growth=0")["best"]
        for goal in ("memory", "calls")
    )
    assert leanest["peak_reserved"] <= 1.005 * min(costs)[0]
    assert (quietest["driver_calls"], quietest["peak_reserved"]) <= min(each[::-1] for each in costs)


def test_progress_counts_every_replay_and_never_goes_back(sim, churned):
    ours, theirs = pty.openpty()
    done = finish(sim.start([CLI, "tune", churned], shim=False, stderr=theirs))
    rounds = [
        [tuple(map(int, bar)) for bar in re.findall(r"(\d+)% (\d+) of (\d+) replays", shown)]
        for shown in os.read(ours, 1 << 16).decode().split("\033[K")
        if "replays" in shown
    ]
    for bars in rounds:
        assert bars == sorted(bars) and bars[-1] == (100, bars[0][2], bars[0][2])
        assert all(percent >= 100 * finished // count - 1 for percent, finished, count in bars)
    assert f"{sum(bars[0][2] for bars in rounds)} settings tried" in done.stdout


def test_it_needs_no_folder_to_write_in(sim, churned):
    assert sim.cli("tune", churned, env={"TMPDIR": "missing"}).stdout == sim.cli("tune", churned).stdout
