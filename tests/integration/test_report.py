"""From a trace to a decision: report, diff, check's gate, and export."""

import csv
import io
import json
import shutil
import sys

import pytest
from support import HOSTILE, MIB, TESTS, python, records

TRAIN = """\
from cuda_calls import *
start()
api.growpool_push_scope(b"model")
weights = alloc(8 * MIB), try_create(4 * MIB)
api.growpool_pop_scope()
cache, history = [], []
for step in range(50):
    activations = alloc((1 + step % 5) * MIB)
    history.append(alloc(int(sys.argv[1])))
    if step < 8:
        cache.append(alloc(MIB))
    free(activations)
    if len(sys.argv) > 2:
        free(history.pop())
for block in history:
    free(block)
"""
WEIGHTS, ACTIVATIONS, HISTORY, CACHE = (f"train.py:{line} (<module>)" for line in (4, 8, 9, 11))


def train(sim, name, *arguments):
    """With cuda_calls.py as an installed package, the call sites are the job's own."""
    package = sim.folder / "site-packages"
    package.mkdir(exist_ok=True)
    shutil.copy(TESTS / "cuda_calls.py", package)
    (sim.folder / "train.py").write_text(TRAIN)
    sim.run(
        [sys.executable, "train.py", *arguments],
        {"trace_file": name, "trace_stacks": "python"},
        {"PYTHONPATH": package},
    )
    return name


def named(rows, key="bytes"):
    return {row["name"]: row[key] for row in rows}


def test_the_figures_and_who_held_what_at_the_peak(sim):
    (device,) = sim.cli_json("report", train(sim, "t", 4096))["devices"]
    peak = (8 + 4 + 5 + 8) * MIB + 50 * 4096
    assert device["peak_requested"] == peak
    assert device["peak_reserved"] == sim.cli_json("replay", "t")["devices"][0]["peak_reserved"]
    assert device["utilisation"] == pytest.approx(peak / device["peak_reserved"])
    assert device["driver_ns"] == sum(record.get("driver_ns", 0) for record in records(sim.folder / "t")) > 0
    assert device["wait_ns"] > 0
    assert {each["up_to"]: each["count"] for each in device["sizes"]} == {
        4096: 50,
        MIB: 18,
        2 * MIB: 10,
        4 * MIB: 21,
        8 * MIB: 11,
    }

    held = device["at_peak"]
    assert named(held["by_site"]) == {
        WEIGHTS: 12 * MIB,
        CACHE: 8 * MIB,
        ACTIVATIONS: 5 * MIB,
        HISTORY: 50 * 4096,
    }
    assert named(held["by_scope"]) == {"model": 12 * MIB, "(no scope)": peak - 12 * MIB}
    assert named(held["by_route"]) == {"virtual": 4 * MIB, "plain": peak - 4 * MIB}
    assert sum(named(held["by_library"]).values()) == peak
    assert f"8.00 MiB  31.8%       1 block(s)  {WEIGHTS} > " in sim.cli("report", "t").stdout


def test_a_leak_is_found_but_not_a_cache_that_fills_during_the_warm_up(sim):
    (leak,) = sim.cli_json("report", train(sim, "leaks", 4096))["devices"][0]["growing"]
    assert leak["name"] == HISTORY and 30 * 4096 < leak["growth"] < 45 * 4096
    assert sim.cli_json("report", train(sim, "tidy", 4096, "tidy"))["devices"][0]["growing"] == []


@pytest.mark.parametrize(
    ("steps", "growth"), [("range(83, 100)", 17), ("[45, 85]", 2), ("[95]", 0), ("[30, 40]", 0)]
)
def test_a_leak_that_begins_late_or_grows_seldom(sim, steps, growth):
    job = python(f"""
        start()
        for step in range(100):
            if step in {steps}:
                try_create(2 * MIB)
            [free(alloc(512)) for _ in range(5)]
    """)
    sim.run(job, {"trace_file": "t", "trace_stacks": "python"})
    growing = sim.cli_json("report", "t")["devices"][0]["growing"]
    assert sum(each["growth"] for each in growing) == growth * 2 * MIB


def test_every_verb_says_when_events_are_missing(sim):
    sim.run(python("start(); free(alloc(1)); free(alloc(1))"), {"trace_file": "t"})
    sim.write_records("gap", [each for each in records(sim.folder / "t") if each.get("op") != "free"])
    for verb in ("report", "tune", "explain", "merge", "export"):
        done = sim.cli(verb, "gap")
        assert "events are missing" in done.stdout + done.stderr
    for after in ("gap", sim.write_records("header", records(sim.folder / "t")[:1])):
        assert (
            "FAILED: events are missing" in sim.cli("diff", "t", after, "--tolerance", "9GB", status=1).stdout
        )


def test_a_reset_ends_its_blocks(sim):
    sim.run(
        python("start(); alloc(MIB); call('cuDevicePrimaryCtxReset_v2', 0); start(); alloc(2 * MIB)"),
        {"trace_file": "t"},
    )
    (device,) = sim.cli_json("report", "t")["devices"]
    assert (
        [each["bytes"] for each in device["at_peak"]["by_route"]] == [device["peak_requested"]] == [2 * MIB]
    )
    log = sim.cli("export", "t", "--format", "rmm").stdout
    assert [row["Action"] for row in csv.DictReader(io.StringIO(log))] == ["allocate", "free", "allocate"]


def test_diff_names_the_site_that_changed_and_gates_on_growth(sim):
    train(sim, "a", 4096), train(sim, "b", 4096 + 2048)
    (site,) = sim.cli_json("diff", "a", "b")["sites"]
    assert (site["name"], site["at_peak"]["change"]) == (HISTORY, 50 * 2048)
    assert f"+100.00 KiB   +100.00 KiB           +0  {HISTORY}" in sim.cli("diff", "a", "b").stdout
    for tolerance, status in [("0.1%", 1), ("50KB", 1), ("0", 1), ("5%", 0), ("2MB", 0)]:
        sim.cli("diff", "a", "b", "--tolerance", tolerance, status=status)
    sim.cli("diff", "b", "a", "--tolerance", "0%")
    assert "percentage" in sim.cli("diff", "a", "b", "--tolerance", "1", status=2).stderr


def test_check_gates_on_the_peak(sim):
    sim.run(python("start(); free(alloc(3 * MIB)); alloc(4 * MIB)"), {"trace_file": "t"})
    sim.cli("check", "t", "--max-peak", "7MB")
    assert "peaks at 7340032 bytes" in sim.cli("check", "t", "--max-peak", "6.9", status=1).stdout


def test_each_export_holds_the_same_story(sim):
    peak = sim.cli_json("report", train(sim, "t", 4096))["devices"][0]["peak_requested"]

    def exported(form):
        return sim.cli("export", "t", "--format", form).stdout

    assert json.loads(exported("json")) == records(sim.folder / "t")
    assert sim.cli_json("replay", "-", stdin=exported("rmm"))["devices"][0]["peak_requested"] == peak
    assert sum(int(line.rsplit(" ", 1)[1]) for line in exported("folded").splitlines()) == peak

    entries, open_slices = json.loads(exported("chrome"))["traceEvents"], set()
    assert max(entry["args"]["live"] for entry in entries if entry["ph"] == "C") == peak
    assert [entry["ts"] for entry in entries] == sorted(entry["ts"] for entry in entries)
    for entry in (entry for entry in entries if entry["ph"] in "be"):
        (open_slices.add if entry["ph"] == "b" else open_slices.remove)(
            (entry["name"], entry["id2"]["local"])
        )
    assert sorted(name for name, _ in open_slices) == [CACHE] * 8 + [WEIGHTS] * 2


def test_a_log_is_of_one_device(sim):
    sim.run(python("start(0); alloc(1); start(1); alloc(2)"), {"trace_file": "t"}, {"SIMGPU_DEVICES": 2})
    assert "--device" in sim.cli("export", "t", "--format", "rmm", status=2).stderr
    assert (
        sim.cli("export", "t", "--format", "rmm", "--device", 1).stdout.splitlines()[1].split(",")[4] == "2"
    )


def test_a_device_that_has_no_events_is_not_exported(sim):
    sim.run(python("start(); alloc(1)"), {"trace_file": "t"})
    assert "no events of device 5" in sim.cli("export", "t", "--device", 5, status=2).stderr


def test_a_failed_verb_loses_no_file(sim):
    sim.run(python("start(); alloc(1)"), {"trace_file": "t"})
    (sim.folder / "out").write_text("precious")
    before = {path: path.read_bytes() for path in sim.folder.iterdir()}
    assert "an input too" in sim.cli("export", "t", "-o", "./t", status=2).stderr
    (
        sim.cli("export", "t", "missing", "-o", "out", status=2),
        sim.cli("merge", "missing", "-o", "out", status=2),
    )
    sim.cli("report", "missing", "--html", "out", status=2)
    assert {path: path.read_bytes() for path in sim.folder.iterdir()} == before


def test_text_from_a_trace_stays_text(sim):
    job = python(f"""
        start()
        api.growpool_push_scope({HOSTILE.encode()!r})
        exec(compile("driver.cuMemAlloc_v2(byref(c_uint64()), 1)", {HOSTILE.replace("/", "")!r}, "exec"))
    """)
    sim.run(job, {"trace_file": "t\x1b", "trace_stacks": "python"})
    assert sim.cli_json("report", "t\x1b")["devices"][0]["at_peak"]["by_scope"][0]["name"] == HOSTILE
    for verb in (["report"], ["tune"], ["merge"], ["check"], ["explain"], ["export", "--format", "folded"]):
        assert not set(sim.cli(*verb, "t\x1b").stdout) & set("\x1b\x9b\u202e")
    (line,) = sim.cli("export", "--format", "folded", "t\x1b").stdout.splitlines()
    assert "alert(1)>:?[2J" in line
    assert "onerror" in str(json.loads(sim.cli("export", "t\x1b").stdout))
