"""The seeded model test of tests/programs/stress. --operations makes it long, and --seed varies it."""

import json
import re
import subprocess

import pytest
from support import PROGRAMS, ROOT, SANITIZER, SHIM, STRATEGIES, TESTS

CACHE = PROGRAMS / "libc10_cuda_for_stress.so"
ORDERED = {"free_mode": "ordered"}
SETTINGS = STRATEGIES | {
    f"{name}_ordered": STRATEGIES[name] | ORDERED
    for name in ("default", "shared_chunks", "v2", "arenas", "passthrough")
}
SETTINGS |= {
    f"{name}_limited": STRATEGIES[name] | {"gpu_memory_limit_mb": 72} for name in ("default", "own_tensors")
}
SETTINGS |= {
    "compact": {"compact": 1, "track_tensors": 1},
    "compact_limited": {"compact": 1, "gpu_memory_limit_mb": 72, "idle_timeout_ms": 20},
    "group": {"job_limit_mb": 72, "group_wait_ms": 10},
    "spill": {"spill_mb": 48, "gpu_memory_limit_mb": 40, "idle_timeout_ms": 20},
    "all_modes": {"spill_mb": 48, "job_limit_mb": 56, "group_wait_ms": 10, "track_tensors": 1},
    "idle_timer": {"idle_timeout_ms": 20, "serve_stream_ordered": 1},
    "idle_timer_ordered": {"idle_timeout_ms": 20, "reserve_mb": 16} | ORDERED,
}
# libunwind's clean-up of a thread crashes TSan.
NO_STACKS = {"trace_stacks": "off"}

# The settings that run with the program's options. Each way of exporting a block has one.
WITH_CACHE = {"default_limited", "compact", "compact_limited", "spill", "all_modes"}
WITH_PARTNER = {"default", "shared_chunks_ordered", "stitched_ordered", "compact", "group", "all_modes"}


def expect_flat(setting, counts, buffer_kb):
    """
    The same bounds hold the shim's host memory, however long the run. Pages hold the records of blocks
    and chunks, whose peak depends on how far the streams lag, so their bound has room for one more doubling.
    """
    print(setting, counts)
    flags = SETTINGS[setting]
    heap_kb = 96 if "job_limit_mb" in flags else 64  # libc's buffer, while a member looks for stale groups
    pages_mb = 7 if "spill_mb" in flags else 5  # each stream has a second index, for the host's pages
    assert 0 < counts["heap"] - (buffer_kb << 10) < heap_kb << 10 and 0 < counts["pages"] < pages_mb << 20


def expect_reached(setting, trace):
    """The run has come to the code that its setting is for."""
    flags = SETTINGS[setting]
    if setting in WITH_CACHE:
        assert '"op":"segment"' in trace
    if "track_tensors" in flags:
        assert '"op":"tensor_free"' in trace
    if "spill_mb" in flags:
        assert '"op":"host_alloc"' in trace
    if "compact" in flags:  # a cudaFree has a stream only if the shim took it for the cache's
        assert re.search('"stream":"0x[^0][0-9a-f]*","api":"cuMemFree"', trace)


@pytest.mark.threaded
@pytest.mark.parametrize("faults", [[], ["faults"], ["leaks"]], ids=["sound", "faults", "leaks"])
@pytest.mark.parametrize("setting", SETTINGS)
def test_the_model_holds(sim, pytestconfig, setting, faults):
    operations = pytestconfig.getoption("operations") // len(SETTINGS) // 3
    # Ordered frees stop at a second context, so most runs begin with one. In the others, the
    # contexts race from the process's first allocation.
    solo_epochs = 0 if faults == ["leaks"] else 5
    job = [PROGRAMS / "stress_test", pytestconfig.getoption("seed"), operations, solo_epochs, *faults]
    job += ["partner"] * (setting in WITH_PARTNER)
    job += [CACHE] * (setting in WITH_CACHE)
    card = {"SIMGPU_DEVICES": 2, "SIMGPU_MEMORY_MB": 2048, "SIMGPU_CARD": None}
    # A part begins by listing the live chunks. This buffer is too large to grow for that.
    flags = SETTINGS[setting] | NO_STACKS | {"trace_max_mb": 32, "trace_buffer_kb": 512}

    sim.timeout += operations // 1000
    counts = json.loads(sim.run_checked(job, flags, card).stdout)
    assert counts["served"] > operations / 8 and (counts["faults"] > 0) == bool(faults)
    assert (counts["shared"] > 0) == (setting in WITH_PARTNER)
    expect_reached(setting, "".join(trace.read_text() for trace in sim.traces()))
    if not SANITIZER:
        expect_flat(setting, counts, flags["trace_buffer_kb"])


def test_expandable_segments_draw_a_warning_before_the_first_allocation(sim):
    job = [PROGRAMS / "stress_test", 1, 0, 10, CACHE]
    done = sim.run(job, {"spill_mb": 48}, {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})
    assert "its tensors cannot spill until you unset that" in done.stderr


@pytest.fixture(scope="module")
def with_kernels(tmp_path_factory):
    program = tmp_path_factory.mktemp("stress") / "stress"
    names = "cache.c", "footprint.c", "marks.cu", "model.c", "partner.c", "stress.c", "worker.c"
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
    flags = SETTINGS[setting] | NO_STACKS | {"trace_buffer_kb": 64}
    counts = json.loads(gpu.run_checked(job, flags).stdout)
    assert counts["served"] > operations / 8
    expect_flat(setting, counts, flags["trace_buffer_kb"])
