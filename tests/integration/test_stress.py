"""The seeded model test of tests/programs/stress. --operations makes it long, and --seed varies it."""

import json
import subprocess

import pytest
from support import PROGRAMS, ROOT, SANITIZER, SHIM, STRATEGIES, TESTS

ORDERED = {"free_mode": "ordered"}
SETTINGS = STRATEGIES | {
    f"{name}_ordered": STRATEGIES[name] | ORDERED
    for name in ("default", "shared_chunks", "v2", "arenas", "passthrough")
}
SETTINGS |= {
    f"{name}_limited": STRATEGIES[name] | {"gpu_memory_limit_mb": 72} for name in ("default", "own_tensors")
}
SETTINGS |= {
    "compact": {"compact": 1},
    "compact_limited": {"compact": 1, "gpu_memory_limit_mb": 72, "idle_timeout_ms": 20},
    "group": {"job_limit_mb": 72, "group_wait_ms": 10},
    # With no stacks, since libunwind's clean-up of a thread crashes TSan.
    "spill": {"spill_mb": 48, "gpu_memory_limit_mb": 40, "idle_timeout_ms": 20, "trace_stacks": "off"},
    "idle_timer": {"idle_timeout_ms": 20, "serve_stream_ordered": 1},
    "idle_timer_ordered": {"idle_timeout_ms": 20, "reserve_mb": 16} | ORDERED,
}


def expect_flat(setting, counts, buffer_kb):
    """
    The same bounds hold the shim's host memory, however long the run. Pages hold the records of blocks
    and chunks, whose peak depends on how far the streams lag, so their bound has room for one more doubling.
    """
    print(setting, counts)
    listing_kb = 32 if setting == "group" else 0  # libc's buffer, while a member looks for stale groups
    assert 0 < counts["heap"] - (buffer_kb << 10) < (64 + listing_kb) << 10 and 0 < counts["pages"] < 5 << 20


@pytest.mark.threaded
@pytest.mark.parametrize("faults", [[], ["faults"], ["leaks"]], ids=["sound", "faults", "leaks"])
@pytest.mark.parametrize("setting", SETTINGS)
def test_the_model_holds(sim, pytestconfig, setting, faults):
    operations = pytestconfig.getoption("operations") // len(SETTINGS) // 3
    # Ordered frees stop at a second context, so most runs begin with one. In the others, the
    # contexts race from the process's first allocation.
    solo_epochs = 0 if faults == ["leaks"] else 5
    job = [PROGRAMS / "stress_test", pytestconfig.getoption("seed"), operations, solo_epochs, *faults]
    card = {"SIMGPU_DEVICES": 2, "SIMGPU_MEMORY_MB": 2048, "SIMGPU_CARD": None}
    # A part begins by listing the live chunks. This buffer is too large to grow for that.
    flags = SETTINGS[setting] | {"trace_max_mb": 32, "trace_buffer_kb": 512}

    sim.timeout += operations // 1000
    counts = json.loads(sim.run_checked(job, flags, card).stdout)
    assert counts["served"] > operations / 8 and (counts["faults"] > 0) == bool(faults)
    if not SANITIZER:
        expect_flat(setting, counts, flags["trace_buffer_kb"])


@pytest.fixture(scope="module")
def with_kernels(tmp_path_factory):
    program = tmp_path_factory.mktemp("stress") / "stress"
    names = "footprint.c", "marks.cu", "model.c", "stress.c"
    sources = [TESTS / "programs/stress" / name for name in names]
    links = [f"-I{ROOT}/include", f"-L{SHIM.parent}", "-lgrowpool", "-lcuda", "-ldl"]
    subprocess.run(["nvcc", "-D_GNU_SOURCE", "-o", program, *sources, *links], check=True)
    return program


@pytest.mark.gpu
@pytest.mark.parametrize("setting", SETTINGS)
def test_real_kernels_keep_their_patterns(gpu, pytestconfig, with_kernels, setting):
    operations = pytestconfig.getoption("operations") // len(SETTINGS)
    job = [with_kernels, pytestconfig.getoption("seed"), operations, 7]
    gpu.timeout += operations // 1000
    flags = SETTINGS[setting] | {"trace_buffer_kb": 64}
    counts = json.loads(gpu.run_checked(job, flags).stdout)
    assert counts["served"] > operations / 8
    expect_flat(setting, counts, flags["trace_buffer_kb"])
