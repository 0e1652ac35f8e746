"""fork, exec, exit and signals; and what other processes get of the card."""

import shutil
import signal

import pytest
from support import PROGRAMS, SANITIZER, SHIM, finish, python, records


def test_a_thread_that_waits_in_fflush_holds_up_no_request(sim):
    sim.run([PROGRAMS / "hazards", "flush"], {"job_limit_mb": 64, "spill_mb": 64, "group_wait_ms": 0})


@pytest.mark.parametrize("buffer_kb", [0, 64])
def test_a_fork_in_the_middle_of_allocating_leaves_the_parent_whole(sim, buffer_kb):
    sim.run_checked([PROGRAMS / "scenarios", "fork_while_allocating"], {"trace_buffer_kb": buffer_kb})
    assert len(sim.events("alloc")) == len(sim.events("free")) > 0
    assert sim.events()[-1]["op"] == "end"


@pytest.mark.skipif(bool(SANITIZER), reason="the sanitizer's locks do not survive a fork")
def test_a_child_forked_while_the_pool_grows_can_load_libraries(sim):
    shutil.copy(PROGRAMS / "libsmall.so", sim.folder)
    sim.run([PROGRAMS / "hazards", "fork"], {"max_idle_mb": 0})


def test_each_child_that_allocates_gets_its_own_file(sim):
    job = python("""
        import subprocess
        child = [sys.executable, "-c", "from cuda_calls import *; start(); alloc(int(sys.argv[1]))"]
        if os.fork() == 0:
            start()
            alloc(1)
            os._exit(0)
        os.wait()
        start()
        alloc(2)
        if os.fork() == 0:
            sys.exit()
        os.wait()
        subprocess.run(["true"], check=True)
        subprocess.run([*child, "3"], check=True)
        os.execv(child[0], [*child, "4"])
    """)
    sim.run(job, {"trace_file": "trace.jsonl"})
    names = ["trace.jsonl", "trace.1.jsonl", "trace.2.jsonl", "trace.3.jsonl"]
    assert len(sim.traces()) == len(names)
    for size, name in enumerate(names, 1):
        assert [event["size"] for event in records(sim.folder / name) if event.get("op") == "alloc"] == [size]
    ends = [trace["clean_end"] for trace in sim.cli_json("check", *names)["traces"]]
    assert ends == [True, False, True, True]  # the second is cut short by exec


def test_exit_with_live_blocks_and_late_frees_200_times(sim):
    for number in range(200):
        flags = {
            "trace_file": f"trace.{number}.json" + "l" * (number % 2),
            "trace_buffer_kb": (0, 1, 64)[number % 3],
        }
        assert sim.run([PROGRAMS / "scenarios", "exit_with_a_thread"], flags).stderr == ""
    traces = sim.cli_json("check", sim.folder)["traces"]
    assert len(traces) == 200
    for trace in traces:
        assert {block["size"] for block in trace["live"]} - {4096} == {3000}


def frees_before_a_kill(sim, number, flags, env=None):
    job = sim.start([PROGRAMS / "scenarios", "allocate_until_killed"], flags, env)
    while job.stdout.readline() not in ("500\n", ""):
        pass
    job.send_signal(number)
    returned = int(("500 " + job.stdout.read()).split()[-1])
    finish(job, -number)
    return returned


@pytest.mark.parametrize("name", ["trace.jsonl", "trace.json"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_after_a_kill_every_call_that_returned_is_in_the_file(sim, name, number):
    returned = frees_before_a_kill(sim, number, {"trace_file": name})
    assert "no clean end" in sim.cli("check", name).stdout
    assert sim.cli_json("replay", name)["devices"][0]["frees"] >= returned


@pytest.mark.threaded
@pytest.mark.parametrize("buffer_kb", [16, 64])
def test_a_kill_loses_no_more_than_the_buffer_however_slow_the_disk(sim, buffer_kb):
    flags = {"trace_file": "t", "trace_buffer_kb": buffer_kb, "auto_growth_chunk_size_in_mb": 1}
    preload = {"LD_PRELOAD": f"{PROGRAMS / 'libslow_disk.so'}:{SHIM}"}
    returned = frees_before_a_kill(sim, signal.SIGKILL, flags, preload)

    sim.cli("check", "t")
    lost_pairs = returned - sim.cli_json("replay", "t")["devices"][0]["frees"]
    shortest_line = min(len(line) for line in (sim.folder / "t").open() if '"api"' in line and "}" in line)
    assert 0 < 2 * lost_pairs * shortest_line <= buffer_kb * 1024


def test_preallocation_happens_only_on_devices_that_are_allocated_on(sim):
    job = python("""
        start(0)
        free(0)
        start(1)
        alloc(1)
        print(driver.simgpu_peak(1) // MIB, driver.simgpu_peak(0))
    """)
    flags = {"small_pool_size_in_mb": 1, "small_pool_pre_alloc_in_mb": 2, "large_pool_pre_alloc_in_mb": 20}
    done = sim.run_checked(job, flags | {"reserve_mb": 8}, {"SIMGPU_DEVICES": 2, "SIMGPU_MEMORY_MB": 100})
    assert done.stdout.split() == ["30", "0"]


def test_a_reserve_is_kept_from_other_processes(sim):
    card = {"SIMGPU_MEMORY_MB": 100}
    job = python("start(); free(alloc(70 * MIB)); assert not try_alloc(200 * MIB); pause()")
    owner = sim.start(job, {"reserve_mb": 60}, card)
    owner.stdout.readline()
    neighbour = python("start(); print(free_mib())")
    assert sim.run(neighbour, env=card, shim=False).stdout == "40\n"
    finish(owner)
    assert sim.run(neighbour, env=card, shim=False).stdout == "100\n"


def under_framework(sim, library, source, flags=None, env=None):
    """The shim knows a framework by its library's name, so an empty one stands in."""
    path = sim.folder / library
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(PROGRAMS / "liblayer1.so", path)
    job = python(f"load = lambda: ctypes.CDLL({str(path)!r}); start(); {source}")
    return sim.run_checked(job, flags, env)


FLUSH = "free(alloc(8 * MIB)); print(stats()['reserved'] // MIB)"


@pytest.mark.parametrize(
    ("library", "flags", "env", "kept"),
    [
        ("libc10_cuda.so", {}, {}, 0),
        ("libpaddle.so", {}, {}, 0),
        ("cupy/cuda/memory.cpython-312-x86_64-linux-gnu.so", {}, {}, 0),
        ("libother.so", {}, {}, 8),
        ("libc10_cuda.so", {}, {"PYTORCH_NO_CUDA_MEMORY_CACHING": 1}, 8),
        ("libpaddle.so", {"use_system_allocator": 1}, {}, 8),
        ("libpaddle.so", {"use_system_allocator": "yes"}, {}, 0),  # which Paddle reads as no
        ("libc10_cuda.so", {"free_idle_chunk": "false"}, {}, 8),
        ("libc10_cuda.so", {"max_idle_mb": 8}, {}, 8),
    ],
)
def test_a_frameworks_flush_gives_memory_back(sim, library, flags, env, kept):
    assert under_framework(sim, library, f"load(); {FLUSH}", flags, env).stdout == f"{kept}\n"


def test_a_framework_that_loads_late_is_noticed(sim):
    assert under_framework(sim, "libc10_cuda.so", f"free(alloc(1)); load(); {FLUSH}").stdout == "0\n"
    assert len(sim.events("max_idle")) == 1


@pytest.mark.parametrize(
    ("library", "name", "kept", "assigned"),
    [
        ("libpaddle.so", "FLAGS_use_system_allocator", "1", "0"),
        ("xla_cuda_plugin.so", "XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async", "bfc"),
        ("libc10_cuda.so", "PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync", "max_split_size_mb:64"),
    ],
)
def test_a_script_that_turns_own_tensors_off_draws_one_line(sim, library, name, kept, assigned):
    for value, lines in [(kept, 0), (assigned, 1)]:
        source = f"os.environ[{name!r}] = {value!r}; load(); [alloc(8 * MIB) for _ in range(3)]"
        done = under_framework(sim, library, source, env={"GROWPOOL_SERVE_STREAM_ORDERED": 1})
        assert done.stderr.count("--own-tensors is off") == done.stderr.count(name) == lines


@pytest.mark.parametrize(
    ("library", "name", "ours", "assigned"),
    [
        ("libpaddle.so", "FLAGS_free_when_no_cache_hit", "1", "0"),
        ("xla_cuda_plugin.so", "XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async", "bfc"),
    ],
)
def test_compact_sets_a_frameworks_variable_unless_the_job_has(sim, library, name, ours, assigned):
    source = f"print(os.environ[{name!r}]); load(); [alloc(8 * MIB) for _ in range(3)]"
    for value, lines in [(None, 0), (assigned, 1)]:
        done = under_framework(sim, library, source, {"compact": 1}, {name: value})
        assert done.stdout.split() == [value or ours]
        assert done.stderr.count("--compact") == done.stderr.count(name) == lines


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_shell_under_compact_keeps_its_environment(sim, shell):
    done = sim.run(
        [shell, "-c", "echo $FLAGS_compact $HOME"],
        {"compact": 1},
        {"HOME": "/home/x", "ASAN_OPTIONS": "detect_leaks=0"},
    )
    assert (done.stdout, done.stderr) == ("1 /home/x\n", "")


@pytest.mark.parametrize(
    "other",
    ["--own-tensors", "--set=allocator_strategy=passthrough", "--set=use_virtual_memory_auto_growth=0"],
)
def test_compact_names_what_conflicts_with_it(sim, other):
    assert "conflicts with" in sim.cli("run", "--compact", other, "true", status=2).stderr


def test_a_growth_step_under_a_frameworks_cache_draws_one_warning(sim):
    source = "load(); [alloc(8 * MIB) for _ in range(3)]"
    done = under_framework(sim, "libc10_cuda.so", source, {"auto_growth_chunk_size_in_mb": 4})
    assert done.stderr.count("adds slack") == 1


def test_under_paddles_pool_its_flags_are_its_own_but_the_limit_acts(sim):
    source = "load(); alloc(MIB); print(stats()['reserved'] // MIB, try_alloc(40 * MIB))"
    flags = {"auto_growth_chunk_size_in_mb": 16, "gpu_memory_limit_mb": 32, "allocator_strategy": "theirs"}
    assert under_framework(sim, "libpaddle.so", source, flags).stdout == "1 None\n"
    ours = {"GROWPOOL_AUTO_GROWTH_CHUNK_SIZE_IN_MB": 4}
    assert under_framework(sim, "libpaddle.so", source, flags, ours).stdout == "4 None\n"
