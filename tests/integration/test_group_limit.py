"""One limit for several processes: it holds on every route, whatever becomes of its members."""

import fcntl
import mmap
import os
import shutil
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import CLI, MIB, PROGRAMS, STRATEGIES, TESTS, python, told

SLOT = 128  # bytes; the first follows a header of that size


@pytest.mark.threaded
@pytest.mark.parametrize("program", ["limit", "graph_limit"])
@pytest.mark.parametrize("strategy", ["default", "own_tensors"])
def test_every_route_is_held_to_a_limit_that_another_member_set(group, sim, strategy, program):
    other = group.member(holding=1, job_limit_mb=256, max_idle_mb=0)
    other("free(blocks.pop())")
    sim.run_checked([PROGRAMS / program], STRATEGIES[strategy] | {"job_limit_mb": 0})


def test_every_route_counts_for_the_other_members(group):
    first, second = group.member(), group.member()
    for action in ("alloc(64 * MIB)", "alloc_async(64 * MIB)", "try_create(64 * MIB)"):
        before = second("free_mib()")
        assert first(action) and second("free_mib()") == before - 64
    assert not second("try_create(834 * MIB)") and second("try_create(832 * MIB)")


@pytest.mark.parametrize("strategy", ["default", "stitched"])
def test_of_two_that_race_for_600_mib_exactly_one_gets_it(group, strategy):
    racers = [group.member(**STRATEGIES[strategy] | {"max_idle_mb": 0}) for _ in range(2)]
    for _ in range(15):
        moment = racers[0]("time.monotonic()") + 0.004
        for racer in racers:
            racer.send(f"any(time.monotonic() > {moment} for _ in iter(int, 1)) and take(600)")
        served = [racer.hear() for racer in racers]
        assert sorted(served) == [False, True]
        racers[served.index(True)]("free(blocks.pop())")


def test_a_killed_members_share_is_free_at_once(group):
    first, second = group.member(holding=600), group.member()
    assert not second("take(600)")
    first.kill()
    assert second("free_mib()") == 1024 and second("take(1024)")


def test_members_that_race_and_are_killed_never_pass_the_limit(group, sim, request):
    kills = request.config.getoption("kills")
    sim.timeout += kills
    sim.run([sys.executable, TESTS / "group_race.py", "kill", kills], {"group_wait_ms": 10})


def test_members_that_are_stopped_at_random_delay_nobody(group, sim):
    """Each has a card of its own, since one that stops inside simgpu would hold a shared one's lock."""
    race = [sys.executable, TESTS / "group_race.py", "stop", 15]
    sim.run(race, {"group_wait_ms": 10}, {"SIMGPU_CARD": None})


def test_a_member_that_stops_in_mid_claim_keeps_only_what_it_claimed(group):
    first, second = group.member(holding=100), group.member(holding=1)
    first.stop()
    with group.files()[0].open("r+b") as file:
        file.seek(SLOT + 24)
        file.write(struct.pack("Q", 600 * MIB))
    served, seconds = second("timed(take, 600)")
    assert not served and seconds < 2 and second("take(400)")
    first.kill()
    assert second("take(600)")


@pytest.mark.parametrize("stall", [0, 0.5])
def test_a_process_that_stops_while_it_removes_the_file_blocks_no_join(group, stall):
    """Nor does the join give up because it was itself off the CPU for all its time."""
    group.member(holding=1).end()
    with group.files()[0].open("r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        first = group.member()
        first.send("take(600)")
        time.sleep(0.05), first.stop(), time.sleep(stall), first.process.send_signal(signal.SIGCONT)
        assert first.hear() and not group.member()("take(600)") and first.end() == ""


def test_300_processes_join_in_seconds(group, sim):
    job = python("""
        (joined, has_joined), (wait, go_on) = os.pipe(), os.pipe()
        began = time.monotonic()
        for _ in range(300):
            if os.fork() == 0:
                os.close(go_on), start(), os.write(has_joined, b"y" if try_alloc(2 * MIB) else b"n")
                os.read(wait, 1), os._exit(0)
        answers = b"".join(os.read(joined, 1) for _ in range(300))
        start(), tell(answers.count(b"y"), free_mib(), time.monotonic() - began < 30)
    """)
    assert told(sim.run(job, env={"SIMGPU_CARD": None})) == [[300, 424, True]]


def test_members_in_other_pid_namespaces_with_other_host_names_share_the_limit(group):
    unshare = ["unshare", "--map-current-user", "--keep-caps", "--pid", "--uts", "--kill-child"]
    if subprocess.run([*unshare, "true"], check=False).returncode != 0:
        pytest.skip("this user cannot make namespaces")
    first, second = group.member(prefix=unshare), group.member(prefix=unshare)
    first("__import__('socket').sethostname('elsewhere')")
    assert first("os.getpid()") == second("os.getpid()") == 1
    assert first("take(600)") and not second("take(600)") and second("take(400)")
    assert [member["held"] / MIB for member in group.shown()[0]["members"]] == [600, 400]
    first.end()
    assert second("take(600)")


def test_members_with_different_visible_devices_charge_the_same_card(group):
    def seeing(devices):
        return group.member(env={"SIMGPU_DEVICES": 2, "CUDA_VISIBLE_DEVICES": devices})

    alone, both = seeing("1"), seeing("0,1")
    assert alone("take(600)") and both("take(600)")
    assert both("start(1) and take(600)") is False and both("take(400)")


def test_a_member_with_a_higher_limit_or_none_never_lifts_it(group):
    first = group.member(holding=600)
    for limit in (4096, 0):
        other = group.member(job_limit_mb=limit)
        assert other("memory_info()") == [424, 1024] and not other("take(600)")
    lower = group.member(holding=100, job_limit_mb=800)
    assert not first("take(200)")
    lower.end()
    assert first("take(400)")


@pytest.mark.parametrize("contents", [None, b"", b"\xff" * 200_000, bytes(range(256)) * 99], ids=range(4))
def test_a_file_left_by_an_earlier_job_neither_lifts_nor_lowers_the_limit(group, contents):
    group.member(holding=2000, job_limit_mb=4096).kill()
    if contents is not None:
        group.files()[0].write_bytes(contents)
    member = group.member()
    assert not member("take(1025)") and member("take(1024)") and not group.member()("take(1)")


def test_the_files_of_ended_groups_are_removed(group):
    group.member(holding=1, group="ended").end()
    group.member(holding=1, group="running"), group.member(holding=1)
    assert [file.suffix for file in group.files()] == [".running", ".team"]


def test_a_forked_child_neither_keeps_nor_frees_its_parents_share(group):
    parent, other = group.member(holding=600), group.member()
    parent("os.waitpid(os.fork() or (driver.cuMemFree_v2(c_uint64(blocks[0])), sys.exit()), 0)")
    assert other("free_mib()") == 424
    child = parent("os.fork() or (time.sleep(30), os._exit(0))")
    parent.kill()
    assert other("take(1024)")
    os.kill(child, 9)


def test_no_share_wraps_below_zero(group):
    first, second = group.member(holding=100, max_idle_mb=0), group.member(holding=100)
    first("[driver.cuMemFree_v2(c_uint64(blocks[0])) for _ in range(3)]")
    first("take(50), call('cuDevicePrimaryCtxReset_v2', 0), driver.cuMemFree_v2(c_uint64(blocks[1]))")
    assert second("free_mib()") == 924


@pytest.mark.parametrize("folder", ["missing/parent/status", ""])
def test_a_folder_that_cannot_be_used_gives_one_message_and_leaves_each_process_limited(group, folder):
    member = group.member(holding=600, status_dir=folder, group_wait_ms=60_000)
    assert not member("take(600)") and member("take(400)")
    (message,) = member.end().splitlines()
    assert "cannot join group team, so it counts only its own memory" in message


LOSSES = {
    "file": lambda group: group.files()[0].unlink(),
    "folder": lambda group: shutil.rmtree(group.folder),
    "status_dir": lambda group: shutil.rmtree(group.folder.parent),
    "contents": lambda group: os.truncate(group.files()[0], 0),
    "most_contents": lambda group: os.truncate(group.files()[0], SLOT),
}


@pytest.mark.parametrize("what", LOSSES)
def test_a_file_lost_in_mid_run_gives_one_message_and_the_limit_still_holds(group, what):
    first, second = group.member(holding=600), group.member(holding=100)
    LOSSES[what](group)
    assert not second("take(600)") and not group.member()("take(600)") and second("take(300)")
    (message,) = first.end().splitlines()
    assert f"the file of group team was {'truncated' if 'contents' in what else 'removed'}" in message


@pytest.mark.parametrize("what", ["file", "contents"])
def test_a_newcomer_counts_the_members_that_have_not_noticed_the_loss(group, what):
    newcomer, _ = group.member(), group.member(holding=600)
    LOSSES[what](group)
    assert not newcomer("take(600)") and newcomer("take(400)")


def test_the_only_member_of_a_truncated_file_replaces_it_too(group):
    """Were it extended, a newcomer could find it whole and empty, with nobody to wait for."""
    member = group.member(holding=600)
    with group.files()[0].open("wb") as truncated:
        assert member("free_mib()") == 424 and os.fstat(truncated.fileno()).st_nlink == 0


def test_a_member_that_is_stopped_in_a_lost_file_blocks_nobody_and_counts_when_it_continues(group):
    stopped, other = group.member(holding=600), group.member(holding=100)
    stopped.stop(), LOSSES["contents"](group)
    assert other("take(100)")
    stopped.process.send_signal(signal.SIGCONT)
    other("wait_until(lambda: free_mib() == 224)")


@pytest.mark.parametrize("action", ["free(blocks.pop())", "free_mib()", "take(1)", "time.sleep(0.3)"])
def test_a_member_survives_a_truncation_whatever_it_does_next(group, action):
    member = group.member(holding=600, max_idle_mb=0)
    LOSSES["contents"](group)
    member(action), member.end()


def test_an_idle_member_never_touches_the_mapping_so_no_truncation_can_kill_it(group):
    member = group.member(holding=600)
    maps = Path(f"/proc/{member.pid}/maps").read_text().splitlines()
    (span,) = [line.split()[0] for line in maps if line.endswith(group.files()[0].name)]
    start, end = (int(address, 16) for address in span.split("-"))
    protect = f"ctypes.CDLL(None).mprotect(c_uint64({start}), c_uint64({end - start}), %d)"
    assert member(protect % 0) == 0
    member("time.sleep(0.3)")
    assert member(protect % (mmap.PROT_READ | mmap.PROT_WRITE)) == 0
    assert group.member()("free_mib()") == 424 and member.end() == ""


def test_a_job_that_closes_our_descriptors_stays_a_member(group):
    first, second = group.member(holding=600, env={"SIMGPU_CARD": None}), group.member(holding=1)
    first("os.closerange(3, 1 << 16), time.sleep(0.02), take(100)")
    assert second("free_mib()") == 323 and first.end() == ""


def test_only_this_user_can_open_the_groups_file(group):
    group.member(holding=1, prefix=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    assert [path.stat().st_mode & 0o777 for path in (group.folder, *group.files())] == [0o700, 0o600]


def test_a_lock_that_any_reader_of_status_dir_could_take_delays_nobody(group):
    """A join that took it for a member in a lost file would wait a second."""
    group.folder.parent.mkdir()
    reader = os.open(group.folder.parent, os.O_RDONLY)
    group.callback(os.close, reader)
    fcntl.lockf(reader, fcntl.LOCK_SH)
    assert any(group.member()("timed(take, 1)")[1] < 1 for _ in range(3))


def test_a_folder_that_is_not_this_users_alone_neither_holds_nor_blocks_the_group(group):
    taken = [group.folder, group.folder.with_suffix(".1")]
    for folder in taken:
        folder.mkdir(parents=True), folder.chmod(0o777)
    group.member(holding=600)
    assert not group.member()("take(600)")
    for folder in taken:
        folder.rmdir()  # which is empty
    assert not group.member()("take(600)") and group.shown()[0]["held"] == 600 * MIB


def test_every_query_reports_the_groups_limit_and_what_is_left(group, sim):
    group.member(holding=600)
    member = group.member(job_limit_mb=0)
    expected = [[424, 1024], 1024, [[1024, 424, 600], [1024, 0, 424, 600]]]
    assert member("memory_info(), total_mib(), nvml_info()") == expected
    assert member("take(int(0.9 * free_mib()))") and member("free_mib()") == 43
    before_cuda = python("ctypes.CDLL('libcudart.so.12'); tell(*nvml_info()[0])")
    assert told(sim.run(before_cuda)) == [[1024, 43, 981]]


def test_the_limit_of_a_process_applies_beside_it(group):
    group.member(holding=600)
    member = group.member(gpu_memory_limit_mb=300, group_wait_ms=60_000)
    assert member("memory_info()") == [300, 300] and not member("take(301)") and member("take(300)")


WORKERS = """
    import subprocess
    worker = [sys.executable, "-c", "from cuda_calls import *; start(); pause(bool(try_alloc(600 * MIB)))"]
    workers = []
    for _ in range(2):
        workers.append(subprocess.Popen(worker, stdin=-1, stdout=-1, text=True, start_new_session=True))
        print(workers[-1].stdout.readline().strip())
    pause()
"""


@pytest.mark.parametrize("launcher", ["run", "LD_PRELOAD"])
def test_a_jobs_workers_share_its_limit_and_another_job_has_its_own(group, sim, launcher):
    del sim.flags["group"], sim.flags["job_limit_mb"]

    def job():
        if launcher == "run":
            command = [CLI, "run", "--job-limit", "0:1GB", "--", *python(WORKERS)]
            return group.enter_context(sim.start(command, shim=False))
        return group.enter_context(sim.start(python(WORKERS), {"job_limit_mb": "1GB"}))

    for process in (job(), job()):
        assert [process.stdout.readline().strip() for _ in range(2)] == ["True", "False"]


def test_env_names_one_group_and_bad_values_are_refused(sim):
    variables = sim.cli_json("env", "--job-limit", "0:1GB", "--job-limit", "1:25%")
    assert variables["GROWPOOL_JOB_LIMIT_MB"] == "0:1024,1:25%,*:0"
    assert variables["GROWPOOL_GROUP"].startswith("job-")
    assert sim.cli_json("env", "--job-limit", "1GB", "--group", "a")["GROWPOOL_GROUP"] == "a"
    assert "GROWPOOL_GROUP" not in sim.cli_json("env")
    assert "expected a name" in sim.cli("env", "--group", "../a", status=2).stderr
    typo = sim.cli("env", "--limit", "1GB", env={"GROWPOOL_JOB_LIMIT": "1GB"}, status=2)
    assert "would set no limit; did you mean GROWPOOL_JOB_LIMIT_MB?" in typo.stderr
