"""Unmodified jobs on a real GPU: their results stay the same, and every library's allocations are seen."""

import json
import subprocess
import sys

import pytest
from support import MIB, TESTS, finish, python, records

pytestmark = pytest.mark.gpu

JOBS = ["gpt2_train", "llama_lora_varlen", "llama_generate", "resnet_varsize", "moe_train", "two_streams"]
MODES = {
    "cache_on": {},
    "cache_off": {"PYTORCH_NO_CUDA_MEMORY_CACHING": 1},
}


@pytest.mark.parametrize("job", JOBS)
def test_digests_equal_the_bare_runs(gpu, job):
    command = [sys.executable, TESTS / "gpu/jobs.py", "--exact", "--steps", 3, job]
    expected = json.loads(gpu.run(command, shim=False).stdout)["digest"]
    for mode, env in MODES.items():
        done = gpu.run(command, {"trace_file": f"trace.{mode}.jsonl"}, env)
        assert json.loads(done.stdout).get("digest") == expected, (mode, done.stdout)

    checked = gpu.cli_json("check", *gpu.traces())
    events = {trace["trace"].split(".")[-2]: trace["events"] for trace in checked["traces"]}
    assert events["cache_off"] > 2 * events["cache_on"] > 0


def test_a_limited_job_is_checked_and_replayed(gpu):
    flags = {"gpu_memory_limit_mb": 20480, "trace_file": "trace.%p.jsonl"}
    done = gpu.run([sys.executable, TESTS / "gpu/jobs.py", "--steps", 2, "gpt2_train"], flags)
    gpu.cli("check", *gpu.traces())
    (device,) = gpu.cli_json("replay", *gpu.traces(), "--set", "auto_growth_chunk_size_in_mb=64")["devices"]
    assert device["recorded"]["peak_reserved"] >= json.loads(done.stdout)["reserved_mib"] * MIB
    assert device["driver_allocs"] < device["recorded"]["driver_allocs"]


def sizes_seen(gpu):
    return [event["size"] for trace in gpu.traces() for event in records(trace) if event.get("op") == "alloc"]


def test_cupy_is_seen(gpu):
    job = "import cupy; print(int(cupy.ones(5 << 20, 'int8').sum()))"
    assert gpu.run_checked([sys.executable, "-c", job]).stdout == f"{5 * MIB}\n"
    assert 5 * MIB in sizes_seen(gpu)
    assert records(gpu.traces()[0])[0]["flags"]["max_idle_mb"] == 0


def test_jax_is_seen(gpu):
    job = "import jax.numpy as jnp; print(int(jnp.ones(5 << 20, 'int32').sum()))"
    done = gpu.run_checked([sys.executable, "-c", job], env={"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"})
    assert done.stdout == f"{5 * MIB}\n"
    assert 20 * MIB in sizes_seen(gpu)


@pytest.mark.parametrize("options", [[], ["--default-stream", "per-thread"]], ids=["default", "per_thread"])
def test_an_nvcc_build_is_seen_and_its_slow_kernel_is_waited_for(gpu, options):
    program = gpu.folder / "slow_writer"
    subprocess.run(["nvcc", *options, "-o", program, TESTS / "gpu/slow_writer.cu"], check=True)
    gpu.run_checked([program])
    assert sizes_seen(gpu) == [4 * MIB] * 20


def test_a_green_context_shares_the_primary_ones_pool(gpu):
    job = python("""
        primary = start()
        resource, description, green = ctypes.create_string_buffer(1024), c_void_p(), c_void_p()
        call("cuDeviceGetDevResource", 0, resource, 1)
        call("cuDevResourceGenerateDesc", byref(description), resource, 1)
        call("cuGreenCtxCreate", byref(green), description, 0, 1)
        context = c_void_p()
        call("cuCtxFromGreenCtx", byref(context), green)
        call("cuCtxSetCurrent", context)
        block = alloc(MIB)
        fill(block, MIB, 4)
        call("cuCtxSetCurrent", primary)
        call("cuGreenCtxDestroy", green)
        assert read(block, MIB) == {4}
        free(block)
        assert alloc(MIB) == block
    """)
    gpu.run_checked(job)
    assert len(gpu.events("pool_open")) == 1


@pytest.mark.alone
@pytest.mark.parametrize("reserve", [0, 4096])
def test_empty_cache_lets_another_process_have_all_but_the_reserve(gpu, reserve):
    job = python("""
        import torch
        torch.cuda.init()
        pause(torch.cuda.mem_get_info()[0] // MIB)
        tensor = torch.empty(8 << 30, dtype=torch.uint8, device="cuda")
        try:
            torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
        except torch.OutOfMemoryError:
            del tensor
            torch.cuda.empty_cache()
            pause("flushed")
    """)
    owner = gpu.start(job, {"reserve_mb": reserve} if reserve else {})
    before = int(owner.stdout.readline())
    print(file=owner.stdin, flush=True)
    assert owner.stdout.readline() == "flushed\n"

    neighbour = python("start(); print(*(bool(try_alloc(int(mib) * MIB)) for mib in sys.argv[1:]))")
    context = 1024  # the neighbour's own
    wanted = [before - reserve + 2048, before - reserve - context]
    assert gpu.run(neighbour + wanted, shim=False).stdout == "False True\n"
    finish(owner)
