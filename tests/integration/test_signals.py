"""A job under `run` gets its signals, and ends, exactly as it does without `run`."""

import json
import os
import pty
import signal
import sys

import pytest
from pythons import VERSIONS, find_python
from support import CLI, DEMO, MIB, finish, python

RUN = [CLI, "run", "--"]

# It takes signals one at a time, so each delivery is seen. Real-time ones are never merged.
COUNTER = python("""
    import signal
    wanted = {signal.SIGINT, signal.SIGRTMIN, signal.SIGRTMAX}
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    print(os.getpid())
    while (got := signal.sigwaitinfo(wanted)).si_signo != signal.SIGRTMAX:
        print(got.si_signo, got.si_pid)
""")


def start_counter(sim, **options):
    job = sim.start([*RUN, *COUNTER], shim=False, **options)
    assert int(job.stdout.readline()) == job.pid
    return job


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once_and_from_its_sender(sim, send):
    job = start_counter(sim, start_new_session=True)
    for number in (signal.SIGINT, signal.SIGRTMIN, signal.SIGRTMAX):
        send(job.pid, number)
    assert finish(job).stdout.splitlines() == [
        f"{number:d} {os.getpid()}" for number in (signal.SIGINT, signal.SIGRTMIN)
    ]


@pytest.mark.parametrize("number", [signal.SIGTSTP, signal.SIGTTIN, signal.SIGSTOP])
def test_the_job_itself_stops_and_continues(sim, number):
    def own_group():
        os.setpgid(0, 0)
        signal.signal(signal.SIGTSTP, signal.SIG_DFL), signal.signal(signal.SIGTTIN, signal.SIG_DFL)

    job = start_counter(sim, preexec_fn=own_group)
    job.send_signal(number)
    assert os.WSTOPSIG(os.waitpid(job.pid, os.WUNTRACED)[1]) == number
    job.send_signal(signal.SIGCONT), job.send_signal(signal.SIGRTMAX)
    finish(job)


def test_a_terminals_interrupt_arrives_once(sim):
    keyboard, terminal = pty.openpty()

    def take_terminal():
        os.close(os.open(os.ttyname(terminal), os.O_RDWR))

    job = start_counter(sim, start_new_session=True, preexec_fn=take_terminal)
    os.write(keyboard, b"\x03")
    assert job.stdout.readline() == f"{signal.SIGINT:d} 0\n"
    job.send_signal(signal.SIGRTMAX)
    assert finish(job).stdout == ""
    os.close(keyboard), os.close(terminal)


@pytest.mark.parametrize("is_subreaper", [0, 1])
def test_the_job_inherits_what_it_would_and_has_no_child_to_wait_for(sim, is_subreaper):
    launcher = f"""if True:
        import ctypes, os, signal, sys
        ctypes.CDLL(None).prctl(36, {is_subreaper}, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD, signal.SIGUSR1])
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        os.kill(os.getpid(), signal.SIGUSR1)
        os.execv(sys.argv[1], sys.argv[1:])
    """
    job = python("""
        print([line for line in open("/proc/self/status") if line.startswith(("SigBlk", "SigIgn", "ShdPnd"))])
        print(os.getppid(), os.getpgrp(), os.listdir("/proc/self/fd"))
        try:
            print(os.waitpid(-1, os.WNOHANG))
        except ChildProcessError:
            print("no child")
    """)
    bare, under_run = (sim.run([sys.executable, "-c", launcher, *run, *job], shim=False) for run in ([], RUN))
    assert under_run.stdout == bare.stdout and "no child" in bare.stdout
    assert "saw no allocation" in under_run.stderr


@pytest.mark.parametrize(
    ("ending", "status"),
    [("os._exit(3)", 3), ("os.killpg(0, 9)", -9), ("os.close(2)", 0), ("os.dup2(1, 2)", 0)],
)
def test_the_summary_is_printed_however_the_job_ends(sim, ending, status):
    done = sim.run([*RUN, *python(ending)], shim=False, status=status, start_new_session=True)
    assert done.stderr.count("saw no allocation") == 1 and done.stdout == ""


def start_reporting(sim, source, version="this"):
    """A shell's background jobs ignore SIGINT, and the tests may be one."""
    run = [CLI, "run", "--tensors", "--trace", "trace.jsonl", "--dump", "dump.json", "--"]
    return sim.start(
        [*run, find_python(version), *python(source)[1:]],
        env={"ASAN_OPTIONS": "detect_leaks=0"},
        shim=False,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def expect_one_whole_report(sim, done, peak_mib):
    assert done.stderr.count("peaked at") == 1 and f"peaked at {peak_mib}.00 MiB" in done.stderr
    assert json.loads((sim.folder / "dump.json").read_text())["devices"][0]["requested"] == peak_mib * MIB
    assert [event["op"] for event in sim.events("alloc", "end")][-2:] == ["alloc", "end"]
    sim.cli("check", "trace.jsonl")


@pytest.mark.parametrize("version", VERSIONS)
def test_after_ctrl_c_python_dies_of_sigint_and_nothing_is_lost(sim, version):
    job = start_reporting(sim, "start(), alloc(8 * MIB), pause()", version)
    job.stdout.readline()
    job.send_signal(signal.SIGINT)
    expect_one_whole_report(sim, finish(job, status=-signal.SIGINT), 8)


def test_an_interrupt_that_the_job_sends_itself_and_catches_ends_nothing(sim):
    source = """
        import signal, time
        start(), alloc(8 * MIB)
        try:
            os.kill(os.getpid(), signal.SIGINT), time.sleep(60)
        except KeyboardInterrupt:
            alloc(8 * MIB)
    """
    expect_one_whole_report(sim, finish(start_reporting(sim, source)), 16)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_forked_worker_reports_as_it_ends_and_its_subprocess_does_not(sim, version):
    source = """
        import multiprocessing, subprocess
        def work():
            start(), alloc(8 * MIB)
            try:
                subprocess.run(["/no/such/program"])  # whose child calls _exit()
            except FileNotFoundError:
                alloc(8 * MIB)
        multiprocessing.get_context("fork").Process(target=work).start()
    """
    expect_one_whole_report(sim, finish(start_reporting(sim, source, version)), 16)


def test_a_python_on_any_processor_reports_at_os_exit(sim):
    done = sim.run(python("start(), alloc(8 * MIB), os._exit(0)"), {"track_tensors": 1})
    assert "peaked at 8.00 MiB" in done.stderr


def test_os_exit_ends_a_job_whose_stderr_nobody_reads(sim):
    source = """
        import fcntl
        start(), alloc(8 * MIB)
        os.dup2(os.pipe()[1], 2)
        os.write(2, bytes(fcntl.fcntl(2, fcntl.F_GETPIPE_SZ)))
        os._exit(3)
    """
    finish(start_reporting(sim, source), status=3, timeout=60)
    assert sim.events()[-1]["op"] == "end"


def test_a_watchdog_ends_a_job_that_hangs_in_an_import(sim):
    source = """
        import faulthandler
        start(), alloc(8 * MIB), os.mkfifo("hung.so")
        faulthandler.dump_traceback_later(0.2, exit=True)
        ctypes.CDLL("./hung.so")
    """
    assert "Timeout" in finish(start_reporting(sim, source), status=1, timeout=60).stderr


@pytest.mark.parametrize(
    ("ending", "status"), [("raise KeyboardInterrupt", -signal.SIGINT), ("sys.exit(256)", 0)]
)
def test_a_refusal_that_the_job_got_over_is_not_blamed_for_its_end(sim, ending, status):
    done = finish(
        start_reporting(sim, f"start(), try_alloc(1 << 40), alloc(8 * MIB); {ending}"), status=status
    )
    assert "refused" not in done.stderr and "peaked at 8.00 MiB" in done.stderr


def test_a_python_that_survives_its_own_sigint_reports_once(sim):
    """As a container's first process does."""
    source = """
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        start(), alloc(8 * MIB)
        raise KeyboardInterrupt
    """
    expect_one_whole_report(sim, finish(start_reporting(sim, source), status=128 + signal.SIGINT), 8)


def test_the_summary_waits_for_the_job_and_is_there_when_it_exits(sim):
    with open(sim.folder / "log", "w") as log:
        job = sim.start([*RUN, "true"], shim=False, stderr=log)
        job.wait()
        assert "saw no allocation" in (sim.folder / "log").read_text()
        finish(job)
    assert sim.run([*RUN, "sh", "-c", f"{DEMO}; kill -9 $$"], shim=False, status=-9).stderr == ""


def test_a_pipe_that_the_job_closes_is_closed(sim):
    job = sim.start([*RUN, *python("os.close(1); sys.stdin.read()")], shim=False)
    assert job.stdout.read() == ""
    finish(job)
