"""The stitched pool, ordered frees and --own-tensors, as a job and the CLI meet them."""

import json

import pytest
from support import MIB, TESTS, python, told

STITCHED = {"use_virtual_memory_auto_growth": 1, "stitch_page_mb": 2}
# Leaves `view` over the pages on both sides of `middle`.
STITCH = """
        start()
        left, middle, right = (alloc(2 * MIB) for _ in range(3))
        fill(middle, 2 * MIB, 1)
        free(left)
        free(right)
        view = alloc(4 * MIB - 512)
"""


def test_a_view_is_one_block_to_the_job(machine):
    job = python(f"""{STITCH}
        fill(view, 4 * MIB - 512, 2)
        base, size, rdma, capable = c_uint64(), c_size_t(), ctypes.c_uint(), ctypes.c_int()
        call("cuMemGetAddressRange_v2", byref(base), byref(size), c_uint64(view + 3 * MIB))
        call("cuPointerGetAttribute", byref(rdma), 15, c_uint64(view))
        call("cuDeviceGetAttribute", byref(capable), 110, 0)
        assert (base.value, size.value, rdma.value) == (view, 4 * MIB - 512, capable.value)
        print(read(middle, 2 * MIB), read(view, 4 * MIB - 512), stats()["reserved"] // MIB)
    """)
    assert machine.run_checked(job, STITCHED).stdout == "{1} {2} 6\n"


def test_check_finds_a_physical_byte_with_two_owners(sim):
    sim.run_checked(python(STITCH), STITCHED)
    (trace,) = sim.traces()
    middle, alias = sim.events("alloc")[1], sim.events("alias")[0]
    forged = trace.read_text().replace(f'"of":"{alias["of"]}"', f'"of":"{middle["addr"]}"')
    finding = sim.cli_json("check", "-", stdin=forged, status=1)["findings"][0]
    assert f"overlaps the live block {middle['addr']}" in finding["reason"]


def test_a_peer_reads_blocks_made_before_and_after_access_was_enabled(sim):
    job = python(f"""{STITCH}
        owner = start(0)
        start(1)
        assert driver.cuMemsetD8_v2(c_uint64(view), 0, c_size_t(1)) == 1
        call("cuCtxEnablePeerAccess", owner, 0)
        start(0)
        later = alloc(8 * MIB)
        start(1)
        print(read(middle, 2 * MIB), read(view, 3 * MIB), read(later, 8 * MIB))
    """)
    assert sim.run_checked(job, STITCHED, {"SIMGPU_DEVICES": 2}).stdout == "{1} {0} {0}\n"


ASYNC = """
        def alloc_async(size, function="cuMemAllocAsync"):
            block = c_uint64()
            call(function, byref(block), c_size_t(size), None)
            return block.value

        start()
        pool = c_void_p()
        call("cuDeviceGetDefaultMemPool", byref(pool), 0)
"""
SERVING = {"serve_stream_ordered": 1}


@pytest.mark.parametrize("form", ["", "_ptsz"])
def test_a_stream_reuses_its_own_block_at_once(machine, form):
    job = python(f"""{ASYNC}
        block = alloc_async(MIB, "cuMemAllocAsync{form}")
        call("cuMemFreeAsync{form}", c_uint64(block), None)
        assert alloc_async(MIB, "cuMemAllocAsync{form}") == block
        assert export(alloc(MIB)), "plain blocks stay exportable"
    """)
    machine.run_checked(job, SERVING)
    assert [event["api"] for event in machine.events("alloc")] == ["cuMemAllocAsync"] * 2 + ["cuMemAlloc"]


def test_pool_access_set_before_or_after_the_first_block_reaches_ours(sim):
    job = python(f"""{ASYNC}
        def grant(device):
            call("cuMemPoolSetAccess", pool, (ctypes.c_int * 3)(1, device, 3), c_size_t(1))

        grant(1)
        block = alloc_async(MIB)
        grant(2)
        for device in (1, 2, 3):
            start(device)
            print(driver.cuMemsetD8_v2(c_uint64(block), 0, c_size_t(1)))
    """)
    assert sim.run_checked(job, SERVING, {"SIMGPU_DEVICES": 4}).stdout.split() == ["0", "0", "1"]


def test_a_release_threshold_acts_and_another_pool_stays_the_drivers(sim):
    job = python(f"""{ASYNC}
        call("cuMemPoolSetAttribute", pool, 4, byref(c_uint64(16 * MIB)))
        call("cuMemFreeAsync", c_uint64(alloc_async(64 * MIB)), None)
        own = c_void_p()
        call("cuMemPoolCreate", byref(own), (ctypes.c_int * 32)(1, 0, 1, 0))
        call("cuDeviceSetMemPool", 0, own)
        alloc_async(MIB)
        print(stats()["reserved"] // MIB, stats()["requested"])
        call("cuMemPoolDestroy", own)
        alloc_async(5)
        print(stats()["requested"])
    """)
    assert sim.run_checked(job, SERVING).stdout == f"{16 + 32} {MIB}\n{MIB + 5}\n"


def test_the_reserve_is_taken_by_a_stream_ordered_job_and_dies_with_its_context(sim):
    job = python(f"""{ASYNC}
        alloc_async(MIB)
        print(stats()["reserved"] // MIB)
        call("cuDevicePrimaryCtxReset_v2", 0)
        print(stats()["reserved"] // MIB)
    """)
    assert sim.run_checked(job, SERVING | {"reserve_mb": 32}).stdout == "40\n8\n"


def test_a_stream_that_only_uses_another_pool_leaves_the_replay_exact(sim):
    job = python(f"""{ASYNC}
        own, stream = c_void_p(), c_void_p()
        call("cuMemPoolCreate", byref(own), (ctypes.c_int * 32)(1, 0, 1, 0))
        call("cuStreamCreate", byref(stream), 1)
        call("cuMemAllocFromPoolAsync", byref(c_uint64()), c_size_t(1), own, stream)
        call("cuMemFreeAsync", c_uint64(alloc_async(MIB)), None)
        alloc_async(2 * MIB)
    """)
    sim.run_checked(job, SERVING)
    assert [(event["size"], "pool" in event) for event in sim.events("alloc")] == [
        (1, False),
        (MIB, True),
        (2 * MIB, True),
    ]


def test_before_driver_12_5_ordered_frees_wait_and_say_so(sim):
    job = python("start(); free(alloc(1)); free(alloc(1)); print(driver.simgpu_calls(b'cuCtxSynchronize'))")
    assert sim.run(job, {"free_mode": "ordered"}).stdout == "0\n"
    old = sim.run(job, {"free_mode": "ordered"}, {"SIMGPU_DRIVER_VERSION": 12040})
    assert old.stdout == "2\n" and old.stderr.count("frees will wait") == 1


def test_replay_holds_within_two_percent_of_the_live_bytes(sim):
    """Placement is deterministic, so this is arithmetic and not a timing."""
    result = sim.cli_json("replay", TESTS / "data/traces", "--set", "use_virtual_memory_auto_growth=1")
    ratios = [device["peak_reserved"] / device["peak_requested"] for device in result["devices"]]
    assert len(ratios) == 6 and min(ratios) >= 1 and max(ratios) <= 1.02


def test_own_tensors_throws_each_frameworks_switch_and_says_what_is_lost(sim):
    theirs = {
        "PYTORCH_CUDA_ALLOC_CONF": "pinned_num_register_threads:8",
        "FLAGS_large_pool_pre_alloc_in_mb": 64,
    }
    done = sim.cli("env", "--json", "--own-tensors", env=theirs)
    assert done.stderr.count("\n") == 1 and "loses" in done.stderr
    variables = json.loads(done.stdout)
    del variables["LD_PRELOAD"]
    assert variables == {
        "PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync,pinned_num_register_threads:8",
        "GROWPOOL_ALLOCATOR_STRATEGY": "auto_growth",
        "XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "FLAGS_use_system_allocator": "1",
        "FLAGS_large_pool_pre_alloc_in_mb": "0",
        "GROWPOOL_LARGE_POOL_PRE_ALLOC_IN_MB": "64",
        "GROWPOOL_SERVE_STREAM_ORDERED": "true",
        "GROWPOOL_FREE_MODE": "ordered",
    }
    assert "GROWPOOL_FREE_MODE" not in sim.cli("env", "--own-tensors", flags={"free_mode": "wait"}).stdout


def test_own_tensors_sets_the_name_that_every_pytorch_reads(sim):
    variables = sim.cli_json("env", "--own-tensors", env={"PYTORCH_ALLOC_CONF": "max_split_size_mb:64"})
    merged = "backend:cudaMallocAsync,max_split_size_mb:64"
    assert variables["PYTORCH_CUDA_ALLOC_CONF"] == variables["PYTORCH_ALLOC_CONF"] == merged


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"),
        ("PYTORCH_ALLOC_CONF", "max_split_size_mb:64, backend:native"),
        ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"),
        ("XLA_PYTHON_CLIENT_ALLOCATOR", "bfc"),
        ("FLAGS_use_system_allocator", "0"),
    ],
)
def test_own_tensors_refuses_a_conflict(sim, name, value):
    assert (
        f"conflicts with {name}={value}"
        in sim.cli("run", "--own-tensors", "true", env={name: value}, status=2).stderr
    )


def test_a_page_that_the_driver_will_not_take_back_does_not_stop_growth(sim):
    job = python("""
        driver.simgpu_fail.restype = ctypes.c_char_p
        start()
        victims = set()
        for nth in range(1, 12):
            block = alloc(2 * MIB)
            fill(block, 2 * MIB, nth)
            driver.simgpu_fail(nth, 999, True)
            refused = driver.cuMemFree_v2(c_uint64(block))
            victims.add(driver.simgpu_fail(0, 0, False))
            if refused:
                free(block)
        assert {b"cuMemUnmap", b"cuMemRelease"} <= victims, victims
    """)
    done = sim.run_checked(job, STITCHED | {"max_idle_mb": 0})
    assert done.stderr.count("did not take back 2.00 MiB") == 1


def test_under_compact_a_small_block_does_not_misalign_those_after_it(machine):
    job = python("start(), alloc(1024); tell(*(alloc(mib * MIB) % (2 * MIB) for mib in (2, 2, 6)))")
    assert told(machine.run_checked(job, {"compact": 1, "stitch_page_mb": 32})) == [[0, 0, 0]]


def test_under_compact_a_hole_that_fits_only_misaligned_is_used(sim):
    job = python("""
        start(), free(alloc(104 * MIB)), alloc(1024)
        odd, _ = alloc(102 * MIB + 512), alloc(MIB)
        free(odd)
        tell(alloc(102 * MIB) == odd)
    """)
    assert told(sim.run_checked(job, {"compact": 1, "gpu_memory_limit_mb": 104})) == [[True]]
