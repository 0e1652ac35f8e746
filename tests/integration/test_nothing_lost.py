"""A slip on the command line, or a bad file among good ones, costs no recording and no result."""

import gzip
import json
import os
import re
import resource
import shutil
import subprocess

import pytest
from support import CLI, DEMO, MIB, TESTS, finish, python, records
from test_launching import VERBS

TRACE = TESTS / "data/version1/trace.jsonl"
DUMP = TESTS / "data/version1/dump.json"
SNAPSHOT = TESTS / "data/oom_two_streams.pickle"
LOG = b"Thread,Time,Action,Pointer,Size,Stream\n1,00:00:01.0,allocate,0x200,8,0\n"
PROBE = ["probe", "--plan", '[{"op":"init"}]']

RECORDINGS = {
    "trace": TRACE.read_bytes(),
    "gzipped": gzip.compress(TRACE.read_bytes()),
    "array": ("[" + "\n,".join(TRACE.read_text().splitlines()) + "\n]\n").encode(),
    "torn_header": TRACE.read_bytes()[:60],
    "dump": DUMP.read_bytes(),
    "sorted_dump": json.dumps({"a": " " * 99999} | json.loads(DUMP.read_text()), indent=1).encode(),
    "snapshot": SNAPSHOT.read_bytes(),
    "log": LOG,
}


def contents(sim):
    return {path: path.read_bytes() for path in sim.folder.iterdir() if path.name != "card"}


@pytest.mark.parametrize("kind", RECORDINGS)
def test_a_recording_is_never_replaced(sim, kind):
    (sim.folder / "kept").write_bytes(RECORDINGS[kind])
    (sim.folder / "soft").symlink_to("kept")
    os.link(sim.folder / "kept", sim.folder / "hard")
    before = contents(sim)
    for words in (
        ["report", "--html", "kept", TRACE],
        ["export", "-o", "soft", TRACE],
        ["export", "--json", "-o", "./kept", TRACE],
        ["merge", "--out", "hard", TRACE],
        [*PROBE, "--out", sim.folder / "kept"],
        [*PROBE, "--log", "soft"],
    ):
        assert "is not replaced" in sim.cli(*words, status=2).stderr
    assert contents(sim) == before


def test_a_verb_replaces_its_own_result_but_not_another_kind(sim):
    for _ in range(2):
        sim.cli("merge", TRACE, "-o", "merged", status=1)  # its rank 0 is missing
        sim.cli("report", TRACE, "--html", "page")
        sim.cli(*PROBE, "--out", "probed", "--log", "steps")
        for form in ("chrome", "folded", "rmm", "json"):
            sim.cli("export", TRACE, "--format", form, "-o", form)
    sim.cli("report", "--html", "merged", TRACE, status=2)
    (sim.folder / "log").write_bytes(LOG)
    sim.cli("export", "--format", "rmm", "-o", "log", "rmm", status=2)
    assert (sim.folder / "log").read_bytes() == LOG


def test_dump_replaces_only_what_it_wrote(sim):
    job = sim.start(python("start(); alloc(1); pause()"), {"dump_file": "own", "trace_file": "t"})
    job.stdout.readline()
    for name, status in [("asked", 0), ("asked", 0), ("own", 2), ("t", 2)]:
        sim.cli("dump", job.pid, "-o", name, status=status)
    finish(job)
    sim.cli("check", "t")


def test_probes_files_do_not_replace_each_other(sim):
    (sim.folder / "plan").write_text("[]")
    for option in ("--out", "--log"):
        assert "an input too" in sim.cli("probe", "--plan", "plan", option, "./plan", status=2).stderr
    assert (sim.folder / "plan").read_text() == "[]"
    assert "its own file" in sim.cli(*PROBE, "--out", "both", "--log", "./both", status=2).stderr
    assert "is a trace" in sim.cli(*PROBE, "--out", "t", "--trace", "t", status=2).stderr
    sim.cli("check", "t")


def test_an_input_is_not_replaced_even_if_it_is_unreadable(sim):
    (sim.folder / "notes").write_text("mine")
    assert "an input too" in sim.cli("merge", TRACE, "notes", "-o", "./notes", status=2).stderr
    assert (sim.folder / "notes").read_text() == "mine"


def test_no_option_takes_the_next_as_its_value(sim):
    tried = set()
    for verb in VERBS:
        for option in set(re.findall(r"^ +(--[\w-]+) \S", sim.cli(verb, "--help").stdout, re.M)) - tried:
            tried.add(option)
            for following in ("--json", "--"):
                assert f"{option} needs a value" in sim.cli(verb, option, following, "x", status=2).stderr
    assert tried >= {"--trace", "--dump", "--html", "--out", "--log", "--set", "--format"}
    sim.cli("export", TRACE, "-o", "-h", status=2)
    assert not contents(sim)
    sim.cli("export", TRACE, "--out=--meant")
    assert (sim.folder / "--meant").exists()


def test_a_null_in_flags_json_sets_nothing(sim):
    expected = sim.cli_json("flags", flags={"reserve_mb": 8})
    nulls = json.dumps({f"FLAGS_{name}": None for name in expected["flags"]})
    for text in (nulls, "null"):
        assert sim.cli_json("flags", flags={"reserve_mb": 8}, env={"FLAGS_JSON": text}) == expected
    assert sim.run([DEMO], env={"FLAGS_JSON": nulls}).stderr == "" and not contents(sim)


@pytest.mark.parametrize(
    "words", ["--limit 10GG", "--limt 1", "--limit", "stray", "--simulate --own-tensors --set disable=maybe"]
)
def test_a_job_does_not_start_after_env_fails(sim, words):
    done = sim.run(["sh", "-c", f'eval "$({CLI} env {words})" && echo started'], shim=False, status=1)
    assert done.stdout == "" and "growpool: " in done.stderr
    assert sim.cli("env", "--json", *words.split(), status=2).stdout == ""


WORKER = python("start(); alloc(30 * MIB)")
PARENT = python(f"import subprocess; start(); alloc(512); subprocess.run({WORKER!r})")


@pytest.mark.parametrize("under_run", [True, False])
def test_a_gate_does_not_pass_without_the_workers_trace(sim, under_run):
    if under_run:
        said = sim.cli("run", "--trace", "t.jsonl", "--", *PARENT).stderr
        assert "2 traces" in said and f"{sim.folder}/t.1.jsonl" in said
    else:
        sim.run(PARENT, {"trace_file": "t.jsonl"})
    assert "t.1.jsonl" in sim.cli("check", "t.jsonl", "--max-peak", 20, status=1).stdout
    assert not sim.cli_json("check", "t.1.jsonl", "--max-peak", 40, status=1)["ok"]
    shutil.copy(TRACE, sim.folder / "before")
    assert "FAILED" in sim.cli("diff", "before", "t.jsonl", "--tolerance", "1GB", status=1).stdout
    for verb in ("check", "report"):
        assert "not named: t.1.jsonl" in sim.cli(verb, "t.jsonl").stderr
    assert sim.cli("check", "t.jsonl", "./t.1.jsonl", "--max-peak", 40).stderr == ""
    assert f"{30 * MIB} bytes" in sim.cli("check", "t.jsonl", "t.1.jsonl", "--max-peak", 20, status=1).stdout


def test_only_traces_of_one_job_and_one_name_hold_up_a_gate(sim):
    gate = ["--max-peak", "1000GB"]
    for _ in range(2):
        sim.cli("run", "--trace", "again", DEMO)
        sim.run([DEMO], {"trace_file": "bare"})
    shutil.copy(sim.folder / "again", sim.folder / "again.7")
    for name in ("again", "again.1", "bare", "bare.1"):
        assert "not named" not in sim.cli("check", name, *gate).stderr

    ranks = ["sh", "-c", f"RANK=0 {DEMO}; RANK=1 {DEMO}"]
    assert sim.cli("run", "--trace", "rank.%r", *ranks).stderr == ""
    assert "not named: rank.1" in sim.cli("check", "rank.0", *gate).stderr
    sim.cli("run", "--trace", "steps", *ranks)
    sim.cli("check", "steps", *gate, status=1)
    sim.cli("check", "steps", "--rank", 0, *gate)


@pytest.mark.parametrize(
    ("name", "text", "status"),
    [
        ("1.jsonl", "", 2),
        ("1.json", '[{"format":"growpool-trace","ver', 2),
        ("config.json", '{"layers": 3}', 0),
        ("losses.csv", "step,loss\n1,2\n", 0),
    ],
)
def test_a_bad_file_in_a_folder_is_named_and_the_others_are_read(sim, name, text, status):
    (sim.folder / "job").mkdir()
    sim.run([DEMO], {"trace_file": "job/2.jsonl"})
    verbs = [
        ["merge"],
        ["export", "--json"],
        ["diff", "job/2.jsonl"],
        ["check"],
        ["report"],
        ["replay"],
        ["explain"],
    ]
    expected = [sim.cli(*words, "job").stdout for words in verbs]
    (sim.folder / "job" / name).write_text(text)
    for words, whole in zip(verbs, expected, strict=True):
        done = sim.cli(*words, "job", status=status)
        assert f"job/{name}" in done.stderr and done.stdout == whole
    for words in (["check"], ["merge", "-o", "all"], ["diff", "job/2.jsonl", "--tolerance", "1%"]):
        assert sim.cli_json(*words, "job", status=status)["ok"] == (status == 0)
    sim.cli("check", "all")


def test_a_merged_trace_needs_few_open_files(sim):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))

    header, *events = records(TRACE)
    count = 4096  # so many that each one's records pass through the spool
    merged = [{"format": "growpool-trace", "version": 1, "processes": count}]
    merged += [header | {"rank": rank, "process": rank} for rank in range(100)]
    merged += [event | {"process": rank} for event in events for rank in range(100)]
    sim.write_records("all", merged)
    for choice, checked in [(["--rank", 3], 1), ([], 100)]:
        done = sim.run([CLI, "check", "all", *choice], shim=False, preexec_fn=few_files)
        assert done.stdout.count(f"ok: {len(events)} events") == checked


@pytest.mark.parametrize("verb", ["check", "report"])
@pytest.mark.parametrize(
    "line", ["y", "{}", '{"format":"growpool-trace","version":1}\nx', LOG.decode() + "x"]
)
def test_an_endless_pipe_of_bad_input_is_refused(sim, verb, line):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 * MIB, 4 * MIB))

    with subprocess.Popen(["yes", line], stdout=subprocess.PIPE) as endless:
        done = finish(sim.start([CLI, verb, "-"], shim=False, stdin=endless.stdout, preexec_fn=small_disk), 2)
    assert re.match(r"growpool: -:\d+: ", done.stderr)


@pytest.mark.parametrize(
    ("start", "line"),
    [("", ""), ("", ",,,,,,,"), (LOG.decode(), ""), ('{"format":"growpool-trace","version":1}', " ")],
    ids=["empty", "separators", "after_a_log", "after_a_header"],
)
def test_an_endless_pipe_of_blanks_is_refused(sim, start, line):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40 * MIB, 40 * MIB))

    writer = ["sh", "-c", 'echo "$0"; exec yes "$1"', start, line]
    with subprocess.Popen(writer, stdout=subprocess.PIPE) as endless:
        done = finish(
            sim.start([CLI, "check", "-"], shim=False, stdin=endless.stdout, preexec_fn=small_disk), 2
        )
    assert "with no record" in done.stderr
