"""trace_max_mb: the newest events, and the state that they start from."""

import gzip
import json
import signal
import time

import pytest
from support import MIB, PROGRAMS, SHIM, STRATEGIES, finish, python, records

MOST = 256 * 1024
FLAGS = {"trace_max_mb": "256KB", "trace_file": "t.jsonl", "trace_stacks": "python"}
JOB = python("""
    start()
    api.growpool_push_scope(b"weights")
    kept = [alloc(3 * MIB) for _ in range(5)], try_create(2 * MIB)
    api.growpool_pop_scope()
    stream, block = c_void_p(), c_uint64()
    call("cuStreamCreate", byref(stream), 1)
    for step in range(1500):
        blocks = [alloc((1 + (step + n) % 7) * MIB) for n in range(3)]
        call("cuMemAllocAsync", byref(block), c_size_t(MIB), stream if step % 2 else None)
        call("cuMemFreeAsync", block, stream if step % 2 else None)
        free(blocks[0]), free(blocks[2])
        call("cuMemFreeAsync", c_uint64(blocks[1]), stream)
    call("cuCtxSynchronize")
    alloc(100 * MIB)
    try_alloc(1 << 40)
""")


def disk_used(sim):
    return sum(path.stat().st_size for path in sim.folder.glob("t.*"))


@pytest.mark.parametrize("strategy", ["default", "shared_chunks", "stitched_ordered", "own_tensors"])
def test_every_verb_works_on_what_is_left(sim, strategy):
    sim.run(JOB, FLAGS | STRATEGIES[strategy])
    assert MOST // 2 < disk_used(sim) <= MOST and records(sim.folder / "t.jsonl")[0]["part"] > 5

    checked = sim.cli_json("check", "t.jsonl")
    assert checked["live_bytes"] == 117 * MIB and checked["clean_end"]
    assert any("are gone" in note for note in checked["notes"])
    (device,) = sim.cli_json("report", "t.jsonl")["devices"]
    assert {each["name"]: each["bytes"] for each in device["at_peak"]["by_scope"]}["weights"] == 17 * MIB
    assert "(no stack)" not in [each["name"] for each in device["at_peak"]["by_site"]]
    assert (
        sim.cli_json("replay", "t.jsonl")["devices"][0]["peak_requested"]
        == device["peak_requested"]
        == 117 * MIB
    )
    assert sim.cli_json("explain", "t.jsonl", status=1)["last_refusal"]["size"] == 1 << 40
    sim.cli("tune", "t.jsonl"), sim.cli("diff", "t.jsonl", "t.jsonl", "--tolerance", "0%")
    sim.cli("merge", "t.jsonl", "-o", "merged"), sim.cli("export", "t.jsonl", "--json", "-o", "array")
    for copy in ("merged", "array"):
        assert sim.cli_json("check", copy)["events"] == checked["events"]


@pytest.mark.threaded
def test_a_part_is_whole_before_the_next_begins_however_slow_the_disk(sim):
    preload = {"LD_PRELOAD": f"{PROGRAMS / 'libslow_disk.so'}:{SHIM}"}
    sim.run(JOB, FLAGS | {"trace_max_mb": 1, "trace_buffer_kb": 128}, preload)
    earlier, latest = records(sim.folder / "t.jsonl.old"), records(sim.folder / "t.jsonl")
    assert earlier[-1]["seq"] + 1 == latest[0]["first_seq"]
    assert sim.cli_json("check", "t.jsonl")["clean_end"]


def test_the_earlier_part_is_read_if_it_is_there_and_is_this_traces(sim):
    (sim.folder / "t.json.old").write_text("precious")
    sim.run(JOB, FLAGS | {"trace_file": "t.json", "trace_buffer_kb": 16})
    earlier = sim.folder / json.loads((sim.folder / "t.json").read_text())[0]["previous"]
    assert (sim.folder / "t.json.old").read_text() == "precious" and json.loads(earlier.read_text())

    def events():
        checked = sim.cli_json("check", "t.json")
        assert checked["live_bytes"] == 117 * MIB
        return checked["events"]

    both, text = events(), earlier.read_bytes()
    earlier.write_bytes(text.replace(b'"pid":', b'"pid":1', 1))
    alone = events()
    earlier.unlink()
    assert events() == alone < both
    earlier.with_name(earlier.name + ".gz").write_bytes(gzip.compress(text))
    assert events() == both


def test_two_parts_from_the_start_still_replay_exactly(sim):
    sim.run(python("start(); [free(alloc(n + 1)) for n in range(600)]"), FLAGS)
    assert records(sim.folder / "t.jsonl")[0]["part"] == 2 and sim.cli_json("replay", "t.jsonl")["exact"]


def test_live_blocks_are_never_dropped_to_keep_the_bound(sim):
    done = sim.run(python("start(); [alloc(512) for _ in range(3000)]"), FLAGS)
    assert done.stderr.count("passes trace_max_mb") == 1
    assert sim.cli_json("check", "t.jsonl")["live_blocks"] == 3000


def test_a_trace_that_is_moved_away_is_left_alone(sim):
    job = python("""
        start(), alloc(1)
        os.rename("t.jsonl", "saved"), open("t.jsonl", "w").write("precious")
        [free(alloc(512)) for _ in range(3000)]
    """)
    sim.run(job, FLAGS)
    assert (sim.folder / "t.jsonl").read_text() == "precious"
    sim.cli("check", "saved", "t.1.jsonl")


def test_an_earlier_part_that_is_moved_away_leaves_its_name_to_others(sim):
    job = python("""
        start()
        [free(alloc(512)) for _ in range(1500)]
        os.rename("t.jsonl.old", "saved"), open("t.jsonl.old", "w").write("precious")
        [free(alloc(512)) for _ in range(1500)]
    """)
    sim.run(job, FLAGS)
    assert (sim.folder / "t.jsonl.old").read_text() == "precious"
    assert any("earlier part" in note for note in sim.cli_json("check", "t.jsonl")["notes"])


@pytest.mark.parametrize("strategy", ["nothing_idle", "stitched"])
def test_a_peak_among_the_lost_events_still_counts(sim, strategy):
    job = python("start(); free(alloc(int(sys.argv[1]) * MIB)); [free(alloc(512)) for _ in range(3000)]")
    for name, spike in (("calm", 2), ("spike", 500)):
        sim.run([*job, spike], FLAGS | STRATEGIES[strategy] | {"trace_file": name})
    assert "(500.00 MiB) reserved" in sim.cli("check", "spike", "--max-peak", 499, status=1).stdout
    assert "peaked higher: at 500.00 MiB live" in sim.cli("report", "spike").stdout
    compared = sim.cli_json("diff", "calm", "spike", "--tolerance", "1%", status=1)
    assert compared["devices"][0]["peak_requested"]["change"] == 498 * MIB
    assert any("are gone" in each["note"] for each in compared["notes"])
    (row,) = sim.cli_json("merge", "spike", "spike.old")["attempts"][0]["ranks"]
    assert row["peak_requested"] == 500 * MIB


def test_tune_claims_no_gain_over_chunks_from_the_lost_events(sim):
    sim.run(python("start(); free(alloc(500 * MIB)); [free(alloc(MIB)) for _ in range(3000)]"), FLAGS)
    tuned = sim.cli_json("tune", "t.jsonl")
    assert not tuned["helps"] and tuned["recorded"]["peak_reserved"] == MIB
    assert any("empty pool" in note for note in tuned["notes"])


def test_200_kills_at_random_moments_leave_200_readable_traces(sim):
    for number in range(200):
        name = f"t.{number}.json" + "l" * (number % 2)
        flags = {
            "trace_file": name,
            "trace_max_mb": "32KB" if number % 4 < 3 else 0,
            "trace_buffer_kb": (0, 1, 64)[number % 3],
        }
        job = sim.start([PROGRAMS / "scenarios", "allocate_until_killed"], flags)
        job.stdout.readline()
        time.sleep(number * 37 % 200 / 1e5)
        job.kill()
        finish(job, -signal.SIGKILL)
    assert len(sim.cli_json("check", ".")["traces"]) == 200


def test_the_cap_on_distinct_stacks_counts_their_names(sim):
    """Each stack has 100 new Python frames, whose names are 2 KB: 300 MB in all."""
    source = """
        import types
        start()
        code = (lambda rest: rest[0](rest[1:])).__code__
        for stack in range(1500):
            names = [f"{stack}.{frame}".rjust(1000, "x") for frame in range(100)]
            codes = [code.replace(co_filename=f"{name}.py", co_name=name) for name in names]
            first, *rest = [types.FunctionType(each, {}) for each in codes]
            first([*rest, lambda _: free(alloc(1))])
    """
    done = sim.run(python(source), {"track_tensors": 1, "trace_stacks": "python"})
    assert "distinct stacks take 256.00 MiB; new ones are left out" in done.stderr
