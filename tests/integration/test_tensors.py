"""Tensors and their call sites, with a stand-in for PyTorch. tests/pytorch has the real allocator."""

import json
import shutil

import pytest
from support import HOSTILE, MIB, PROGRAMS, SHIM, SIMGPU, finish, python, told, with_tensors

TRACKED = {"track_tensors": 1}


def dumped(sim, job, flags=None, **options):
    done = sim.run(job, {"dump_file": "dump.json"} | (flags or {}), **options)
    (device,) = json.loads((sim.folder / "dump.json").read_text())["devices"]
    return device, done


def test_with_no_flag_tensors_are_told_from_the_cache_and_from_other_blocks(sim):
    job = with_tensors("""
        start()
        other, segment = alloc(3 * MIB), alloc(20 * MIB)
        tensor(segment + MIB, 8 * MIB), tensor(segment + 10 * MIB, 4 * MIB), tensor(segment + MIB, -8 * MIB)
        flushed = alloc(2 * MIB)
        tensor(flushed, 512), tensor(flushed, -512), free(flushed)
        tensor(4096, 100 * MIB, type=0)  # on the host
        tell(ctypes.c_int.in_dll(torch, "forwarded").value)
    """)
    device, done = dumped(sim, job)
    assert device["tensors"] == {"bytes": 4 * MIB, "peak": 12 * MIB, "cached": 16 * MIB, "other": 3 * MIB}
    assert "sites" not in device and done.stderr == "" and told(done) == [[6]]


@pytest.mark.parametrize("flags", [{}, {"disable": 1}], ids=["dormant", "disabled"])
def test_the_calls_are_forwarded_when_the_shim_is_not_active(sim, flags):
    job = with_tensors("""
        tensor(4096, 512), torch.backward(None, 4096, True, False)
        tell(ctypes.c_int.in_dll(torch, "forwarded").value)
    """)
    assert told(sim.run(job, flags | TRACKED)) == [[3]]


def test_each_copy_of_a_framework_gets_its_own_calls(sim):
    shutil.copy(PROGRAMS / "libtorch_symbols.so", sim.folder / "copy.so")
    job = with_tensors("""
        copy = ctypes.CDLL("./copy.so")
        tensor(4096, 512), [copy.report_tensor(4096, 512, 1, 0) for _ in range(2)]
        tell(*(ctypes.c_int.in_dll(each, "forwarded").value for each in (torch, copy)))
    """)
    assert told(sim.run(job)) == [[1, 2]]


def test_another_preloaded_tool_with_the_same_hook_still_gets_the_calls(sim):
    shutil.copy(PROGRAMS / "libtorch_symbols.so", sim.folder / "tool.so")
    job = with_tensors("tensor(4096, 512); tell(ctypes.c_int.in_dll(api, 'forwarded').value)")
    assert told(sim.run(job, env={"LD_PRELOAD": f"{SHIM}:{sim.folder}/tool.so"})) == [[1]]


def test_a_refusal_that_the_cache_then_serves_is_not_fatal(sim):
    job = with_tensors("start(); at = alloc(MIB); tensor(at, 512); try_alloc(1 << 50); tensor(at + 512, 512)")
    device, done = dumped(sim, job, {"trace_file": "t"})
    assert "ends after" not in done.stderr
    assert sim.cli_json("explain", "t")["last_refusal"]["recovered"]


def stacks_now(device):
    return {site["name"]: site["stack"] for site in device["sites"]["now"]}


@pytest.mark.threaded
@pytest.mark.parametrize("on_own_thread", [True, False])
def test_a_gradient_is_named_by_the_call_of_backward_and_its_node(sim, on_own_thread):
    job = with_tensors(f"""
        def train():
            torch.backward(None, c_uint64(at + 512), {on_own_thread}, False)
        start(); at = alloc(MIB); tensor(at, 512); tensor(at, -512)
        train()
    """)
    device, _ = dumped(sim, job, TRACKED | {"trace_file": "t"})
    name = "<string>:6 (train) [AddmmBackward0]"
    assert stacks_now(device) == {name: ["<string>:8 (<module>)", "<string>:6 (train)", "AddmmBackward0"]}
    assert sim.cli_json("diff", "t", "t") and "<autograd>" in (sim.folder / "t").read_text()


def test_a_python_hook_in_backward_is_its_own_site_under_the_call_of_backward(sim):
    job = with_tensors("""
        @ctypes.CFUNCTYPE(ctypes.c_int)
        def hook():
            return torch.report_tensor(c_uint64(at), 512, 1, 0) * 0
        start(); at = alloc(MIB); tensor(at, 512); tensor(at, -512)
        torch.backward(hook, 0, True, False)
    """)
    device, _ = dumped(sim, job, TRACKED)
    assert stacks_now(device) == {
        "<string>:7 (hook)": ["<string>:9 (<module>)", "AddmmBackward0", "<string>:7 (hook)"]
    }


@pytest.mark.parametrize(("hook", "calls"), [("None", ""), ("autograd.hook", " > autograd.py:4 (hook)")])
def test_what_a_site_calls_starts_after_the_node_that_it_names(sim, hook, calls):
    (sim.folder / "site-packages").mkdir()
    (sim.folder / "site-packages/autograd.py").write_text(
        "import ctypes, __main__ as job\n"
        "@ctypes.CFUNCTYPE(ctypes.c_int)\n"
        "def hook():\n"
        "    return job.torch.report_tensor(ctypes.c_uint64(job.at), 512, 1, 0) * 0\n"
        "def backward(hook):\n"
        "    job.torch.backward(hook, ctypes.c_uint64(job.at), True, False)\n"
    )
    job = with_tensors(f"""
        sys.path.insert(0, "site-packages")
        import autograd
        start(); at = alloc(MIB); tensor(at, 256); tensor(at, -256)
        autograd.backward({hook})
    """)
    device, done = dumped(sim, job, TRACKED | {"trace_file": "t"})
    (site,) = device["sites"]["now"]
    assert (site["name"], site["calls"]) == ("<string>:8 (<module>) [AddmmBackward0]", calls)
    assert site["stack"][1:3] == ["autograd.py:6 (backward)", "AddmmBackward0"]
    for said in (done.stderr, sim.cli("report", "t").stdout):
        assert f"[AddmmBackward0]{calls}\n" in said


def test_an_exception_passes_through_and_leaves_no_node_behind(sim):
    job = with_tensors("""
        start(); at = alloc(MIB); tensor(at, 512); tensor(at, -512)
        assert torch.backward(None, c_uint64(at), False, True) & 1
        torch.report_tensor(c_uint64(at + 512), 1024, 1, 0)
    """)
    device, _ = dumped(sim, job, TRACKED)
    assert list(stacks_now(device)) == ["<string>:7 (<module>)", "<string>:6 (<module>) [AddmmBackward0]"]


def test_a_backward_that_is_tried_again_after_an_exception_has_the_same_stack(sim):
    job = with_tensors("""
        start(); at = alloc(MIB); tensor(at, 512); tensor(at, -512)
        for n in range(50):
            torch.backward(None, c_uint64(at + 512 * n), False, True)
    """)
    device, _ = dumped(sim, job, TRACKED)
    (site,) = device["sites"]["now"]
    assert site["stack"] == ["<string>:7 (<module>)", "AddmmBackward0"] and site["blocks"] == 50


def leak_under_a_trainer(sim, steps):
    (sim.folder / "site-packages").mkdir(exist_ok=True)
    (sim.folder / "site-packages/trainer.py").write_text(
        "def step(report, n):\n"
        "    report(1 << 30, 4096, 1, 0), report(1 << 30, ctypes.c_int64(-4096), 1, 0)\n"
        "    hook(report, n)\n"
        "def hook(report, n):\n"
        "    report(n * 512, 512, 1, 0)\n"
        "import ctypes\n"
    )
    return with_tensors(f"""
        sys.path.insert(0, "site-packages")
        import trainer
        start(); at = alloc(MIB); tensor(at, 512); tensor(at, -512)
        for n in range(1, {steps} + 1):
            trainer.step(torch.report_tensor, n)
        pause(os.getpid())
    """)


def test_top_dump_and_the_exit_show_a_leak_in_a_library_with_its_stack(sim):
    sim.flags["status_dir"] = sim.folder
    process = sim.start(leak_under_a_trainer(sim, 100), TRACKED)
    pid = int(process.stdout.readline())

    (device,) = json.loads(sim.cli("dump", pid).stdout)["devices"]
    (leak,) = device["sites"]["growing"]
    assert leak["stack"] == ["<string>:9 (<module>)", "trainer.py:3 (step)", "trainer.py:5 (hook)"]
    assert leak["growth"] == 512 * leak["blocks"] and 70 <= leak["blocks"] <= 85
    assert sim.cli_json("top", "--once", pid)["processes"][0]["devices"][0]["sites"] == device["sites"]
    assert "sites" not in sim.cli_json("top", "--once")["processes"][0]["devices"][0]

    shown = sim.cli("top", "--once", pid).stdout
    assert "50.00 KiB in tensors (peak 53.50 KiB), 974.00 KiB cached, 0 B in other" in shown
    assert "50.00 KiB      100  <string>:9 (<module>) > ... > trainer.py:5 (hook)" in shown
    assert "trainer.py:3 (step)" in shown.partition("still growing")[2]
    said = finish(process, stdin="\n").stderr
    assert "more  <string>:9 (<module>) > trainer.py:3 (step) > trainer.py:5 (hook)" in said


@pytest.mark.parametrize(("verb", "name"), [("report", "t"), ("explain", "dump.json")])
def test_the_stack_of_a_leak_is_shown_after_the_job_has_ended(sim, verb, name):
    dumped(sim, leak_under_a_trainer(sim, 100), TRACKED | {"trace_file": "t"}, stdin="\n")
    held, _, growing = sim.cli(verb, name).stdout.partition("still growing")
    assert "> trainer.py:2 (step)" in held
    frames = [line.strip() for line in growing.splitlines()[2:5]]
    assert frames == ["<string>:9 (<module>)", "trainer.py:3 (step)", "trainer.py:5 (hook)"]


def test_a_stack_that_is_cut_says_so(sim):
    job = with_tensors("""
        down = lambda depth, n: down(depth - 1, n) if depth else tensor(at + 512 * n, 512)
        start(); at = alloc(MIB)
        for n in range(100):
            down(20, n)
    """)
    device, _ = dumped(sim, job, TRACKED)
    (leak,) = device["sites"]["growing"]
    assert f"({len(leak['stack']) - 16} outer frame(s)" in sim.cli("explain", "dump.json").stdout


def test_explain_splits_the_live_bytes_of_a_dump_with_no_refusal(sim):
    dumped(sim, with_tensors("start(); alloc(3 * MIB); tensor(alloc(20 * MIB), 8 * MIB)"))
    said = sim.cli("explain", "dump.json").stdout
    assert "device 0 has 8.00 MiB in tensors (peak 8.00 MiB), 12.00 MiB cached, 3.00 MiB in other" in said


@pytest.mark.parametrize("junk", [None, 7, [7, {"name": 7, "stack": [7, None]}], {"now": 7}])
def test_explain_survives_a_dump_with_damaged_sites(sim, junk):
    dumped(sim, leak_under_a_trainer(sim, 100), TRACKED, stdin="\n")
    dump = json.loads((sim.folder / "dump.json").read_text())
    dump["devices"][0] |= {"tensors": junk, "sites": {"at_peak": junk, "growing": junk}}
    assert "(null)" not in sim.cli("explain", sim.write_records("damaged.json", [dump])).stdout


@pytest.mark.threaded
@pytest.mark.parametrize("flags", [{}, TRACKED], ids=["counted", "tracked"])
def test_threads_report_tensors_on_two_devices_beside_allocations_dumps_and_top(sim, flags):
    job = with_tensors("""
        import threading
        def report(addr, size, device):
            torch.report_tensor(c_uint64(addr), c_uint64(size), 1, device)
        def work(device):
            start(device)
            kept = alloc(2 * MIB)
            report(kept, 512, device), started.wait()
            while not stop.is_set():
                other, segment = alloc(MIB), alloc(4 * MIB)
                for size in 4096, -4096:
                    [report(segment + 4096 * n, size, device) for n in range(8)]
                torch.backward(api.sched_yield, 0, True, False)
                free(segment), free(other), try_alloc(1 << 50)
            report(kept + 512, 512, device)
        started, stop = threading.Barrier(5), threading.Event()
        threads = [threading.Thread(target=work, args=[n % 2]) for n in range(4)]
        [thread.start() for thread in threads], started.wait()
        pause(os.getpid()), stop.set()
        [thread.join() for thread in threads]
    """)
    (sim.folder / "libunwind.so.8").touch()  # the real one crashes TSan, so glibc's unwinder stands in
    sim.flags["status_dir"] = sim.folder
    env = {"SIMGPU_DEVICES": 2, "LD_LIBRARY_PATH": f"{SIMGPU}:{sim.folder}"}
    process = sim.start(job, flags | {"trace_file": "t", "dump_file": "dump.json"}, env)
    pid = int(process.stdout.readline())
    for _ in range(5):
        assert len(json.loads(sim.cli("dump", pid).stdout)["devices"]) == 2
        assert "in tensors" in sim.cli("top", "--once", pid).stdout
    finish(process, stdin="\n")

    sim.cli("check", "t")
    dumps = [json.loads(path.read_text()) for path in sim.folder.glob("dump*.json*")]
    (last,) = [dump for dump in dumps if dump["occasion"] == "exit"]
    for device in last["devices"]:
        assert [device["tensors"][key] for key in ("bytes", "cached", "other")] == [2048, 4 * MIB - 2048, 0]
        assert not flags or sum(site["bytes"] for site in device["sites"]["now"]) == 2048


def test_top_of_one_process_says_what_it_lacks(sim):
    sim.flags["status_dir"] = sim.folder
    process = sim.start(python("start(); alloc(1); pause(os.getpid())"))
    pid = int(process.stdout.readline())
    assert "growpool run --tensors" in sim.cli("top", "--once", pid).stdout
    finish(process, stdin="\n")
    assert "has not allocated" in sim.cli("top", pid, status=2).stderr
    assert "not a process id" in sim.cli("top", "train.py", status=2).stderr


def test_the_summary_takes_no_more_memory_after_ten_times_the_steps(sim):
    job = with_tensors("""
        def steps(count):
            for _ in range(count):
                exec("tensor(at, 512), tensor(at, -512)")  # compiled anew each time
            return int(open("/proc/self/statm").read().split()[1])
        start(); at = alloc(MIB)
        tell(steps(3000), steps(30000))
    """)
    ((first, later),) = told(sim.run(job, TRACKED, {"ASAN_OPTIONS": "quarantine_size_mb=0"}))
    assert later - first < 64  # pages


def test_the_lines_at_exit_are_of_the_whole_run_though_the_job_has_reset_its_peaks(sim):
    job = with_tensors("""
        start(); at = alloc(64 * MIB)
        tensor(at, 60 * MIB), tensor(at, -60 * MIB), free(at)
        api.growpool_release_idle(0, None)
        api.growpool_reset_peaks(0), api.growpool_reset_peaks(0)
        assert stats()["peak_reserved"] == 0
    """)
    assert "tensors peaked at 60.00 MiB, the job at 64.00 MiB reserved" in sim.run(job, TRACKED).stderr


def test_the_message_at_a_refusal_names_the_line_that_asked_and_the_holders(sim):
    job = python("""
        start()
        alloc(60 * MIB)
        free(alloc(10 * MIB)), alloc(20 * MIB)
        try_alloc(30 * MIB)
    """)
    said = sim.run(job, TRACKED | {"gpu_memory_limit_mb": 100, "overhead_mb": 0}).stderr
    assert "no framework's cache is on" in said.splitlines()[0]
    asked, _, *holders = said.partition("asked for by ")[2].splitlines()
    assert "(try_alloc)" in asked and "80.00 MiB" in holders[0]


@pytest.mark.parametrize("name", ["t", "dump.json"])
def test_explain_names_the_leak_that_a_job_died_of(sim, name):
    job = with_tensors("""
        start()
        while at := try_alloc(MIB):
            torch.report_tensor(c_uint64(at), MIB, 1, 0)
    """)
    dumped(sim, job, TRACKED | {"trace_file": "t", "gpu_memory_limit_mb": 100})
    (leak,) = sim.cli_json("explain", name, status=1)["last_refusal"]["growing"]
    assert leak["name"] == "<string>:7 (<module>)" and 70 * MIB <= leak["growth"] <= 85 * MIB
    assert leak["name"] in sim.cli("explain", name, status=1).stdout.partition("still growing")[2]


def test_a_hostile_file_name_stays_text(sim):
    job = with_tensors(f"""
        start(); at = alloc(MIB)
        exec(compile("torch.report_tensor(c_uint64(at), 512, 1, 0)", {HOSTILE.replace("/", "")!r}, "exec"))
    """)
    device, done = dumped(sim, job, TRACKED)
    assert device["sites"]["now"][0]["name"].startswith(HOSTILE.replace("/", ""))
    assert "\x1b" not in done.stderr and all(line.startswith("growpool") for line in done.stderr.splitlines())


@pytest.mark.parametrize(
    ("library", "words"),
    [
        ("xla_cuda_plugin.so", "inside JAX's arena"),
        ("cupy/cuda/memory.so", "inside CuPy's cache"),
        ("libc10_cuda.so", "PyTorch reported no tensor"),
    ],
)
def test_one_line_says_what_cannot_be_seen_and_no_segment_is_called_a_leak(sim, library, words):
    (sim.folder / library).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(PROGRAMS / "libpaddle_symbols.so", sim.folder / library)
    job = python(f"ctypes.CDLL('./{library}'); start(); [alloc(MIB) for _ in range(100)]")
    device, done = dumped(sim, job, TRACKED | {"trace_file": "t"})
    assert device["sites"]["growing"] is None and "not known" in sim.cli("explain", "dump.json").stdout
    said = done.stderr
    assert said.count("--tensors sees") == 1 and words in said and "growing" not in said
    assert sim.cli_json("report", "t")["devices"][0]["growing"] == []
