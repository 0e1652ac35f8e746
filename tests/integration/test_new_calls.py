"""The hooks against the newest CUDA headers, and what CUDA 13 added."""

import re
import subprocess

import pytest
from support import ROOT, python, told

NEWEST = ROOT / ".deps/cuda_newest/include"
HOOKS = {
    (name, int(since), per_thread == "true")
    for name, since, per_thread in re.findall(
        r'X\(\w+, +"(\w+)", +(\d+), (\w+)\)', (ROOT / "preload/driver/symbols.h").read_text()
    )
}

# Every call up to this version has been read, and is hooked or needs no hook.
REVIEWED = 13050
# A later call with such a name may take device memory, choose a pool, or begin or end a capture.
SUSPECT = re.compile("Alloc|Create|Mem|Array|Capture|Graph|Ctx")
# Of the calls that certainly do, these need no hook.
CERTAIN = re.compile(r"Alloc(?!ation)|(Begin|End)(Re)?[cC]apture|SetMemPool|Graph(Instantiate|Launch|Upload)")
HARMLESS = {
    "cuMemAllocHost": "host memory",
    "cuMemHostAlloc": "host memory",
    "cuGraphMemAllocNodeGetParams": "a query",
}


@pytest.fixture(scope="module")
def abis():
    """(name, version, is per-thread) of each ABI that a 64-bit process can use."""
    found = re.findall(r"\*PFN_(\w+?)_v(\d{4,})(_pt\w\w)?\)", (NEWEST / "cudaTypedefs.h").read_text())
    every = {(name, int(since), bool(suffix)) for name, since, suffix in found}
    return {abi for abi in every if abi[1] >= 3020 or (abi[0], 3020, False) not in every}


@pytest.mark.extra
def test_every_abi_of_a_hooked_call_is_hooked(abis):
    names = {name for name, _, _ in HOOKS}
    assert {abi for abi in abis if abi[0] in names} == HOOKS


@pytest.mark.extra
def test_every_call_that_allocates_or_captures_is_hooked(abis):
    wanted = {name for name, since, _ in abis if (SUSPECT if since > REVIEWED else CERTAIN).search(name)}
    assert wanted - {name for name, _, _ in HOOKS} == set(HARMLESS)


@pytest.mark.extra
def test_the_hooks_have_the_newest_signatures():
    folders = [f"-I{folder}" for folder in (NEWEST, ROOT / "preload", ROOT / "src", ROOT / "include")]
    options = ["-std=gnu11", "-fsyntax-only", "-Werror", "-D_GNU_SOURCE", "-DCUDA_ENABLE_DEPRECATED"]
    subprocess.run(["cc", *options, *folders, *sorted(ROOT.glob("preload/hooks/*.c"))], check=True)


def test_a_locality_domains_memory_counts_for_its_device(sim):
    job = python("""
        start()
        domain = 6, 1 | 1 << 8  # the second one of device 1
        made, default, block = c_void_p(), c_void_p(), c_uint64()
        call("cuMemPoolCreate", byref(made), (ctypes.c_int * 22)(1, 0, *domain))
        call("cuMemGetDefaultMemPool", byref(default), (ctypes.c_int * 2)(*domain), 1)
        for size in 32, 64:
            size = c_size_t(size * MIB)
            tell(driver.cuMemAllocFromPoolAsync(byref(block), size, made, None),
                 driver.cuMemAllocFromPoolAsync(byref(block), size, default, None),
                 driver.cuMemCreate(byref(block), size, (ctypes.c_int * 8)(1, 0, *domain), c_uint64(0)))
        tell(stats(1)["reserved"] / MIB)
    """)
    done = sim.run_checked(job, {"gpu_memory_limit_mb": 100}, {"SIMGPU_DEVICES": 2})
    assert told(done) == [[0, 0, 0], [2, 2, 2], [96]]


def test_a_pool_that_is_made_current_by_location_serves_the_job(sim):
    job = python("""
        start()
        pool, block, used = c_void_p(), c_uint64(), c_uint64()
        call("cuMemAllocAsync", byref(block), c_size_t(MIB), None)
        call("cuMemPoolCreate", byref(pool), (ctypes.c_int * 22)(1, 0, 1, 0))
        call("cuMemSetMemPool", (ctypes.c_int * 2)(1, 0), 1, pool)
        call("cuMemAllocAsync", byref(block), c_size_t(3 * MIB), None)
        call("cuMemPoolGetAttribute", pool, 7, byref(used))
        tell(used.value / MIB)
    """)
    assert told(sim.run_checked(job, {"serve_stream_ordered": 1})) == [[3]]


def test_a_managed_pools_blocks_count_as_managed_memory(sim):
    job = python("""
        start()
        pool, block = c_void_p(), c_uint64()
        call("cuMemPoolCreate", byref(pool), (ctypes.c_int * 22)(2, 0, 1, 0))
        for _ in range(2):
            tell(driver.cuMemAllocFromPoolAsync(byref(block), c_size_t(6 * MIB), pool, None))
        call("cuMemFreeAsync", block, None)
    """)
    assert told(sim.run_checked(job, {"gpu_memory_limit_mb": 10})) == [[0], [2]]
    assert [event["route"] for event in sim.events("alloc", "free")] == ["managed"] * 2


def test_a_capture_to_cig_survives_a_free(sim):
    job = python("""
        start()
        stream, block = c_void_p(), alloc(MIB)
        call("cuStreamCreate", byref(stream), 1)
        call("cuStreamBeginCaptureToCig", stream, None)
        free(block)
        call("cuStreamEndCaptureToCig", stream)
        before = driver.simgpu_calls(b"cuCtxSynchronize")
        free(alloc(MIB))
        tell(driver.simgpu_calls(b"cuCtxSynchronize") - before)
    """)
    assert told(sim.run_checked(job)) == [[1]]
