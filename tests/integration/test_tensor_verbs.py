"""What check, report, diff, merge and export make of tensor events, with a stand-in for PyTorch."""

import csv
import json

import pytest
from support import MIB, python, records, with_tensors

TRACKED = {"track_tensors": 1}

# The blocks peak at 53 MiB, at the end. The tensors peak at 12 MiB, beside 3 MiB of another library.
JOB = with_tensors("""
    def make(at, size):
        torch.report_tensor(c_uint64(at), c_uint64(size), 1, 0)
    start()
    other = alloc(3 * MIB)
    segment = alloc(20 * MIB)
    make(segment, 8 * MIB)
    make(segment + 10 * MIB, int(sys.argv[1]) * MIB)
    tensor(segment, -8 * MIB)
    late = alloc(30 * MIB)
""")
MAKE = "<string>:6 (make)"

LOOP = with_tensors("""
    start(); at = alloc(64 * MIB)
    for step in range(1, 301):
        tensor(at, MIB)
        if sys.argv[1] == "leak":
            torch.report_tensor(c_uint64(at + MIB + 512 * step), 512, 1, 0)
        tensor(at, -MIB)
    for step in range(1, 301 * (sys.argv[1] == "leak")):
        tensor(at + MIB + 512 * step, -512)
    free(at)
""")


def record(sim, job, *words, name="t", flags=TRACKED, env=None):
    sim.run([*job, *words], flags | {"trace_file": name}, env)
    return name


def first(events, op):
    return next(event for event in events if event.get("op") == op)


def repeat(events, op):
    events.insert(events.index(first(events, op)), dict(first(events, op)))


def move(events, op, by):
    event = first(events, op)
    event["addr"] = hex(int(event["addr"], 16) + by)


def free_segment(events):
    early = first(events, "segment") | {"op": "free", "api": "cuMemFree", "stream": "0x0"}
    events.insert(events.index(first(events, "tensor_free")), early)


@pytest.mark.parametrize(
    ("damage", "op", "reason"),
    [
        (lambda events: repeat(events, "tensor_alloc"), "tensor_alloc", "overlaps the live tensor"),
        (lambda events: repeat(events, "tensor_free"), "tensor_free", "no live tensor starts"),
        (lambda events: move(events, "tensor_free", 512), "tensor_free", "no live tensor starts"),
        (lambda events: first(events, "tensor_free").update(size=512), "tensor_free", "gives 512 bytes"),
        (lambda events: move(events, "tensor_alloc", 15 * MIB), "tensor_alloc", "outside every segment"),
        (lambda events: move(events, "segment", 512), "segment", "not a live block"),
        (lambda events: first(events, "segment").update(size=MIB), "segment", "not a live block"),
        (lambda events: first(events, "tensor_peak").update(size=MIB), "tensor_peak", f"give {12 * MIB}"),
        (free_segment, "free", "freed while in use by the tensor"),
    ],
)
def test_check_names_the_line_of_a_tensor_that_breaks_a_rule(sim, damage, op, reason):
    header, *events = records(sim.folder / record(sim, JOB, 4))
    assert sim.cli_json("check", "t")["findings"] == []
    damage(events)
    sim.write_records("bad", [header, *(event | {"seq": seq} for seq, event in enumerate(events, 1))])
    finding = sim.cli_json("check", "bad", status=1)["findings"][0]
    assert reason in finding["reason"] and events[finding["line"] - 2]["op"] == op


def test_tensors_that_went_with_their_context_are_no_finding(sim):
    job = with_tensors("""
        start(); at = alloc(MIB); tensor(at, 512), tensor(at + 512, 512)
        call("cuDevicePrimaryCtxReset_v2", 0)
        tensor(at + 512, -512)
        start(); at = alloc(MIB); tensor(at, 512), tensor(at, -512)
    """)
    sim.run_checked(job, TRACKED)


def test_leaks_counts_blocks_and_not_tensors(sim):
    assert sim.cli_json("check", "--leaks", record(sim, JOB, 4), status=1)["finding_count"] == 3


def test_check_lists_the_live_blocks_that_are_not_the_caches(sim):
    said = sim.cli("check", record(sim, JOB, 4)).stdout
    assert [f"of {mib * MIB} bytes" in said for mib in (3, 20, 30)] == [True, False, True]
    assert "1 live block(s) are segments" in said


def test_a_rotated_part_has_its_tensors_and_the_earlier_peak(sim):
    job = with_tensors("""
        start(); at = alloc(64 * MIB)
        tensor(at, 2 * MIB), tensor(at + 2 * MIB, 50 * MIB), tensor(at + 2 * MIB, -50 * MIB)
        for _ in range(10000):
            tensor(at + 2 * MIB, MIB), tensor(at + 2 * MIB, -MIB)
        tensor(at, -2 * MIB)
    """)
    record(sim, job, flags=TRACKED | {"trace_max_mb": 1})
    sim.cli("check", "t")
    (sim.folder / "t.old").unlink()
    sim.cli("check", "--growth", "t")
    (device,) = sim.cli_json("report", "t")["devices"]
    assert (device["tensors"]["peak"], device["tensors"]["peak_time_ns"]) == (52 * MIB, None)
    assert [(row["name"], row["bytes"]) for row in device["at_peak"]["by_route"]] == [("tensor", 3 * MIB)]


def test_the_growth_gate_names_a_leak_that_the_exit_frees(sim):
    sim.cli("check", "--growth", "--leaks", record(sim, LOOP, "clean", name="clean"))
    sim.cli("check", "--leaks", record(sim, LOOP, "leak"))
    (finding,) = sim.cli_json("check", "--growth", "t", status=1)["findings"]
    assert finding["reason"].startswith("growth: ") and "<string>:9 (<module>)" in finding["reason"]


def test_the_growth_gate_needs_no_framework(sim):
    record(sim, python("start(); [alloc(MIB) for _ in range(100)]"), flags={})
    assert sim.cli_json("check", "--growth", "t", status=1)["finding_count"] == 1


def test_a_cache_with_no_tensor_events_is_not_called_free_of_leaks(sim):
    record(sim, LOOP, "leak", flags={})
    (finding,) = sim.cli_json("check", "--growth", "t", status=1)["findings"]
    assert "cannot be judged" in finding["reason"] and "--tensors" in finding["reason"]
    said = sim.cli("report", "t").stdout
    assert "`run --tensors` would name them" in said and "nothing keeps growing" not in said


def test_report_gives_the_holders_at_the_peak_of_the_tensors(sim):
    (device,) = sim.cli_json("report", record(sim, JOB, 4))["devices"]
    assert device["peak_requested"] == 53 * MIB
    assert device["tensors"].pop("peak_time_ns") < device["peak_time_ns"]
    assert device["tensors"] == {
        "peak": 12 * MIB,
        "other_at_peak": 3 * MIB,
        "live_at_end": 4 * MIB,
        "allocations": 2,
        "frees": 1,
    }
    at_peak = device["at_peak"]
    assert {row["name"]: row["bytes"] for row in at_peak["by_route"]} == {
        "tensor": 12 * MIB,
        "plain": 3 * MIB,
    }
    site = at_peak["by_site"][0]
    assert (site["name"], site["blocks"], site["stack"]) == (MAKE, 2, ["<string>:10 (<module>)", MAKE])
    said = sim.cli("report", "t").stdout
    assert "tensors' peak: 12.00 MiB of tensors, and 3.00 MiB of blocks" in said
    assert f"12.00 MiB  80.0%       2 block(s)  {MAKE}" in said


def test_a_plain_trace_has_the_peak_of_the_tensors_and_its_segments_as_holders(sim):
    (device,) = sim.cli_json("report", record(sim, JOB, 4, flags={}))["devices"]
    assert (device["tensors"]["peak"], device["tensors"]["allocations"]) == (12 * MIB, None)
    assert [row["bytes"] for row in device["at_peak"]["by_route"]] == [53 * MIB]
    record(sim, python("start(); alloc(MIB)"), name="bare")
    assert sim.cli_json("report", "bare")["devices"][0]["tensors"] is None


def test_under_a_trainer_each_row_shows_what_the_site_calls(sim):
    (sim.folder / "site-packages").mkdir()
    (sim.folder / "site-packages/trainer.py").write_text(
        "def fit(report):\n"
        "    report(1 << 20, 1 << 20, 1, 0)\n"
        "    [hook(report, n) for n in range(1, 101)]\n"
        "def hook(report, n):\n"
        "    report(n * 512, 512, 1, 0)\n"
    )
    job = with_tensors("""
        sys.path.insert(0, "site-packages")
        import trainer
        start(); alloc(MIB); trainer.fit(torch.report_tensor)
    """)
    (device,) = sim.cli_json("report", record(sim, job))["devices"]
    (leak,) = device["growing"]
    assert (leak["stack"][0], leak["stack"][-1]) == (leak["name"], "trainer.py:5 (hook)")
    rows = {row["stack"][-1]: row["bytes"] for row in device["at_peak"]["by_call"]}
    assert (rows["trainer.py:2 (fit)"], rows["trainer.py:5 (hook)"]) == (MIB, 100 * 512)
    held, _, growing = sim.cli("report", "t").stdout.partition("still growing")
    assert "(<module>) > trainer.py:2 (fit)" in held and "> trainer.py:5 (hook)" in growing


@pytest.mark.parametrize("flags", [{}, TRACKED], ids=["plain", "tracked"])
def test_diff_fails_on_a_higher_peak_of_tensors_in_the_same_segments(sim, flags):
    names = record(sim, JOB, 4, name="a", flags=flags), record(sim, JOB, 6, name="b", flags=flags)
    (device,) = sim.cli_json("diff", *names, "--tolerance", "1%", status=1)["devices"]
    assert device["peak_tensors"] == {"before": 12 * MIB, "after": 14 * MIB, "change": 2 * MIB}
    assert device["peak_requested"]["change"] == 0
    assert "peak tensors" in sim.cli("diff", *names, "--tolerance", "2MB").stdout


def test_diff_shows_a_leak_at_the_end_though_the_exit_frees_it(sim):
    result = sim.cli_json("diff", record(sim, LOOP, "clean", name="a"), record(sim, LOOP, "leak", name="b"))
    assert [(site["name"], site["at_end"]["change"]) for site in result["sites"]] == [
        ("<string>:9 (<module>)", 300 * 512)
    ]


def test_under_a_trainer_diff_names_the_call_that_changed_most(sim):
    (sim.folder / "site-packages").mkdir()
    (sim.folder / "site-packages/trainer.py").write_text(
        "def fit(report, kept):\n"
        "    report(1 << 20, 1 << 20, 1, 0)\n"
        "    for n in range(1, kept + 1):\n"
        "        report(n * 512, 512, 1, 0)\n"
    )
    job = with_tensors("""
        sys.path.insert(0, "site-packages")
        import trainer
        start(); alloc(MIB); trainer.fit(torch.report_tensor, int(sys.argv[1]))
    """)
    names = record(sim, job, 1, name="a"), record(sim, job, 9, name="b")
    (site,) = sim.cli_json("diff", *names)["sites"]
    assert (site["calls"], site["at_end"]["change"]) == (" > trainer.py:4 (fit)", 8 * 512)
    assert "(<module>) > trainer.py:4 (fit)" in sim.cli("diff", *names).stdout


def test_merge_gives_each_ranks_peak_of_tensors(sim):
    names = [record(sim, JOB, 4 + rank, name=f"r{rank}", env={"RANK": rank}) for rank in range(2)]
    (attempt,) = sim.cli_json("merge", *names, "--out", "all")["attempts"]
    assert [row["peak_tensors"] for row in attempt["ranks"]] == [12 * MIB, 13 * MIB]
    assert "13.00 MiB   53.00 MiB" in sim.cli("merge", *names).stdout
    sim.cli("check", "all")
    assert sim.cli_json("report", "all", "--rank", 1)["devices"][0]["tensors"]["peak"] == 13 * MIB


def exported(sim, form):
    return sim.cli("export", record(sim, JOB, 4), "--format", form).stdout


def test_folded_stacks_are_the_tensors_and_the_other_blocks(sim):
    lines = exported(sim, "folded").splitlines()
    assert lines[:2] == [
        f"<string>:10 (<module>);{MAKE} {8 * MIB}",
        f"<string>:11 (<module>);{MAKE} {4 * MIB}",
    ]
    assert [int(line.split()[-1]) for line in lines[2:]] == [3 * MIB]


def test_chrome_has_a_counter_and_a_slice_for_the_tensors(sim):
    entries = json.loads(exported(sim, "chrome"))["traceEvents"]
    levels = [entry["args"]["bytes"] for entry in entries if entry["name"] == "device 0 tensors"]
    assert levels == [8 * MIB, 12 * MIB, 4 * MIB]
    slices = [(entry["ph"], entry["name"]) for entry in entries if entry.get("cat") == "device 0 tensors"]
    assert slices == [("b", MAKE), ("b", MAKE), ("e", MAKE)]


def test_an_rmm_log_has_the_tensors_in_place_of_their_segment(sim):
    rows = csv.DictReader(exported(sim, "rmm").splitlines())
    assert [(row["Action"], int(row["Size"]) // MIB) for row in rows] == [
        ("allocate", 3),
        ("allocate", 8),
        ("allocate", 4),
        ("free", 8),
        ("allocate", 30),
    ]


def test_the_json_export_keeps_every_tensor(sim):
    assert json.loads(exported(sim, "json")) == records(sim.folder / "t")


def test_replay_of_the_tensors_keeps_other_libraries_blocks(sim):
    (device,) = sim.cli_json("replay", "--own-tensors", record(sim, JOB, 4))["devices"]
    assert (device["peak_requested"], device["recorded"]["peak_requested"]) == (37 * MIB, 53 * MIB)
    assert sim.cli_json("replay", "t")["exact"]
    plain = record(sim, JOB, 4, name="plain", flags={})
    assert "run --tensors" in sim.cli("replay", "--own-tensors", plain, status=2).stderr
