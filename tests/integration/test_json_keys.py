"""docs/json.md lists, for each verb, exactly the keys that the verb prints."""

import re
from collections import defaultdict

from groups import SERVE
from snapshots import event, frames, save, segment
from support import CLI, MIB, ROOT, TESTS, python, with_tensors

SNAPSHOT = TESTS / "data/oom_two_streams.pickle"
# The keys of these are the names of flags or of routes.
NAMED_FREELY = {"flags", "routes", "live"}
# These need real PyTorch or Paddle, or a thread that is stuck in the driver.
NOT_PROVOKED = {"cache", "paddle", "sizes_segments", "pinned", "busy"}

# It leaks tensors, uses the driver's own routes, and then spills.
JOB = """
start()
segment = alloc(32 * MIB)
for step in range(100):
    tensor(segment + step * 1024, 1024)
try_create(2 * MIB), alloc_async(MIB)
alloc(120 * MIB)
"""
FLAGS = {"job_limit_mb": 160, "spill_mb": 64, "serve_stream_ordered": 0, "track_tensors": 1}
FILES = {"trace_file": "job.jsonl", "dump_file": "dump.json"}


def keys_of(value, under=None):
    if isinstance(value, list):
        return set() if under == "remedies" else set().union(*map(keys_of, value))  # those are flags
    if not isinstance(value, dict):
        return set()
    inner = [keys_of(each, key) for key, each in value.items()]
    return set().union(() if under in NAMED_FREELY else value, *inner)


def printed_keys(sim, group):
    printed = defaultdict(set)

    def ask(verb, *words, status=0):
        printed[verb] |= keys_of(sim.cli_json(verb, *words, status=status))

    launch = {"WORLD_SIZE": 2, "TORCHELASTIC_RESTART_COUNT": 1, "TORCHELASTIC_RUN_ID": "job"}
    small = group.member(8, launch | {"RANK": 1}, trace_file="small.jsonl")
    job = group.start([CLI, "run", "--", *with_tensors(JOB + SERVE)], launch | {"RANK": 0}, **FLAGS, **FILES)
    for refused in ("try_create(1024 * MIB)", "try_alloc(1024 * MIB)"):
        assert job(refused) is None
        ask("top", "--once", job.pid), ask("dump", job.pid)
    job.end(), small.end()
    oom = event("oom", 0, 500, device_free=10 * MIB, frames=frames(88))
    segments = [segment(at, 100, -400) for at in (0, 1000)]
    save(sim.folder / "fragmented.pickle", {"segments": segments, "device_traces": [[oom]]})

    for verb in ("report", "check", "replay", "tune"):
        ask(verb, "job.jsonl", "small.jsonl")
    ask("check", "job.jsonl", "--growth", status=1)
    ask("replay", "small.jsonl", "--limit", 1, status=1)
    ask("tune", SNAPSHOT)
    ask("explain", "job.jsonl", "small.jsonl", status=1)
    ask("explain", "fragmented.pickle", status=1)
    ask("diff", "small.jsonl", "fragmented.pickle")
    ask("merge", "job.jsonl", "small.jsonl")
    ask("probe", "--plan", '[{"op":"init"}]')
    ask("doctor", "--", *python("start(), alloc(MIB)"))
    ask("flags")
    return printed


def sections():
    """By its anchor: the keys in a section's tables, and the sections that it links to."""
    found = {}
    for text in (ROOT / "docs/json.md").read_text().split("\n## ")[1:]:
        anchor = re.sub(r"[^\w -]", "", text.split("\n")[0]).lower().replace(" ", "-")
        cells = re.findall(r"^\|[^|]*\|([^|]*)\|", text, re.MULTILINE)
        found[anchor] = set(re.findall(r"`(\w+)`", "".join(cells))), re.findall(r"\]\(#(.*?)\)", text)
    return found


def reached_from(anchor, page):
    return {anchor}.union(*(reached_from(link, page) for link in page[anchor][1]))


def test_the_page_has_the_keys_that_are_printed_and_no_others(sim, group):
    page, seen = sections(), defaultdict(set)
    unlisted = {}
    for verb, keys in printed_keys(sim, group).items():
        anchors = reached_from(verb, page)
        unlisted[verb] = keys.difference(*(page[anchor][0] for anchor in anchors))
        for anchor in anchors:
            seen[anchor] |= keys
    never_printed = {anchor: keys - seen[anchor] - NOT_PROVOKED for anchor, (keys, _) in page.items()}

    assert {verb: keys for verb, keys in unlisted.items() if keys} == {}
    assert {anchor: keys for anchor, keys in never_printed.items() if keys} == {}


def test_every_verb_that_takes_json_is_on_the_page(sim):
    verbs = re.findall(r"^  (\w+)  ", sim.cli("--help").stdout, re.MULTILINE)
    with_json = {verb for verb in verbs if "\n  --json " in sim.cli(verb, "--help").stdout}
    assert with_json - set(sections()) == {"env", "export"}  # these have no keys of their own
