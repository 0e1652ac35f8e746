"""Looking at running jobs from outside: `top` and `dump`."""

import json
import os
import signal
import stat

import pytest
from support import CLI, MIB, PROGRAMS, finish, python, stop

JOB = python("start(); free(alloc(8 * MIB)); alloc(MIB); try_alloc(99 * MIB); alloc(MIB); pause()")


@pytest.fixture(autouse=True)
def apart_from_other_jobs(sim):
    sim.flags |= {"status_dir": sim.folder / "status", "allocator_strategy": "auto_growth"}


def running(sim, job=JOB, flags=None, env=None):
    process = sim.start(job, flags, env)
    process.stdout.readline()
    return process


def rows(sim, **options):
    return {each["pid"]: each for each in sim.cli_json("top", "--once", **options)["processes"]}


def sockets(sim):
    return list(sim.folder.glob("status/*/*"))


@pytest.mark.threaded
def test_each_job_has_a_row(sim):
    assert rows(sim) == {}
    jobs = [running(sim, flags={"gpu_memory_limit_mb": 16 + rank}, env={"RANK": rank}) for rank in range(3)]
    seen, text = rows(sim), sim.cli("top", "--once").stdout
    for rank, job in enumerate(jobs):
        figures = {"requested": 2 * MIB, "reserved": 8 * MIB, "peak_reserved": 8 * MIB, "refusals": 1}
        assert seen[job.pid]["rank"] == rank
        assert seen[job.pid]["devices"][0].items() >= (figures | {"limit": (16 + rank) * MIB}).items()
        assert f"{job.pid} {rank} 0 2.00 MiB 8.00 MiB 8.00 MiB {16 + rank}.00 MiB 1" in " ".join(text.split())
        finish(job)
    assert len(seen) == 3 and sockets(sim) == []


def test_it_is_live(sim):
    job = running(sim, python("start(); alloc(MIB); pause(); alloc(MIB); pause()"))
    top = sim.start([CLI, "top", "--json"], shim=False)

    def live():
        return json.loads(top.stdout.readline())["processes"][0]["devices"][0]["requested"]

    assert live() == MIB
    print(file=job.stdin, flush=True)
    job.stdout.readline()
    assert 2 * MIB in (live(), live())
    top.terminate()
    finish(top, -signal.SIGTERM), finish(job)


def test_a_killed_job_leaves_no_row_even_if_its_child_lives(sim):
    job = running(sim, python("start(); alloc(1); pause() if os.fork() == 0 else sys.stdin.readline()"))
    job.kill()
    job.wait()
    assert rows(sim) == {} and sockets(sim) == []
    job.stdin.close()


def test_a_job_killed_in_mid_allocation_delays_nobody(sim):
    other = running(sim)
    for _ in range(10):
        victim = running(sim, [PROGRAMS / "scenarios", "allocate_until_killed"])
        victim.kill()
        finish(victim, -signal.SIGKILL)
    assert [row["answering"] for row in rows(sim).values()] == [True]
    finish(other)


def test_a_stopped_job_is_shown_as_such(sim):
    job, other = running(sim), running(sim)
    stop(job)
    assert {pid: row["answering"] for pid, row in rows(sim).items()} == {job.pid: False, other.pid: True}
    job.send_signal(signal.SIGCONT)
    finish(job), finish(other)


def test_the_folder_is_private_and_a_flag_moves_it(sim):
    elsewhere = {"status_dir": sim.folder / ("long" * 50)}
    job = running(sim, flags=elsewhere)
    assert (list(rows(sim, flags=elsewhere)), rows(sim)) == ([job.pid], {})
    (folder,) = elsewhere["status_dir"].iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    finish(job)


@pytest.mark.parametrize("kind", ["link", "open to others"])
def test_a_folder_that_is_not_ours_alone_is_not_used(sim, kind):
    planted = sim.folder / f"growpool-{os.geteuid()}"
    if kind == "link":
        (sim.folder / "target").mkdir(mode=0o700)
        planted.symlink_to("target")
    else:
        planted.mkdir()
        planted.chmod(0o777)
    job = running(sim, flags={"status_dir": sim.folder})
    assert list(planted.iterdir()) == []
    assert "this user's alone" in finish(job).stderr
    assert "this user's alone" in sim.cli("top", "--once", flags={"status_dir": sim.folder}, status=2).stderr


@pytest.mark.threaded
def test_a_dump_on_request_leaves_the_refusals_alone(sim):
    job = running(sim, flags={"dump_file": "d.json", "gpu_memory_limit_mb": 16})
    state = json.loads(sim.cli("dump", job.pid).stdout)
    assert [block["state"] for block in state["devices"][0]["chunks"][0]["blocks"]] == [
        "free",
        "live",
        "live",
    ]
    assert state == json.loads((sim.folder / "d.1.json").read_text())
    assert json.loads((sim.folder / "d.json").read_text())["occasion"] == "refusal"
    finish(job)


def test_a_dump_needs_no_flag_and_no_signal(sim):
    job = python("""
        import re, signal
        def handled():
            return int(re.search(r"SigCgt:\\s*(\\w+)", open("/proc/self/status").read())[1], 16) & ~(3 << 31)
        start()
        before = handled()
        alloc(1)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        pause()
        assert handled() == before and signal.sigtimedwait([signal.SIGUSR1], 10)
    """)
    process = running(sim, job)
    sim.cli("dump", process.pid, "--out", "d.json")
    process.send_signal(signal.SIGUSR1)  # were our thread to take it, it would end the job
    finish(process)
    assert "no request was refused" in sim.cli("explain", "d.json").stdout
    assert "has not allocated under the shim" in sim.cli("dump", process.pid, status=2).stderr
