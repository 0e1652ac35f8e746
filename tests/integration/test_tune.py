"""tune's advice is a shell script, and a job that follows it gets what was promised."""

import shutil

import pytest
from snapshots import event, free, save, segment
from support import CLI, DEMO, MIB, PROGRAMS, TESTS, python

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
