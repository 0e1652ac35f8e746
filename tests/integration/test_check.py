"""`check` on a good trace with one fault put into it."""

import pytest
from support import MIB, python, records

JOB = python("""
    start()
    a, b = alloc(MIB), alloc(MIB)
    free(a)
    c = alloc(8 * MIB)
    free(c)
    api.growpool_release_idle(0, None)
    free(b)
""")
# The records that it leaves, by line.
HEADER, DEVICE, OPEN, CHUNK, ALLOC_A, ALLOC_B, FREE_A = range(1, 8)
BIG_CHUNK, ALLOC_C, FREE_C, TRIM, RELEASE, FREE_B, END = range(8, 15)


@pytest.fixture
def lines(sim):
    sim.run(JOB, {"trace_file": "good", "auto_growth_chunk_size_in_mb": 4, "gpu_memory_limit_mb": 12})
    return dict(enumerate(records(sim.folder / "good"), 1))


def findings(sim, lines, *options, status=1):
    sim.write_records("t", lines.values())
    found = sim.cli_json("check", *options, "t", status=status)["findings"]
    text = sim.cli("check", *options, "t", status=status).stdout
    assert all(f"t:{finding['line']}: {finding['reason']}\n" in text for finding in found)
    return [(finding["line"], finding["reason"]) for finding in found]


def moved(record, by):
    return {"addr": hex(int(record["addr"], 16) + by)}


FAULTS = {
    "overlap": (ALLOC_B, lambda t: moved(t[ALLOC_B], 512), "overlaps the live block"),
    "misaligned": (ALLOC_B, lambda t: moved(t[ALLOC_B], -256), "not aligned to 512"),
    "outside": (ALLOC_A, lambda t: moved(t[ALLOC_A], 512), "outside every chunk"),
    "double_free": (FREE_B, lambda t: {"addr": t[FREE_A]["addr"]}, "double or unknown free"),
    "interior_free": (FREE_A, lambda t: moved(t[FREE_A], 512), "double or unknown free"),
    "wrong_size": (FREE_A, lambda t: {"size": 1}, f"but line {ALLOC_A} allocated"),
    "chunk_in_use": (RELEASE, lambda t: {"addr": t[CHUNK]["addr"], "size": 4 * MIB}, "while in use"),
    "unknown_chunk": (RELEASE, lambda t: moved(t[RELEASE], 512), "unknown chunk"),
    "chunks_overlap": (BIG_CHUNK, lambda t: moved(t[CHUNK], MIB), "overlaps the chunk"),
    "over_limit": (BIG_CHUNK, lambda t: {"size": 8 * MIB + 512}, "over the limit"),
    "repeated_seq": (FREE_A, lambda t: {"seq": 2}, "repeated or out of order"),
    "never_held": (FREE_A, lambda t: {"op": "reusable"}, "no freed block is held"),
}


def test_the_untouched_trace_passes(sim, lines):
    assert len(lines) == END
    assert findings(sim, lines, "--leaks", status=0) == []


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_found_on_its_line(sim, lines, fault):
    line, change, reason = FAULTS[fault]
    lines[line] |= change(lines)
    first_line, first_reason = findings(sim, lines)[0]
    assert first_line == line and reason in first_reason


@pytest.mark.parametrize("line", [OPEN, TRIM, FREE_B])
def test_a_missing_event_is_found(sim, lines, line):
    del lines[line]
    assert findings(sim, lines)[0] == (line, f"1 missing event(s): seq is {line}, expected {line - 1}")


def test_a_legal_address_that_the_pool_would_not_choose_is_found_by_replay(sim, lines):
    for line in (ALLOC_B, FREE_B):
        lines[line] |= moved(lines[line], -MIB)
    ((line, reason),) = findings(sim, lines)
    assert line == ALLOC_B and reason.startswith("replay differs: the replay places this block at")


def test_a_driver_call_that_the_pool_would_not_make_is_found_by_replay(sim, lines):
    lines[TRIM]["op"] = "from_a_later_release"
    assert findings(sim, lines) == [(RELEASE, "replay differs: the replay makes no such call to the driver")]


def test_live_blocks_and_a_missing_end_fail_only_with_leaks(sim, lines):
    del lines[FREE_B], lines[END]
    assert findings(sim, lines, status=0) == []
    text = sim.cli("check", "t").stdout
    assert f"t:{ALLOC_B}: note: block {lines[ALLOC_B]['addr']}" in text and "no clean end" in text
    ((line, reason),) = findings(sim, lines, "--leaks")
    assert line == ALLOC_B and reason.startswith("leak")


def test_a_trace_cut_after_any_record_passes(sim, lines):
    for last in range(HEADER, END):
        sim.write_records(f"{last}.jsonl", [lines[n + 1] for n in range(last)])
    assert len(sim.cli_json("check", sim.folder)["traces"]) == END - 1
