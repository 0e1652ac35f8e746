"""Limits, umasks, closed pipes and interruptions lose nothing, and end no job."""

import os
import resource
import signal
import stat
import time

import pytest
from support import CLI, DEMO, TESTS, finish, python

TRACE = TESTS / "data/version1/trace.jsonl"


def file_limit(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_message_to_a_log_that_is_over_the_file_limit_ends_no_job(sim):
    with open(sim.folder / "log", "a") as log:
        log.write("x" * 5000), log.flush()
        job = sim.start(
            [DEMO],
            {"trace_file": "t", "dump_file": "d"},
            {"SIMGPU_CARD": None},
            stderr=log,
            preexec_fn=file_limit(500),
        )
    job.communicate()
    assert job.returncode == 0 and not (sim.folder / "d").exists()


@pytest.mark.parametrize("umask", [0, 0o177, 0o777])
def test_the_shims_files_are_its_users_whatever_the_umask(sim, umask):
    flags = {"trace_file": "t", "trace_max_mb": "32KB", "dump_file": "d", "status_dir": sim.folder / "status"}
    job = sim.start(python("start(); [free(alloc(1)) for _ in range(500)]; pause()"), flags, umask=umask)
    job.stdout.readline()
    (sockets,) = (sim.folder / "status").iterdir()
    assert [mode_of(path) for path in (sockets.parent, sockets, *sockets.iterdir())] == [0o700, 0o700, 0o600]
    finish(job)
    assert {mode_of(sim.folder / name) for name in ("t", "t.old", "d")} == {0o600}


def test_a_verb_that_meets_the_file_limit_says_so_and_leaves_nothing(sim):
    done = sim.run([CLI, "export", TRACE, "-o", "out"], shim=False, status=2, preexec_fn=file_limit(500))
    assert "out: File too large" in done.stderr and not list(sim.folder.iterdir())


def test_an_interrupted_verb_leaves_nothing(sim):
    verb = sim.start([CLI, "export", "-", "-o", "out"], shim=False)
    while not list(sim.folder.iterdir()):
        time.sleep(0.01)
    verb.terminate()
    finish(verb, -signal.SIGTERM)
    assert not list(sim.folder.iterdir())


def test_the_page_is_written_though_nobody_reads_the_report(sim):
    reading, writing = os.pipe()
    os.close(reading)
    verb = sim.start([CLI, "report", TRACE, TRACE, "--html", "page"], shim=False, stdout=writing)
    os.close(writing), verb.communicate()
    assert [path.name for path in sim.folder.iterdir()] == ["page"] and "</html>" in (
        sim.folder / "page"
    ).read_text()


def test_an_output_keeps_its_mode_and_its_link(sim):
    (sim.folder / "real").touch(0o600), (sim.folder / "link").symlink_to("real")
    sim.cli("export", TRACE, "-o", "link")
    assert (sim.folder / "link").is_symlink() and mode_of(sim.folder / "real") == 0o600
    assert "traceEvents" in (sim.folder / "real").read_text()


def test_no_input_is_ever_an_output(sim):
    sim.run(
        python("start(); [free(alloc(1)) for _ in range(500)]"),
        {"trace_file": "t.jsonl", "trace_max_mb": "32KB"},
    )
    (sim.folder / "link").symlink_to("t.jsonl")
    before = {path: path.read_bytes() for path in sim.folder.iterdir()}
    for words in (["t.jsonl", "-o", "t.jsonl.old"], [".", "-o", "t.jsonl"], ["t.jsonl", "-o", "link"]):
        assert "an input too" in sim.cli("export", *words, status=2).stderr
    with open(sim.folder / "t.jsonl") as trace:
        assert (
            "an input too"
            in finish(sim.start([CLI, "export", "-", "-o", "t.jsonl"], shim=False, stdin=trace), 2).stderr
        )
    assert {path: path.read_bytes() for path in sim.folder.iterdir()} == before


def test_a_missing_folder_for_temporary_files_is_named(sim):
    done = sim.cli("report", "-", stdin=TRACE.read_text(), env={"TMPDIR": "/no/such"}, status=2)
    assert "/no/such (TMPDIR)" in done.stderr
