"""IPC on stitched memory when a process ends, stops, forks or loses its descriptors."""

import os
import signal
import time
from pathlib import Path

import pytest
from sharing import EXPORTER, READER, STITCHED, hear, job, kill, listener_of, listeners, resume, used_mib
from support import finish, stop, told

pytestmark = pytest.mark.usefixtures("undisturbed")


@pytest.mark.parametrize("ending", ["close(block)", 'call("cuDevicePrimaryCtxReset_v2", 0)', "kill"])
@pytest.mark.parametrize("exporter_lives", [True, False])
def test_pages_outlive_the_exporters_hold_and_go_with_the_last_importer(sim, ending, exporter_lives):
    source = """
        block = filled(80 * MIB, 5)
        pause(export(block))
        free(block)
        pause(filled(2 * MIB, 6))
    """
    exporter = sim.start(job(source), STITCHED | {"max_idle_mb": 0})
    source = f"""
        block = try_import(handles[0])
        pause("open")
        pause(*read(block, 80 * MIB))
        {ending}
        pause("closed")
    """
    importer = sim.start(job(source) + hear(exporter))
    hear(importer)
    assert used_mib(sim) == 80
    (resume(exporter), hear(exporter)) if exporter_lives else kill(exporter)
    resume(importer)
    assert hear(importer) == ["5"] and used_mib(sim) == 80 + 2 * exporter_lives
    kill(importer) if ending == "kill" else (resume(importer), hear(importer))
    assert used_mib(sim) == 2 * exporter_lives
    kill(exporter), kill(importer)


MOMENTS = [
    ("cuMemAddressReserve", 0),
    ("cuMemImportFromShareableHandle", 0),
    ("cuMemMap", 7),
    ("cuMemRelease", 15),
    ("cuMemMap", 20),
    ("cuMemMap", 39),
    ("cuMemSetAccess", 0),
    ("cuMemUnmap", 0),
]


def paused_importer(sim, handles, symbol, skip):
    source = f"""
        alloc(2 * MIB)
        known = descriptors()
        before({symbol!r}, {skip}, lambda: pause("paused"))
        block = try_import(handles[0])
        tell(block and [*read(block, 80 * MIB), close(block)], descriptors() == known)
        pause("done")
    """
    importer = sim.start(job(source) + handles)
    hear(importer)
    return importer


@pytest.mark.parametrize("moment", MOMENTS, ids=str)
def test_a_killed_exporter_leaves_the_right_bytes_or_an_error(sim, moment):
    exporter = sim.start(EXPORTER, STITCHED)
    handles = hear(exporter)
    importer = paused_importer(sim, handles, *moment)
    assert listener_of(handles[0]) in listeners()
    kill(exporter), resume(importer)
    has_all = moment in MOMENTS[-3:]
    assert importer.stdout.readline() == ("[[5, 0], true]\n" if has_all else "[null, true]\n")
    assert used_mib(sim) == 2, "the importer's own block"
    assert listener_of(handles[0]) not in listeners()
    finish(importer)


def test_killed_and_stopped_importers_cost_the_exporter_nothing(sim):
    source = """
        block = filled(80 * MIB, 5)
        pause(export(block))
        free(block)
        pause("freed")
    """
    exporter = sim.start(job(source), STITCHED | {"max_idle_mb": 0})
    handles = hear(exporter)
    sim.run(READER + handles)
    folder = Path(f"/proc/{exporter.pid}/fd")
    known = len(os.listdir(folder))
    importers = [paused_importer(sim, handles, *moment) for moment in MOMENTS]
    assert told(sim.run(READER + handles)) == [[[5]]]
    resume(exporter), hear(exporter)
    for importer in importers:
        kill(importer)
    assert used_mib(sim) == 0 and len(os.listdir(folder)) <= known
    finish(exporter)


@pytest.mark.parametrize("victim", ["exporter", "importer"])
def test_either_side_may_be_killed_at_any_moment(machine, victim):
    importer = job("""
        print("looping")
        while block := try_import(handles[0]):
            assert read(block, 64) == read(block + 79 * MIB, 64) == {5} and close(block) == 0
    """)
    for delay in range(6):
        exporter = machine.start(EXPORTER, STITCHED)
        handles = hear(exporter)
        looping = machine.start(importer + handles)
        hear(looping)
        time.sleep(0.0037 * delay)
        if victim == "exporter":
            kill(exporter), finish(looping, timeout=15)
        else:
            kill(looping)
            assert told(machine.run(READER + handles)) == [[[5]]]
            finish(exporter)
    assert not machine.simulated or used_mib(machine) == 0


def test_a_stopped_exporter_gives_an_error_in_time_and_serves_once_it_goes_on(sim):
    exporter = sim.start(EXPORTER, STITCHED)
    handles = hear(exporter)
    stop(exporter)
    try:
        done = finish(sim.start(job("tell(try_open(handles[0])[0])") + handles), timeout=60)
    finally:
        exporter.send_signal(signal.SIGCONT)
    assert told(done) == [[205]] and "has not answered for 20 seconds" in done.stderr
    assert told(sim.run(READER + handles)) == [[[5]]]
    finish(exporter)


def test_importers_that_connect_and_say_nothing_delay_nobody(sim):
    exporter = sim.start(EXPORTER, STITCHED)
    (handle,) = hear(exporter)
    source = f"""
        import socket
        silent = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(30)]
        for link in silent:
            link.settimeout(20)
            link.connect("\\0{listener_of(handle)[1:]}")
        silent[-1].send(b"too short")
        began = time.monotonic()
        block = try_import(handles[0])
        tell(time.monotonic() - began < 10, *read(block, MIB), all(link.recv(1) == b"" for link in silent))
    """
    assert told(sim.run(job(source) + [handle])) == [[True, 5, True]]
    finish(exporter)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_users_ticket_does_not_open(sim):
    exporter = sim.start(EXPORTER, STITCHED)
    done = sim.run(job("alloc(2 * MIB); os.seteuid(65534); tell(try_import(handles[0]))") + hear(exporter))
    assert told(done) == [[None]] and "another user's" in done.stderr
    finish(exporter)


def test_a_failed_driver_call_leaves_nothing_open(sim):
    exporter = sim.start(job("pause(export(filled(36 * MIB, 5)))"), STITCHED)
    importer = job("""
        driver.simgpu_fail.restype = ctypes.c_char_p
        alloc(2 * MIB)
        known, failed = descriptors(), set()
        for nth in range(1, 60):
            driver.simgpu_fail(nth, 999, False)
            result, block = try_open(handles[0])
            closed = result or close(block)
            failed.add(driver.simgpu_fail(0, 0, False))
            if closed and not result:
                assert read(block, 36 * MIB) == {5} and close(block) == 0
        assert {None, b"cuMemMap", b"cuMemSetAccess", b"cuCtxSynchronize"} <= failed
        pause(descriptors() == known)
    """)
    importer = sim.start(importer + hear(exporter))
    assert hear(importer) == ["True"]
    finish(exporter)
    assert used_mib(sim) == 2
    finish(importer)


@pytest.mark.parametrize("side", ["exporter", "importer"])
def test_children_forked_in_the_middle_keep_no_page_and_no_socket(sim, side):
    forks = """
        for _ in range(40):
            if os.fork() == 0:
                os.write(1, b"%d\\n" % len(sockets()))
                sys.stdin.read()
                os._exit(0)
            time.sleep(0.002)
        signal.pause()
    """
    loop = """
        def loop():
            start()
            while block := try_import(handles[0]):
                close(block)
        close(try_import(handles[0]))
        threading.Thread(target=loop, daemon=True).start()
        pause("looping")
    """
    source = "\n        pause(export(alloc(80 * MIB)))"
    exporter = sim.start(job(source + forks * (side == "exporter")), STITCHED)
    handles = hear(exporter)
    importer = sim.start(job(loop + forks * (side == "importer")) + handles)
    hear(importer)
    parent = exporter if side == "exporter" else importer
    resume(parent)
    assert [hear(parent) for _ in range(40)] == [["0"]] * 40
    kill(exporter), kill(importer)
    assert used_mib(sim) == 0 and listener_of(handles[0]) not in listeners()
    finish(parent, -signal.SIGKILL)


@pytest.mark.parametrize("replace", ["os.close(fd)", "os.dup2(own.fileno(), fd)"])
def test_tickets_open_after_the_job_has_closed_the_socket(sim, replace):
    source = f"""
        import socket
        handle = export(filled(MIB, 5))
        numbers = sockets()
        own, other = socket.socketpair()
        for fd in numbers:
            {replace}
        other.send(b"the job's")
        pause(handle)
        tell(own.recv(99, socket.MSG_DONTWAIT).decode())
    """
    exporter = sim.start(job(source), STITCHED)
    assert told(sim.run(READER + hear(exporter))) == [[[5]]]
    assert told(finish(exporter)) == [["the job's"]]


@pytest.mark.parametrize("ending", ["sys.exit()", "api.pthread_exit(None)"])
def test_an_exporter_ends_cleanly_while_it_is_being_asked(machine, ending):
    if "pthread_exit" in ending and not machine.simulated:
        pytest.skip("the driver's own threads keep such a process alive")
    exporter = machine.start(job(f"pause(export(alloc(80 * MIB))); {ending}"), STITCHED)
    importer = job("""
        print(close(try_import(handles[0])))
        while block := try_import(handles[0]):
            assert close(block) == 0
    """)
    importer = machine.start(importer + hear(exporter))
    hear(importer)
    assert finish(exporter, timeout=30).stderr == ""
    finish(importer, timeout=30)
