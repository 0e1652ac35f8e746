"""Files that hold less than a whole recording, or something else; and figures that must agree."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import tarfile

import pytest
from snapshots import event, frames, free, mid_run, save, segment
from support import MIB, TESTS, python, records

TRACE = TESTS / "data/version1/trace.jsonl"
RECORDED = TESTS / "data/oom_two_streams.pickle"
LOG = b"Thread,Time,Action,Pointer,Size,Stream\n1,00:00:01.0,allocate,0x1000,512,0\n"


def steps(*skipped):
    """Frees 10 MiB from before the recording, then uses a segment and a block of 10 MiB, 30 times."""
    step = [
        event("segment_alloc", 100, 20),
        event("alloc", 100, 10, frames=frames(10)),
        *free(100, 10),
        event("segment_free", 100, 20),
    ]
    events = [each for each in free(0, 10) + step * 30 if each["action"] not in skipped]
    return {"segments": [segment(0, -10, 2)], "device_traces": [events]}


@pytest.mark.parametrize("skipped", ["free_requested", "free_completed"])
def test_either_event_of_a_free_is_enough(sim, skipped):
    save(sim.folder / "s", steps(skipped))
    (device,) = sim.cli_json("report", "s")["devices"]
    assert (device["peak_requested"], device["live_at_end"], device["growing"]) == (12 * MIB, 2 * MIB, [])
    (device,) = sim.cli_json("replay", "s", "--set", "allocator_strategy=passthrough")["devices"]
    assert device["peak_reserved"] == 12 * MIB
    sim.cli("check", "s")


@pytest.mark.parametrize(
    ("skipped", "cause"), [(["alloc"], "allocations"), (["free_requested", "free_completed"], "frees")]
)
def test_a_history_without_allocations_or_frees_gives_no_peak(sim, skipped, cause):
    save(sim.folder / "s", steps(*skipped))
    assert f"leaves out the {cause}" in sim.cli("report", "s", status=2).stderr


@pytest.mark.parametrize("skipped", ["segment_alloc", "segment_free", "snapshot"])
def test_a_history_without_segments_says_so(sim, skipped):
    save(sim.folder / "s", steps(skipped))
    assert ("reserved bytes may be too high" in sim.cli("report", "s").stdout) == (skipped != "snapshot")


def test_no_verb_takes_one_moment_for_a_history(sim):
    save(sim.folder / "s", {"segments": [segment(0, 10, -10)], "device_traces": [[]]})
    sim.cli("export", "s", "--json", "-o", "exported")
    for name in ("s", "exported"):
        for verb in ("report", "explain", "check", "replay", "tune", "merge"):
            done = sim.cli(verb, name)
            assert "no history" in done.stdout + done.stderr and "no request was" not in done.stdout, verb
        assert sim.cli_json("explain", name)["refusals"] is None
        assert "no history" in sim.cli("check", name, "--max-peak", "1GB", status=1).stdout
        assert "no history" in sim.cli("diff", name, name, "--tolerance", "1%", status=1).stdout


@pytest.mark.parametrize("style", [{}, {"indent": 2, "sort_keys": True}], ids=["compact", "pretty"])
def test_a_snapshot_as_json_gives_what_its_pickle_does(sim, style):
    for snapshot in (pickle.loads(RECORDED.read_bytes()), mid_run(), mid_run()["segments"]):
        expected = sim.cli_json("report", save(sim.folder / "s", snapshot))
        (sim.folder / "s").write_text(json.dumps(snapshot, **style))
        assert sim.cli_json("report", sim.folder / "s") == expected


@pytest.mark.parametrize("nuls", [1, 20 * MIB])
@pytest.mark.parametrize(
    "text",
    [TRACE.read_bytes(), TRACE.read_bytes()[:-20], LOG, LOG + b"1,00:0"],
    ids=["trace", "torn", "log", "torn_log"],
)
def test_nuls_that_a_crash_left_at_the_end_are_no_part_of_the_file(sim, text, nuls):
    (sim.folder / "t").write_bytes(text)
    expected = sim.cli_json("report", "t")
    with open(sim.folder / "t", "ab") as file:
        file.truncate(len(text) + nuls)
    assert sim.cli_json("report", "t") == expected


@pytest.mark.parametrize("nuls", [1, MIB])
def test_text_after_nuls_is_not_dropped_in_silence(sim, nuls):
    lines = TRACE.read_bytes().splitlines(keepends=True)
    (sim.folder / "t").write_bytes(b"".join([*lines[:5], bytes(nuls), *lines[5:]]))
    assert "t:6: NUL bytes interrupt" in sim.cli("check", "t", status=2).stderr


def test_an_unknown_op_is_not_dropped_in_silence(sim):
    (sim.folder / "t").write_text(TRACE.read_text().replace('"op":"alloc"', '"op":"Alloc"', 1))
    assert "does not know are left out" in sim.cli("report", "t").stdout
    assert "does not know" not in sim.cli("report", TRACE).stdout


def tar(form):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=form) as opened:
        opened.add(TRACE, "trace.jsonl")
    return archive.getvalue()


FOREIGN = {
    "profiler": (b'{"schemaVersion": 1, "traceEvents": []}', "PyTorch's profiler; give a trace from"),
    "chrome_array": (b'[{"name": "x", "ph": "i"}]', "a Chrome trace"),
    "rmm_debug": (
        b"[info][77][09:00:00:000001] ----- RMM LOG BEGIN [PTDS DISABLED] -----\n",
        "debug log; give",
    ),
    "rmm_errors": (b"[    77][09:00:00:000001][error ] [A][Stream 0x1][Upstream 512B]\n", "debug log; give"),
    "xz": (lzma.compress(LOG), "`xz -dc`"),
    "bzip2": (bz2.compress(LOG), "`bzip2 -dc`"),
    "zstd": (b"\x28\xb5\x2f\xfd\x20\x01\x09\x00\x00x", "`zstd -dc`"),
    "gzip_twice": (gzip.compress(gzip.compress(LOG)), "gzipped twice"),
    "tar": (tar(tarfile.GNU_FORMAT), "`tar -xf`"),
    "tgz": (gzip.compress(tar(tarfile.PAX_FORMAT)), "`tar -xf`"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "`git lfs pull`"),
    "other_log": (b"[rank0] step 1\n", "neither a growpool trace"),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_another_type_of_file_is_named(sim, name):
    contents, advice = FOREIGN[name]
    (sim.folder / "f").write_bytes(contents)
    (line,) = sim.cli("report", "f", status=2).stderr.splitlines()
    assert advice in line


def test_our_own_outputs_are_named(sim):
    sim.cli("export", TRACE, "-o", "chrome"), sim.cli("report", TRACE, "--html", "page")
    assert "`growpool export`" in sim.cli("report", "chrome", status=2).stderr
    assert "a web page" in sim.cli("report", "page", status=2).stderr


@pytest.mark.parametrize("verb", ["check", "replay", "report", "explain", "tune"])
@pytest.mark.parametrize("count", [1, 2])
def test_a_saved_result_is_not_taken_for_a_damaged_trace(sim, verb, count):
    (sim.folder / "job").mkdir()
    for number in range(count):
        (sim.folder / f"job/{number}.jsonl").write_bytes(TRACE.read_bytes())
    result = sim.cli(verb, "job", "--json", status=int(verb == "explain")).stdout
    (sim.folder / "job/result.json").write_text(result)

    assert "a result of a verb's --json" in sim.cli("check", "job/result.json", status=2).stderr
    assert "skipping job/result.json" in sim.cli("check", "job").stderr


def test_a_peak_is_never_later_than_the_end(sim):
    header, *events = records(TRACE)
    late = [each | {"time_ns": each["time_ns"] + 5 * 10**9} for each in events]
    result = sim.cli_json("report", sim.write_records("t", [header, *late]))
    assert 5 * 10**9 < result["devices"][0]["peak_time_ns"] <= result["duration_ns"] <= late[-1]["time_ns"]
    assert "events over 5." in sim.cli("report", "t").stdout


def test_every_verb_counts_refused_requests_and_not_attempts(sim):
    job = """
        start(), alloc(40 * MIB)
        for _ in range(3):
            block = c_uint64()
            call("cuMemAllocAsync", byref(block), c_size_t(10 * MIB), None)
            call("cuMemFreeAsync", block, None)
            assert not try_alloc(30 * MIB)
    """
    sim.run(python(job), {"trace_file": "trace.jsonl", "gpu_memory_limit_mb": 64, "serve_stream_ordered": 1})
    assert len(sim.events("alloc_failed")) > len(sim.events("refusal")) == 3
    name = "trace.jsonl"
    (device,) = sim.cli_json("replay", name)["devices"]
    assert device["refusals"] == device["recorded"]["refusals"] == 3
    assert sim.cli_json("report", name)["devices"][0]["refusals"] == 3
    assert sim.cli_json("explain", name, status=1)["refusals"] == 3
    assert "refused requests 3 3" in " ".join(sim.cli("replay", name).stdout.split())
    assert " 3 request(s) were refused" in sim.cli("replay", name, "--limit", "1GB").stdout
    assert " 3 request(s) were refused" in sim.cli("check", name).stdout
    assert "its 3 refused request(s)" in sim.cli("tune", name).stdout

    tight = sim.cli("replay", name, "--limit", "45", status=1).stdout
    assert "refused requests 3 3" in " ".join(tight.split()) and "3 request(s) fail in all" in tight
