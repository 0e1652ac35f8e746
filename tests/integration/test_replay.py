"""`replay`, and the readers behind it."""

import gzip
import json
import os
import pty

import pytest
from support import CLI, DEMO, MIB, TESTS, finish, python, records

RECORDED = TESTS / "data/traces"
PEAKS = {
    "gpt2_train": (56150, 7550358296),
    "llama_lora_varlen": (69739, 9295365720),
    "llama_generate": (129554, 5061625992),
    "resnet_varsize": (37925, 6222097371),
    "moe_train": (35227, 15885999700),
    "two_streams": (3451, 8202977364),
}
RMM = """Thread,Time,Action,Pointer,Size,Stream
1,10:00:00.000001,allocate,0x1000000,3000000,0
2,10:00:00.000002,allocate,0x2000000,1000,0x5a
2,10:00:00.000003,free,0x1000000,3000000,5a
1,10:00:00.000004,allocate failure,(nil),99999999999,0
1,10:00:00.000005,allocate,(nil),0,0
1,10:00:00.000006,allocate,0x1000000,5000000,0
"""


@pytest.fixture
def trace(sim):
    sim.run([DEMO], {"trace_file": "good", "gpu_memory_limit_mb": 1024})
    return (sim.folder / "good").read_text()


def peaks(result):
    (device,) = result["devices"]
    return device["peak_requested"], device["peak_allocated"], device["peak_reserved"]


@pytest.mark.parametrize("job", PEAKS)
def test_recorded_jobs_give_their_known_peaks(sim, job):
    result = sim.cli_json("replay", RECORDED / f"{job}.csv.gz")
    assert (result["events"], peaks(result)[0]) == PEAKS[job]
    sim.cli("check", RECORDED / f"{job}.csv.gz")


def test_under_its_own_flags_a_replay_gives_the_recorded_figures(sim, trace):
    result = sim.cli_json("replay", "good", flags={"auto_growth_chunk_size_in_mb": 512})
    (device,) = result["devices"]
    assert result["exact"] and device["recorded"].items() <= device.items()
    assert device["driver_allocs"] == trace.count('"chunk_alloc"')


def test_under_other_flags_it_predicts_a_real_run(sim, trace):
    sim.run([DEMO], {"trace_file": "other", "gpu_memory_limit_mb": 1024, "auto_growth_chunk_size_in_mb": 64})
    predicted = sim.cli_json("replay", "good", "--set", "auto_growth_chunk_size_in_mb=64")
    assert peaks(predicted) == peaks(sim.cli_json("replay", "other")) != peaks(sim.cli_json("replay", "good"))


@pytest.mark.parametrize(
    ("options", "reason"),
    [(["--capacity", "4MB"], "device_full"), (["--set", "gpu_memory_limit_mb=4"], "limit")],
)
def test_it_names_the_first_failing_event_and_follows_frees_across_threads(sim, options, reason):
    failure = sim.cli_json("replay", "-", *options, status=1, stdin=RMM)["first_failure"]
    assert (failure["line"], failure["size"], failure["requested"], failure["reason"]) == (
        7,
        5000000,
        1000,
        reason,
    )
    assert "-:7: FAILED: event 6" in sim.cli("replay", "-", *options, status=1, stdin=RMM).stdout


def test_devices_are_kept_apart(sim):
    sim.run(
        python("start(0); alloc(MIB); start(1); alloc(3 * MIB)"), {"trace_file": "t"}, {"SIMGPU_DEVICES": 2}
    )
    devices = sim.cli_json("replay", "t", "--capacity", 3)["devices"]
    assert [(device["device"], device["peak_reserved"]) for device in devices] == [(0, MIB), (1, 3 * MIB)]


def test_a_folder_is_read_as_its_traces(sim):
    result = sim.cli_json("replay", RECORDED)
    assert sorted(device["peak_requested"] for device in result["devices"]) == sorted(
        p for _, p in PEAKS.values()
    )


FORMS = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "crlf_and_bom": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "blank_lines": lambda text: text.replace("\n", "\n\n").encode(),
    "no_last_newline": lambda text: text.rstrip().encode(),
}
JSON_FORMS = {
    "pretty": lambda items: "\n".join(json.dumps(item, indent=2) for item in items),
    "array": lambda items: json.dumps(items, indent=1, sort_keys=True),
    "unknown_keys": lambda items: "\n".join(json.dumps(item | {"x": [{"y": "}\\"}]}) for item in items),
}


@pytest.mark.parametrize("form", FORMS)
def test_both_formats_are_known_by_content_in_any_form(sim, trace, form):
    for text in (trace, RMM):
        (sim.folder / "misnamed.csv").write_bytes(FORMS[form](text))
        assert peaks(sim.cli_json("replay", "misnamed.csv")) == peaks(sim.cli_json("replay", "-", stdin=text))


@pytest.mark.parametrize("form", JSON_FORMS)
def test_a_trace_that_a_json_tool_rewrote_still_passes(sim, trace, form):
    rewritten = JSON_FORMS[form](records(sim.folder / "good"))
    assert sim.cli_json("check", "-", stdin=rewritten)["events"] == trace.count("\n") - 1


@pytest.mark.parametrize("cut", [3, 12, 25])
def test_a_torn_last_record_is_left_out(sim, trace, cut):
    result = sim.cli_json("check", "-", stdin=trace[:-cut])
    assert result["events"] == trace.count("\n") - 2 and "cut short" in result["notes"][-2]


def with_line(text, number, line):
    lines = text.splitlines()
    lines[number - 1] = line
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("verb", ["check", "replay"])
@pytest.mark.parametrize(
    ("number", "line", "cause"),
    [
        (1, '{"format":"other"}', "not a growpool trace"),
        (1, '{"format":"growpool-trace","version":99}', "version 99"),
        (1, '{"format":"growpool-trace","version":1,"flags":{"reserve_mb":-1}}', "reserve_mb"),
        (1, "hello", "neither a growpool trace"),
        (5, "hello", "expected a JSON object"),
        (5, '{"seq":4,', "cut short"),
        (5, '{"seq":4,"op":"all', "cut short"),
        (5, '{"seq":4 "op":"alloc"}', "invalid JSON"),
        (5, '{"op":"trim"}', "no seq"),
        (5, '{"seq":4,"op":"alloc","size":1}', "no addr"),
        (5, '{"seq":4,"op":"alloc","addr":"0xzz","size":1}', "addr is not"),
        (5, '{"seq":4,"op":"alloc","addr":"0x200","size":-1}', "size is not"),
        (5, '{"seq":4,"op":"alloc","addr":"0x200","size":1,"dev":64}', "dev is not"),
        (5, '{"format":"growpool-trace","version":1}', "a second trace"),
    ],
)
def test_a_malformed_trace_gets_file_line_and_cause(sim, trace, verb, number, line, cause):
    (sim.folder / "bad").write_text(with_line(trace, number, line))
    message = sim.cli(verb, "bad", status=2).stderr
    assert message.startswith(f"growpool: bad:{number}: ") and cause in message


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1,10:00:00.0,allocate,0x10,12", "5 fields"),
        ("1,10:00:00.0,resize,0x10,12,0", 'Action is "resize"'),
        ("1,10:00:00.0,allocate,0x10,1.2E+10,0", 'Size is "1.2E+10"'),
        ("1,10:00:00.0,allocate,here,12,0", 'Pointer is "here"'),
    ],
)
def test_a_malformed_log_gets_file_line_and_cause(sim, line, cause):
    assert f"-:3: {cause}" in sim.cli("replay", "-", stdin=with_line(RMM, 3, line), status=2).stderr


def test_unreadable_files_are_named_and_the_rest_still_read(sim, trace):
    (sim.folder / "empty").touch()
    (sim.folder / "cut.gz").write_bytes(gzip.compress(trace.encode())[:-200])
    done = sim.cli("check", "missing", "empty", "cut.gz", "good", status=2)
    causes = ["missing: No such file", "empty:1: the file is empty", "gzip data is cut short"]
    assert [cause for cause in causes if cause not in done.stderr] == []
    assert "good: ok" in done.stdout


def test_progress_shows_only_on_a_terminal(sim):
    words = ["replay", RECORDED / "gpt2_train.csv.gz"]
    assert sim.cli(*words).stderr == ""
    ours, theirs = pty.openpty()
    finish(sim.start([CLI, *words], shim=False, stderr=theirs))
    shown = os.read(ours, 4096)
    assert b"% 16384 events" in shown and shown.endswith(b"\r\033[K")


def test_a_gap_is_a_finding_under_any_flags(sim, trace):
    done = sim.cli("replay", "-", "--set", "reserve_mb=1", stdin=with_line(trace, 5, ""), status=1)
    assert "-:6: FAILED: events are missing" in done.stdout


@pytest.mark.parametrize(
    ("flags", "calls"),
    [
        ({"serve_stream_ordered": 1}, "free_async(alloc_async(SIZE, busy), busy), alloc_async(SIZE, other)"),
        ({"serve_stream_ordered": 1}, "free_async(alloc_async(SIZE, busy), busy), try_create(SIZE)"),
        (
            {"free_mode": "ordered", "allocator_strategy": "auto_growth"},
            "free(alloc(SIZE)), try_create(SIZE)",
        ),
    ],
    ids=["another_stream", "another_route", "ordered_free"],
)
def test_a_limit_that_the_job_meets_by_waiting_is_met_in_a_replay(sim, flags, calls):
    job = python(f"""
        start()
        SIZE, busy, other = 600 * MIB, new_stream(), new_stream()
        finish_work = stall(busy)
        {calls}
        finish_work()
    """)
    sim.run_checked(job, flags)
    (device,) = sim.cli_json("replay", "--limit", 800, *sim.traces())["devices"]
    assert (device["recorded"]["peak_reserved"], device["peak_reserved"]) == (1200 * MIB, 600 * MIB)
    assert "would exceed the limit" in sim.cli("replay", "--limit", 500, *sim.traces(), status=1).stdout
