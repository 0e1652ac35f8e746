"""How the shim gets between a program and its driver, and what it must leave alone."""

import re
import subprocess

import pytest
from support import CLI, DEMO, PROGRAMS, PYTHON, ROOT, SANITIZER, SHIM, python

UNOPTIMISED = PROGRAMS / "libgrowpool_unoptimised.so"
INTERPOSER = PROGRAMS / "libinterposer.so"
plain_build = pytest.mark.skipif(SANITIZER != "", reason="a sanitizer adds libraries and symbols")


def tool(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_a_program_without_cuda_is_left_alone(sim):
    done = sim.run([PYTHON, "-c", ""], {"trace_file": "trace", "reserve_mb": "junk"}, {"LD_LIBRARY_PATH": ""})
    assert (done.stdout, done.stderr, list(sim.folder.iterdir())) == ("", "", [])


@plain_build
def test_the_shim_needs_only_libc_and_nothing_private_to_it():
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", tool("readelf", "-d", SHIM)))
    loaders = {"ld-linux-x86-64.so.2", "ld-linux-aarch64.so.1"}
    assert needed <= {"libc.so.6", "libdl.so.2", "libpthread.so.0", *loaders}
    assert "GLIBC_PRIVATE" not in tool("nm", "-D", SHIM)


@plain_build
def test_the_exports_are_the_hooks_and_the_api_with_no_version():
    lists = (ROOT / "preload/driver/symbols.h").read_text().partition("#define GP_DRIVER_CALLS")[0]
    hooks = re.findall(r"X\(((?:cu|nvml)\w+)", lists)
    api = re.findall(r"\b(growpool_\w+)\([^)]*\);", (ROOT / "include/growpool/growpool.h").read_text())
    exported = {line.split()[-1] for line in tool("nm", "-D", "--defined-only", SHIM).splitlines()}
    of_frameworks = tool("c++filt", *sorted(exported - {"dlsym", *hooks, *api})).splitlines()
    assert exported >= {"dlsym", *hooks, *api}
    assert {name.partition("(")[0] for name in of_frameworks} == {
        "c10::CachingAllocator::AcceleratorAllocatorConfig::parseArgs",
        "c10::cuda::CUDACachingAllocator::setAllocatorSettings",
        "c10::cuda::device_count_ensure_non_zero",
        "c10::reportMemoryUsageToProfiler",
        "c10::reportOutOfMemoryToProfiler",
        "torch::autograd::Engine::evaluate_function",
        "torch::autograd::Engine::compute_dependencies",
        "paddle::platform::RecordMemEvent::RecordMemEvent",
    }


@pytest.mark.threaded
@pytest.mark.parametrize("shim", ["", SHIM, UNOPTIMISED], ids=["bare", "optimised", "unoptimised"])
def test_other_lookups_answer_as_without_the_shim(sim, shim):
    sim.run([PROGRAMS / "lookups", PROGRAMS / "liblayer3.so"], env={"LD_PRELOAD": shim})


def test_every_way_to_the_allocator_is_seen(machine):
    job = python("""
        def resolve(resolver, name, version, *status):
            function = c_void_p(1)
            result = resolver(name.encode(), byref(function), version, c_uint64(0), *status)
            return ctypes.CFUNCTYPE(ctypes.c_int)(function.value) if function.value and not result else None

        new = resolve(driver.cuGetProcAddress_v2, "cuGetProcAddress", 12000, None)
        old = resolve(new, "cuGetProcAddress", 11030, None)
        assert resolve(new, "", 12000, None) is None
        start()
        ways = [
            api.cuMemAlloc_v2,
            driver.cuMemAlloc_v2,
            resolve(driver.cuGetProcAddress, "cuMemAlloc", 3020),
            resolve(old, "cuMemAlloc", 11080),
            resolve(new, "cuMemAlloc", 3020, None),
            resolve(new, "cuMemAlloc", 12000, byref(ctypes.c_int())),
        ]
        for size, way in enumerate(ways, 1):
            assert way(byref(c_uint64()), c_size_t(size)) == 0
    """)
    machine.run_checked(job)
    assert [event["size"] for event in machine.events("alloc")] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("major", ["11.0", "12", "13"])
def test_each_runtime_is_seen(sim, major):
    sim.run_checked(
        python(f"assert ctypes.CDLL('libcudart.so.{major}').cudaMalloc(byref(c_void_p()), 9) == 0")
    )
    assert [event["size"] for event in sim.events("alloc")] == [9]


def test_each_version_and_flag_reaches_its_own_abi(sim):
    job = python("""
        def reached(name, version, flags, symbol):
            function = c_void_p()
            call("cuGetProcAddress_v2", name.encode(), byref(function), version, c_uint64(flags), None)
            before = driver.simgpu_calls(symbol.encode())
            second = Handle() if name == "cuIpcOpenMemHandle" else c_uint64(0)  # passed by value
            ctypes.CFUNCTYPE(ctypes.c_int)(function.value)(c_uint64(0), second, c_uint64(0), c_uint64(0))
            assert driver.simgpu_calls(symbol.encode()) == before + 1, symbol
            ours = ctypes.cast(getattr(api, symbol, None), c_void_p).value
            return function.value == ours

        call("cuInit", 0)
        for row in [
            ("cuMemAlloc", 3020, 2, "cuMemAlloc_v2"),
            ("cuCtxDestroy", 2000, 0, "cuCtxDestroy"),
            ("cuCtxDestroy", 13000, 0, "cuCtxDestroy_v2"),
            ("cuDevicePrimaryCtxReset", 7000, 0, "cuDevicePrimaryCtxReset"),
            ("cuDevicePrimaryCtxReset", 11000, 2, "cuDevicePrimaryCtxReset_v2"),
            ("cuDevicePrimaryCtxRelease", 10020, 0, "cuDevicePrimaryCtxRelease"),
            ("cuDevicePrimaryCtxRelease", 11000, 0, "cuDevicePrimaryCtxRelease_v2"),
            ("cuIpcOpenMemHandle", 4010, 0, "cuIpcOpenMemHandle"),
            ("cuIpcOpenMemHandle", 11000, 0, "cuIpcOpenMemHandle_v2"),
            ("cuMemFreeAsync", 11020, 0, "cuMemFreeAsync"),
            ("cuMemFreeAsync", 12000, 2, "cuMemFreeAsync_ptsz"),
            ("cuStreamBeginCapture", 10000, 1, "cuStreamBeginCapture"),
            ("cuStreamBeginCapture", 10000, 2, "cuStreamBeginCapture_ptsz"),
            ("cuStreamBeginCapture", 10010, 0, "cuStreamBeginCapture_v2"),
            ("cuStreamBeginCapture", 10010, 2, "cuStreamBeginCapture_v2_ptsz"),
            ("cuStreamEndCapture", 10000, 2, "cuStreamEndCapture_ptsz"),
            ("cuStreamDestroy", 2000, 0, "cuStreamDestroy"),
        ]:
            assert reached(*row), f"{row} is not hooked"
        assert not reached("cuMemAlloc", 2000, 0, "cuMemAlloc")
        assert not reached("cuCtxSynchronize", 13000, 0, "cuCtxSynchronize_v2")
    """)
    sim.run(job)


@pytest.mark.parametrize(
    ("order", "seen"),
    [((INTERPOSER, SHIM), "interposer: 1\n"), ((SHIM, INTERPOSER), f"interposer: {4 << 20}\n")],
    ids=["before", "after"],
)
def test_another_preload_keeps_working(sim, order, seen):
    preload = {"LD_PRELOAD": ":".join(map(str, order))}
    job = python("""
        ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
        start()
        assert api.cuMemAlloc_v2(byref(c_uint64()), c_size_t(1)) == 0
        assert stats()["requested"] == 1
    """)
    assert sim.run_checked(job, {"auto_growth_chunk_size_in_mb": 4}, preload).stderr == seen


def test_disable_only_forwards(sim):
    job = python("start(); free(alloc(MIB)); print(free_mib(), stats()['peak_reserved'])")
    flags = {"disable": "yes", "gpu_memory_limit_mb": "junk", "trace_file": "trace.jsonl"}
    assert sim.run(job, flags, {"SIMGPU_MEMORY_MB": 4096}).stdout == "4096 0\n"
    assert sim.traces() == []


def test_a_program_linked_with_the_real_runtime_runs_simulated(sim):
    done = sim.run([CLI, "run", "--simulate", "--", DEMO], env={"LD_LIBRARY_PATH": ""}, shim=False)
    assert "simgpu (simulated); every buffer read back intact" in done.stdout


def test_a_kernel_launch_is_refused_in_words(sim):
    assert "kernels cannot run" in sim.run([PROGRAMS / "scenarios", "launch_a_kernel"]).stderr


def test_everyday_runtime_calls_run_simulated(sim):
    sim.run([PROGRAMS / "scenarios", "everyday"], shim=False)
