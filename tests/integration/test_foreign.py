"""Other people's files: PyTorch's snapshots, and RMM's logs as people pass them around."""

import gzip
import os
import pickle
from pathlib import Path

import pytest
from snapshots import event, free, mid_run, save, segment
from support import MIB, ROOT, TESTS

# Snapshots that other people have published. They are not ours to keep a copy of.
PUBLISHED = Path(os.environ.get("TEST_SNAPSHOTS", ROOT.parent / "shared/snapshots"))
PEAKS = {
    "federated_from_empty": (1783664516, 1897922560),
    "small_from_empty": (3249143816, 3781165056),
    "mid_run_windows": (13923997700, 14180941824),
    "old_schema": (11840159744, 11844714496),
}
RECORDED = TESTS / "data/oom_two_streams.pickle"


def peaks(sim, name, **options):
    (device,) = sim.cli_json("report", name, **options)["devices"]
    return device["peak_requested"], device["peak_reserved"]


@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="TEST_SNAPSHOTS names no folder of published snapshots")
@pytest.mark.parametrize("name", PEAKS)
def test_published_snapshots(sim, name):
    assert peaks(sim, PUBLISHED / f"{name}.pickle") == PEAKS[name]
    sim.cli("check", PUBLISHED / f"{name}.pickle")


def test_every_verb_reads_a_real_snapshot(sim):
    assert peaks(sim, RECORDED) == (424673280, 457179136)
    (device,) = sim.cli_json("replay", RECORDED, "--set", "allocator_strategy=passthrough")["devices"]
    assert (device["peak_reserved"], device["recorded"]["peak_reserved"]) == (424673280, 457179136)
    last = sim.cli_json("explain", RECORDED, status=1)["last_refusal"]
    assert (last["size"], last["verdict"], last["largest_hole"]) == (2048 * MIB, "over_limit", 17 * MIB)
    sim.cli("check", RECORDED), sim.cli("tune", RECORDED), sim.cli("diff", RECORDED, RECORDED)
    sim.cli("merge", RECORDED, "-o", "merged"), sim.cli("export", RECORDED, "--json", "-o", "array")
    assert peaks(sim, "merged") == peaks(sim, "array") == peaks(sim, RECORDED)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_what_was_live_before_the_recording_counts(sim, protocol):
    path = save(sim.folder / "s", mid_run(), protocol)
    (sim.folder / "gz").write_bytes(gzip.compress(path.read_bytes()))
    assert peaks(sim, "s") == peaks(sim, "gz") == (80 * MIB, 140 * MIB)
    sites = sim.cli_json("report", "s")["devices"][0]["at_peak"]["by_site"]
    assert [(each["name"], each["bytes"] // MIB) for each in sites] == [
        ("train.py:88 (forward)", 50),
        ("(no stack)", 20),
        ("train.py:7 (forward)", 10),
    ]
    sim.cli("check", "s")


def test_expandable_segments_are_unmapped_in_parts(sim):
    events = [
        event("segment_map", 20, 40),
        event("alloc", 10, 30),
        *free(10, 30),
        event("segment_unmap", 10, 40),
    ]
    save(sim.folder / "s", {"segments": [segment(0, 10), segment(50, -10)], "device_traces": [events]})
    assert peaks(sim, "s") == (40 * MIB, 60 * MIB)
    sim.cli("check", "s")


def test_a_bare_list_of_old_segments(sim):
    old = segment(0, 3, -1, 2)
    for block in old["blocks"]:
        block["history"] = [{"real_size": block.pop("requested_size") - 4, "frames": block.pop("frames")}]
        del block["address"]
    save(sim.folder / "s", [old])
    assert peaks(sim, "s") == (5 * MIB - 8, 6 * MIB)
    assert "no events" in sim.cli("report", "s").stdout and "cannot be known" in sim.cli("tune", "s").stdout


def test_a_snapshots_refusal_is_judged_and_replayed(sim):
    events = [event("oom", 0, 60, device_free=10 * MIB)]
    save(sim.folder / "s", {"segments": [segment(0, -40, 10, -40)], "device_traces": [events]})
    found = sim.cli_json("explain", "s", status=1)
    assert (found["last_refusal"]["verdict"], found["last_refusal"]["largest_hole"]) == (
        "fragmentation",
        40 * MIB,
    )
    assert found["remedies"]


class Command:
    def __reduce__(self):
        return os.system, ("touch ran",)


def repeating():
    shared = segment(0, *[1] * 3000)
    return {"segments": [shared] * 3000}


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (pickle.dumps({"segments": [Command()]}, 2), "imports or calls"),
        (pickle.dumps(Command(), 5), "imports or calls"),
        (pickle.dumps(mid_run())[:-40], "cut short"),
        (pickle.dumps({"weights": [1]}), "not a PyTorch memory snapshot"),
        (pickle.dumps(mid_run(), 0), "protocol 2 to 5"),
        (b"\x80\x06.", "protocols 2 to 5"),
        (b"\x80\x04a.", "lacks its operands"),
        (b"\x80\x04h\x05.", "has not stored"),
        (b"\x80\x04Nr\xff\xff\xff\x7f.", "out of range"),
        (b"\x80\x04X\xff\xff\xff\xff", "longer than 16 MiB"),
        (b"\x80\x04" + b"(" * 5000, "nested more than"),
        (pickle.dumps(repeating()), "repeats its parts"),
        (b"PK\x03\x04", "zip file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_pickle_gets_its_cause_and_nothing_is_run(sim, contents, cause):
    (sim.folder / "s").write_bytes(contents)
    assert cause in sim.cli("report", "s", status=2).stderr
    assert not (sim.folder / "ran").exists()


HEADER = ["Thread", "Time", "Action", "Pointer", "Size", "Stream"]
ROWS = [
    ["140737", "23:59:59.500000", "allocate", "0x7f00a000000", "1234567", "0"],
    ["140737", "23:59:59.750000", "allocate", "0x7f00b000000", "4096", "55d0e8"],
    ["140737", "00:00:00.500000", "free", "0x7f00c000000", "2000001", "0"],
    ["140737", "00:00:01.500000", "free", "0x7f00a000000", "1234567", "0"],
]


def table(separator=",", change=lambda row: row, size=str, ending="\n"):
    rows = [HEADER, *([*row[:4], size(int(row[4])), row[5]] for row in ROWS)]
    return "".join(separator.join(change(row)) + ending for row in rows)


SAVED = {
    "clean": table(),
    "semicolons": "sep=;\n" + table(";", size=lambda n: f"{n:,}".replace(",", ".")),
    "tabs": table("\t", size=lambda n: f"{n:,}".replace(",", "\u202f")),
    "quoted": table(change=lambda row: [f'"{cell}"' for cell in row], size="{:,}".format),
    "decimals": table(size="{:.2f}".format),
    "title_and_empty_rows": "Run of Tuesday,,,,,\n,,,,,\n" + table() + ",,,,,\n",
    "empty_columns": table(change=lambda row: ["", *row, "", ""]),
    "reordered_with_a_note": table(change=lambda row: [*reversed(row), "note"]),
    "old_mac": table(ending="\r"),
    "mangled_labels": table().replace("140737", "1.41E+05").replace("55d0e8", "5.50E+09"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_log_that_a_spreadsheet_saved(sim, form):
    result = sim.cli_json("report", "-", stdin=SAVED[form])
    assert (result["devices"][0]["peak_requested"], result["duration_ns"]) == (3238664, 2 * 10**9)


@pytest.mark.parametrize(
    ("size", "cause"), [("1.23E+06", "rounded it"), ("4.000", "thousands or a fraction"), ("12.5", "whole")]
)
def test_an_ambiguous_size_is_refused(sim, size, cause):
    message = sim.cli("report", "-", stdin=table().replace("4096", size), status=2).stderr
    assert f'-:3: Size is "{size}"' in message and cause in message


def test_a_block_from_before_the_log_is_no_finding_but_a_double_free_is(sim):
    assert "1 block(s) were live before" in sim.cli("check", "-", stdin=table()).stdout
    for row in (ROWS[2], ROWS[3]):
        assert (
            "-:6: double or unknown free"
            in sim.cli("check", "-", stdin=table() + ",".join(row), status=1).stdout
        )
