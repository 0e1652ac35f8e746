"""--spill: host pages for what would be refused, their return, and what the user is shown."""

import json
import subprocess
import sys
import textwrap

import pytest
from sharing import READER, hear, job
from support import CLI, MIB, finish, python, records, told

LIMITED = {"gpu_memory_limit_mb": 64, "spill_mb": 64}
TOLD_ONCE = "--spill has put that in host memory"
# levels() tells the MiB that are on the host, in host pages, and on the device.
HELPERS = """
def blocks(*classes):
    chunks = block_map()["devices"][0]["chunks"]
    return [block for chunk in chunks if chunk["class"] in classes for block in chunk["blocks"]]

spilled = lambda: sum(block.get("spilled", 0) for block in blocks("host", "view")) / MIB
host_pages = lambda: sum(block["size"] for block in blocks("host") if block["state"] != "absent") / MIB
levels = lambda: tell(spilled(), host_pages(), stats()["reserved"] / MIB)
"""


def spilling(source):
    return job(HELPERS + textwrap.dedent(source))


def test_only_the_shortfall_goes_to_the_host_and_the_job_is_told_once(machine):
    source = """
        first, second = filled(40 * MIB, 1), filled(40 * MIB, 2)
        levels()
        third, small = filled(8 * MIB, 3), [filled(1000, 4) for _ in range(100)]
        levels()
        assert [read(first, 40 * MIB), read(second, 40 * MIB), read(third, 8 * MIB)] == [{1}, {2}, {3}]
    """
    done = machine.run_checked(spilling(source), LIMITED)
    assert told(done) == [[16, 16, 64], [24 + 100_000 / MIB, 28, 64]]
    (line,) = done.stderr.splitlines()
    assert TOLD_ONCE in line and "16.00 MiB of a block of 40.00 MiB" in line
    assert not machine.events("refusal")


def test_it_is_off_by_default_and_makes_no_call_until_it_is_needed(sim):
    source = python("""
        start()
        for _ in range(10):
            free(alloc(40 * MIB))
        driver.simgpu_calls.restype = c_uint64
        tell(*[driver.simgpu_calls(name) for name in (b"cuMemCreate", b"cuMemGetInfo_v2", b"cuMemMap")])
        tell(bool(try_alloc(80 * MIB)))
    """)
    without, with_it = (told(sim.run(source, LIMITED | more)) for more in ({"spill_mb": 0, "compact": 1}, {}))
    assert without[0] == with_it[0] and (without[1], with_it[1]) == ([False], [True])


def test_a_full_card_spills_and_so_does_a_block_larger_than_the_card(sim):
    source = "block = filled(100 * MIB, 7); levels(); assert read(block, 100 * MIB) == {7}"
    env = {"SIMGPU_MEMORY_MB": 80, "SIMGPU_CONTEXT_MB": 10}
    assert told(sim.run_checked(spilling(source), {"spill_mb": 64}, env)) == [[32, 32, 68]]


def test_beyond_its_size_a_request_is_refused_and_creates_no_page(sim):
    source = """
        alloc(32 * MIB), tell(try_alloc(100 * MIB)), levels()
        alloc(96 * MIB), tell(try_alloc(1)), levels()
    """
    assert told(sim.run_checked(spilling(source), LIMITED)) == [[None], [0, 0, 32], [None], [64, 64, 64]]
    last = sim.cli_json("explain", *sim.traces(), status=1)["last_refusal"]
    assert (last["verdict"], last["least_spill"]) == ("over_limit", 68 * MIB)
    assert "over the limit and the host pages, 128.00 MiB" in last["arithmetic"]


def test_the_pools_of_a_device_share_its_size(sim):
    source = (
        "alloc(64 * MIB); free(alloc(60 * MIB)); alloc_async(40 * MIB); levels(); tell(try_alloc(28 * MIB))"
    )
    assert told(sim.run_checked(spilling(source), LIMITED)) == [[40, 64, 64], [None]]


def test_a_spike_that_recurs_reuses_its_pages_and_they_go_back_after_it(sim):
    source = """
        kept = alloc(48 * MIB)
        for _ in range(60):
            free(alloc(48 * MIB))
            time.sleep(0.01)
        alloc(16 * MIB), levels()
        wait_until(lambda: host_pages() == 0)
    """
    assert told(sim.run_checked(spilling(source), LIMITED | {"idle_timeout_ms": 400})) == [[0, 32, 64]]
    assert len(sim.events("host_alloc")) == len(sim.events("host_free")) == 8
    assert len(sim.events("range_alloc")) == 2  # the base range, and one view


def test_another_streams_free_is_waited_for_before_anything_spills(sim):
    source = """
        import threading
        first, second = new_stream(), new_stream()
        block = alloc_async(60 * MIB, first)
        finish = stall(first)
        free_async(block, first)
        threading.Timer(0.05, finish).start()
        alloc(60 * MIB), levels()
    """
    assert told(sim.run_checked(spilling(source), LIMITED)) == [[0, 0, 60]]


@pytest.mark.parametrize("bound", ["limit", "card"])
def test_a_request_that_must_spill_still_gets_its_groups_idle_memory(group, bound):
    options = {"env": {"SIMGPU_MEMORY_MB": 1024}, "job_limit_mb": 0} if bound == "card" else {}
    idle, member = group.member(**options), group.member(spill_mb=128, group_wait_ms=30_000, **options)
    idle("free(alloc(600 * MIB))")
    assert member("take(1100)") and member("stats()['reserved']") == 1024 * MIB


def test_a_request_that_spills_past_its_own_limit_takes_nothing_from_its_group(group):
    idle, member = group.member(), group.member(gpu_memory_limit_mb=64, spill_mb=64, group_wait_ms=30_000)
    idle("free(alloc(600 * MIB))")
    assert member("take(100)") and idle("stats()['reserved']") == 600 * MIB


def test_a_member_of_a_group_asks_and_waits_first_but_waits_only_once_in_a_spike(group):
    group.member(900)
    idle = group.member(100, compact=1)
    idle("free(blocks.pop())")
    member = group.member(spill_mb=256, group_wait_ms=600, trace_file="trace.jsonl")
    assert member("timed(take, 200)")[1] >= 0.6
    served, seconds = member("time.sleep(1.1) or timed(take, 40)")
    assert served and seconds < 0.6 and member("stats()['reserved']") == 124 * MIB
    assert not member("take(200)") and TOLD_ONCE in member.end()
    group.machine.cli("check", "trace.jsonl")
    last = group.machine.cli_json("explain", "trace.jsonl", status=1)["last_refusal"]
    assert (last["reason"], last["least_spill"]) == ("limit", 316 * MIB)


def test_a_stopped_member_is_not_waited_for_at_each_block(group):
    """Waiting for each of the blocks would take 25 seconds."""
    stopped, member = group.member(960), group.member(64, spill_mb=1024, group_wait_ms=300)
    stopped.stop()
    served, seconds = member("timed(lambda: all(take(4) for _ in range(100)))")
    assert served and seconds < 20


def test_a_reset_gives_the_host_pages_back(sim):
    source = "alloc(120 * MIB); call('cuDevicePrimaryCtxReset_v2', 0); start(); levels(); alloc(120 * MIB)"
    assert told(sim.run_checked(spilling(source), LIMITED, {"SIMGPU_HOST_MB": 64})) == [[0, 0, 0]]


def test_memory_queries_never_include_it(machine):
    source = """
        tell(*memory_info(), total_mib())
        free(alloc(100 * MIB)), tell(*memory_info())
        alloc(100 * MIB), tell(*memory_info(), *nvml_info()[0])
    """
    assert told(machine.run(spilling(source), LIMITED)) == [[64, 64, 64], [64, 64], [0, 64, 64, 0, 64]]


POINTER_QUERIES = """
    def ask(pointer):
        answers = []
        for attribute in (1, 2, 3, 4, 8, 9):  # context, type, device and host pointer, managed, device
            one, many = c_uint64(), c_uint64()
            result = driver.cuPointerGetAttribute(byref(one), attribute, c_uint64(pointer))
            lists = byref(ctypes.c_int(attribute)), byref(ctypes.pointer(many))
            call("cuPointerGetAttributes", 1, *lists, c_uint64(pointer))
            answers += [result, *("itself" if each.value == pointer else each.value for each in (one, many))]
        return answers
"""


def test_a_pointer_into_a_host_page_answers_as_one_into_the_device(machine):
    source = (
        POINTER_QUERIES
        + """
    block = alloc(100 * MIB)
    assert ask(block + 90 * MIB) == ask(block) and extent(block + 90 * MIB) == (block, 100 * MIB)
    """
    )
    machine.run(spilling(source), LIMITED)


def test_another_process_can_open_a_spilled_block(machine):
    exporter = machine.start(spilling("pause(export(filled(80 * MIB, 5)))"), LIMITED)
    source = (
        POINTER_QUERIES
        + """
    block = try_import(handles[0])
    assert read(block, 80 * MIB) == {5} and ask(block + 70 * MIB) == ask(block)
    """
    )
    machine.run([*job(source), *hear(exporter)])
    finish(exporter)


def test_host_pages_that_cannot_be_exported_still_spill(sim):
    source = """
        plain, spilled = filled(MIB, 5), alloc(80 * MIB)
        pause(export(plain), driver.cuIpcGetMemHandle(byref(Handle()), c_uint64(spilled)))
    """
    exporter = sim.start(spilling(source), LIMITED, {"SIMGPU_NUMA": 0})
    handle, result = hear(exporter)
    assert result == "1" and told(sim.run([*READER, handle])) == [[[5]]]
    assert "fails for a block that has spilled" in finish(exporter).stderr


@pytest.mark.parametrize("error", [2, 999], ids=["out_of_memory", "unknown"])
def test_a_transient_error_in_the_first_spill_does_not_cost_the_job_its_exports(sim, error):
    victims = set()
    for nth in range(1, 9):
        source = f"""
            driver.simgpu_fail.restype = ctypes.c_char_p
            alloc(64 * MIB), driver.simgpu_fail({nth}, {error}, False)
            driver.cuMemAlloc_v2(byref(c_uint64()), c_uint64(MIB))
            tell((driver.simgpu_fail(0, 0, False) or b"").decode())
            export(alloc(16 * MIB))
        """
        done = sim.run_checked(spilling(source), LIMITED)
        assert "SYS_NICE" not in done.stderr
        victims.update(*told(done))
    assert {"cuDeviceGetAttribute", "cuMemCreate", "cuMemMap"} <= victims


def test_a_peer_gets_access_to_host_pages_old_and_new(sim):
    source = """
        old = filled(80 * MIB, 1)
        start(1), call("cuCtxEnablePeerAccess", context, 0), start(0)
        new = filled(8 * MIB, 2)
        start(1), tell(*read(old, 80 * MIB), *read(new, 8 * MIB))
    """
    assert told(sim.run(spilling(source), LIMITED, {"SIMGPU_DEVICES": 2})) == [[1, 2]]


@pytest.mark.parametrize(
    ("env", "words"),
    [({"SIMGPU_DRIVER_VERSION": 12000}, "needs driver 535"), ({"SIMGPU_HOST_MB": 8}, "can pin no more")],
)
def test_without_host_pages_the_job_gets_the_ordinary_error_and_one_line(sim, env, words):
    source = "tell(try_alloc(80 * MIB), try_alloc(80 * MIB)); levels(); alloc(60 * MIB)"
    done = sim.run_checked(spilling(source), LIMITED, env)
    (line,) = done.stderr.splitlines()
    assert told(done) == [[None, None], [0, 0, 0]] and words in line


def test_it_does_not_take_more_than_the_host_has(sim):
    source = "tell(try_alloc(os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') + 64 * MIB)); alloc(1)"
    done = sim.run_checked(spilling(source), LIMITED | {"spill_mb": "4TB"})
    (line,) = done.stderr.splitlines()
    assert told(done) == [[None]] and "can spare only" in line and not sim.events("host_alloc")


CUPY_RUNTIME = "int call(int (*alloc)(void *, long), long size) { long block; return alloc(&block, size); }"
# The method has the name that it has in the wheels of CuPy 13.3 and 14.3.
CUPY_POOL = """
static int try_malloc(int (*call)(void *, long), void *alloc, long size) __asm__(
    "_ZL64__pyx_f_4cupy_4cuda_6memory_22SingleDeviceMemoryPool__try_malloc"
    "P52__pyx_obj_4cupy_4cuda_6memory_SingleDeviceMemoryPoolm");
static int try_malloc(int (*call)(void *, long), void *alloc, long size) { return call(alloc, size); }
int from_pool(void *call, void *alloc, long size) { return try_malloc(call, alloc, size); }
"""


@pytest.mark.parametrize(
    ("options", "call", "results"),
    [
        ([], "pool.from_pool(runtime.call, ", [0, 2, 0, 2, 0]),
        (["-s"], "pool.from_pool(runtime.call, ", [0, 2, 0, 2, 0]),
        ([], "runtime.call(", [0, 0, 0]),
    ],
    ids=["pool", "stripped", "no_pool"],
)
def test_cupy_is_refused_once_only_if_its_pool_would_flush(sim, options, call, results):
    for path, code in (("cupy/cuda/memory.so", CUPY_POOL), ("cupy_backends/runtime.so", CUPY_RUNTIME)):
        (sim.folder / path).parent.mkdir(parents=True)
        command = ["cc", *options, "-shared", "-fPIC", "-xc", "-", "-o", sim.folder / path]
        subprocess.run(command, input=code, text=True, check=True)
    source = f"""
        pool, runtime = ctypes.CDLL("./cupy/cuda/memory.so"), ctypes.CDLL("./cupy_backends/runtime.so")
        tell(*[{call}driver.cuMemAlloc_v2, c_size_t(40 * MIB)) for _ in range({len(results)})])
    """
    assert told(sim.run_checked(spilling(source), LIMITED)) == [results]


TWO_SITES = """\
from cuda_calls import *
start()
block = c_uint64()
driver.cuMemAlloc_v2(byref(block), c_size_t(72 * MIB))
time.sleep(0.3)
for _ in range(2):
    driver.cuMemAlloc_v2(byref(block), c_size_t(20 * MIB))
    free(block.value)
pause(os.getpid())
"""


def test_top_dumps_and_report_show_how_much_how_long_and_where(sim):
    (sim.folder / "train.py").write_text(TWO_SITES)
    sim.flags |= {"status_dir": sim.folder, "idle_timeout_ms": 250}
    options = ["--limit", "64MB", "--spill", "64MB", "--trace", "trace.jsonl", "--dump", "dump.json"]
    process = sim.start([CLI, "run", *options, "--", sys.executable, "train.py"], shim=False)
    (pid,) = hear(process)
    texts = [sim.cli("top", "--once", pid).stdout]
    (running,) = sim.cli_json("top", "--once")["processes"]
    assert "train.py:4" in finish(process).stderr

    dump = json.loads((sim.folder / "dump.json").read_text())
    for each in (running, dump, sim.cli_json("report", "trace.jsonl")):
        spill = each["devices"][0]["spill"]
        figures = {"bytes": 8 * MIB, "peak": 28 * MIB, "blocks": 3, "long_lived_bytes": 8 * MIB}
        assert spill.items() >= figures.items() and spill["duration_ns"] > 0.3e9
        sites = [
            (site["name"][:10], site["peak"], site["blocks"], site["long_lived"]) for site in spill["sites"]
        ]
        assert sites == [("train.py:7", 20 * MIB, 2, False), ("train.py:4", 8 * MIB, 1, True)]
    for text in [*texts, sim.cli("explain", "dump.json").stdout, sim.cli("report", "trace.jsonl").stdout]:
        assert "8.00 MiB on the host (peak 28.00 MiB), 8.00 MiB of it long-lived" in text
        assert ["long-lived" in line for line in text.splitlines() if " s  train.py:" in line] == [
            False,
            True,
        ]


@pytest.mark.parametrize(
    ("flags", "env"), [({"gpu_memory_limit_mb": 101}, {}), ({}, {"SIMGPU_MEMORY_MB": 101})]
)
def test_explain_names_a_size_that_works(sim, flags, env):
    source = python("start(); alloc(33 * MIB); alloc(50 * MIB); sys.exit(not try_alloc(59 * MIB))")
    sim.run(source, flags | {"trace_file": "trace.jsonl"}, env, status=1)
    size = sim.cli_json("explain", "trace.jsonl", status=1)["last_refusal"]["least_spill"] // MIB
    assert f"--spill {size}MB would have served it" in sim.cli("explain", "trace.jsonl", status=1).stdout
    assert 41 < size <= 56
    sim.cli("run", "--spill", f"{size}MB", "--", *source, flags=flags, env=env)


def test_explain_does_not_offer_it_for_what_cannot_spill(sim):
    sim.run_checked(python("start(); assert not try_create(80 * MIB)"), LIMITED)
    assert sim.cli_json("explain", *sim.traces(), status=1)["last_refusal"]["least_spill"] is None


def test_it_is_offered_in_place_of_own_tensors(sim):
    options = ["--own-tensors", "--limit", 64, "--trace", "trace.jsonl"]
    said = sim.cli("run", *options, "--", *python("start(); try_alloc(80 * MIB)")).stderr
    for text in (said, sim.cli("explain", "trace.jsonl", status=1).stdout):
        assert "from host memory, slowly, in place of --own-tensors" in text


def test_more_than_the_host_has_is_not_offered(sim):
    source = "sys.exit(not try_alloc(os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') + 64 * MIB))"
    files = {"trace_file": "trace.jsonl", "dump_file": "dump.json"}
    said = sim.run(python("start(); " + source), files | {"gpu_memory_limit_mb": 64}, status=1).stderr
    assert "refused it" in said and "--spill" not in said
    for name in files.values():
        assert sim.cli_json("explain", name, status=1)["last_refusal"]["least_spill"] is None


def test_check_finds_host_pages_beyond_the_size_and_a_wrong_count(sim):
    sim.run_checked(spilling("alloc(100 * MIB)"), LIMITED)
    header, *events = records(*sim.traces())
    wrong = [event | {"spilled": 1} if "spilled" in event else event for event in events]
    assert (
        "the replay spills" in sim.cli("check", sim.write_records("wrong", [header, *wrong]), status=1).stdout
    )
    header["flags"]["spill_mb"] = 32
    assert (
        "over spill_mb" in sim.cli("check", sim.write_records("edited", [header, *events]), status=1).stdout
    )


def test_it_implies_compact_and_names_a_conflict(sim):
    assert "SPILL_MB" in sim.cli("env", "--spill", "1GB").stdout
    shown = sim.cli("run", "--spill", "1GB", "--", "sh", "-c", "echo $FLAGS_free_when_no_cache_hit")
    assert shown.stdout == "1\n"
    for options in (["--own-tensors"], ["--set", "compact=0"], ["--spill", "1MB"]):
        assert "spill" in sim.cli("run", "--spill", "1GB", *options, "--", "true", status=2).stderr
