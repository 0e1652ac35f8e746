"""Unmodified jobs on a real GPU: their results stay the same, and every library's allocations are seen."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import CLI, MIB, TESTS, finish, python, records, told

pytestmark = pytest.mark.gpu

NO_CACHE = {"PYTORCH_NO_CUDA_MEMORY_CACHING": 1}
MODES = {  # run's options, and the job's environment
    "cache_on": ([], {}),
    "cache_off": ([], NO_CACHE),
    "ordered": (["--set", "free_mode=ordered"], NO_CACHE),
    "stitched": (["--set", "free_mode=ordered", "--set", "use_virtual_memory_auto_growth=1"], NO_CACHE),
    "compact": (["--compact"], {}),
    "own_tensors": (["--own-tensors"], {}),
}


def digests(process):
    results = map(json.loads, finish(process).stdout.splitlines())
    return {result["job"]: result.get("digest") or result for result in results}


def test_digests_equal_the_bare_runs(gpu):
    jobs = [sys.executable, TESTS / "gpu/jobs.py", "--exact", "--steps", 2]

    def pooled(mode):
        options, env = MODES[mode]
        command = [CLI, "run", "--trace", f"trace.{mode}.jsonl", *options, "--", *jobs]
        return digests(gpu.start(command, env=env, shim=False))

    with ThreadPoolExecutor(3) as workers:  # as many as fit the card
        bare = workers.submit(lambda: digests(gpu.start(jobs, shim=False)))
        found = dict(zip(MODES, workers.map(pooled, MODES), strict=True))
    assert len(bare.result()) == 6 and all(isinstance(digest, str) for digest in bare.result().values())
    assert found == dict.fromkeys(MODES, bare.result())

    checked = gpu.cli_json("check", *gpu.traces())
    events = {trace["trace"].split(".")[-2]: trace["events"] for trace in checked["traces"]}
    assert (
        min(events[mode] for mode in MODES if mode not in ("cache_on", "compact"))
        > 10 * events["cache_on"]
        > 0
    )


@pytest.mark.parametrize(
    "name",
    ["gpt2_train", "llama_lora_varlen", "llama_generate", "resnet_varsize", "moe_train", "two_streams"],
)
def test_under_90_percent_of_its_live_bytes_a_job_spills_and_its_digest_stays(gpu, name):
    job = [sys.executable, TESTS / "gpu/jobs.py", "--exact", "--steps", 2, name]
    bare = json.loads(gpu.run(job, shim=False).stdout)
    options = ["--limit", int(0.9 * bare["requested_mib"]), "--spill", "8GB", "--trace", "trace.jsonl"]
    assert digests(gpu.start([CLI, "run", *options, "--", *job], shim=False)) == {name: bare["digest"]}
    gpu.cli("check", "trace.jsonl")
    (device,) = gpu.cli_json("report", "trace.jsonl")["devices"]
    assert device["refusals"] == 0
    # With two streams the host may wait for memory instead of running ahead, and the job then fits.
    assert device["spill"]["peak"] > 0 or name == "two_streams"


def test_cudnns_search_does_not_use_up_the_spill(gpu):
    job = python("""
        import torch
        torch.backends.cudnn.benchmark = True
        layer = torch.nn.Conv2d(64, 64, 5).cuda()
        layer(torch.ones(32, 64, 128, 128, device="cuda")).sum().backward()
    """)
    gpu.cli("run", "--limit", "1GB", "--spill", "8GB", "--dump", "dump.json", "--", *job)
    (device,) = json.loads((gpu.folder / "dump.json").read_text())["devices"]
    assert device["spill"]["peak"] <= 20 * MIB  # what rounding to segments and pages adds to the free memory


def test_a_limited_job_is_checked_and_replayed(gpu):
    flags = {"gpu_memory_limit_mb": 20480, "trace_file": "trace.%p.jsonl"}
    done = gpu.run([sys.executable, TESTS / "gpu/jobs.py", "--steps", 2, "gpt2_train"], flags)
    gpu.cli("check", *gpu.traces())
    (device,) = gpu.cli_json("replay", *gpu.traces(), "--set", "auto_growth_chunk_size_in_mb=64")["devices"]
    assert device["recorded"]["peak_reserved"] >= json.loads(done.stdout)["reserved_mib"] * MIB
    assert device["driver_allocs"] < device["recorded"]["driver_allocs"]


@pytest.mark.parametrize("options", [[], ["--own-tensors"]])
def test_a_job_that_dies_of_its_limit_is_dumped_and_explained(gpu, options):
    job = python("""
        import torch
        kept = torch.ones(768 * MIB, dtype=torch.uint8, device="cuda")
        pause(os.getpid())
        kept[: 512 * MIB].clone()
    """)
    gpu.flags["status_dir"] = gpu.folder
    files = ["--dump", "dump.json", "--trace", "trace.jsonl"]
    process = gpu.start([CLI, "run", "--limit", "1GB", *files, *options, "--", *job], shim=False)
    (device,) = json.loads(gpu.cli("dump", int(process.stdout.readline())).stdout)["devices"]
    assert (device["requested"], device["last_refusal"]) == (768 * MIB, None)

    said = finish(process, status=1).stderr
    assert "OutOfMemoryError" in said
    for name in ("dump.json", "trace.jsonl"):
        last = gpu.cli_json("explain", name, status=1)["last_refusal"]
        assert (last["verdict"], last["size"]) == ("over_limit", 512 * MIB)
        assert last["arithmetic"] in said


def test_pytorch_catches_an_injected_failure_and_goes_on(gpu):
    job = python("""
        import torch
        kept = []
        for turn in range(5):
            try:
                kept.append(torch.full([64 * MIB], turn, dtype=torch.uint8, device="cuda"))
            except torch.OutOfMemoryError:
                pass
        tell(*(tensor[-1].item() for tensor in kept))
    """)
    assert told(gpu.run_checked(job, {"fail_nth": 3, "fail_count": 2})) == [[0, 1, 3, 4]]
    last = gpu.cli_json("explain", *gpu.traces())["last_refusal"]
    assert (last["verdict"], last["recovered"]) == ("injected", True)


def sizes_seen(gpu):
    return [event["size"] for trace in gpu.traces() for event in records(trace) if event.get("op") == "alloc"]


def test_cupy_is_seen(gpu):
    job = "import cupy; print(int(cupy.ones(5 << 20, 'int8').sum()))"
    assert gpu.run_checked([sys.executable, "-c", job]).stdout == f"{5 * MIB}\n"
    assert 5 * MIB in sizes_seen(gpu)
    assert records(gpu.traces()[0])[0]["flags"]["max_idle_mb"] == 0


def test_jax_is_seen(gpu):
    job = "import jax.numpy as jnp; print(int(jnp.ones(5 << 20, 'int32').sum()))"
    done = gpu.run_checked([sys.executable, "-c", job], env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    assert done.stdout == f"{5 * MIB}\n"
    assert {"cuMemAlloc", "cuMemCreate"} <= {event["api"] for event in gpu.events("alloc")}


@pytest.mark.parametrize("option", ["--own-tensors", "--compact"])
def test_jax_hands_over_its_tensors(gpu, option):
    job = "import jax.numpy as jnp; print(int(jnp.ones(5 << 20, 'int32').sum()))"
    assert (
        gpu.cli("run", option, "--trace", "trace.jsonl", sys.executable, "-c", job).stdout == f"{5 * MIB}\n"
    )
    gpu.cli("check", "trace.jsonl")
    assert (20 * MIB, "cuMemAllocAsync") in {(event["size"], event["api"]) for event in gpu.events("alloc")}


@pytest.mark.parametrize("mode", ["wait", "ordered"])
@pytest.mark.parametrize("options", [[], ["--default-stream", "per-thread"]], ids=["default", "per_thread"])
def test_an_nvcc_build_is_seen_and_its_slow_kernel_is_waited_for(gpu, options, mode):
    program = gpu.folder / "slow_writer"
    subprocess.run(["nvcc", *options, "-o", program, TESTS / "gpu/slow_writer.cu"], check=True)
    gpu.run_checked([program], {"free_mode": mode})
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


def test_torchruns_ranks_merge_and_their_call_sites_are_named(gpu):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=4"]
    options = ["--trace", "trace.%r.%p.jsonl", "--set", "trace_stacks=python"]
    gpu.cli("run", *options, "--", *torchrun, TESTS / "gpu/torch_cases.py", "shards")
    (attempt,) = gpu.cli_json("merge", *gpu.traces(), "-o", "all")["attempts"]
    assert ([row["rank"] for row in attempt["ranks"]], attempt["world_size"]) == ([0, 1, 2, 3], 4)
    gpu.cli("check", "all")
    for device in gpu.cli_json("report", "all")["devices"]:
        assert any(site["name"].startswith("torch_cases.py:") for site in device["at_peak"]["by_site"])
        assert "libc10_cuda" in [library["name"] for library in device["at_peak"]["by_library"]]


def test_a_static_runtimes_frames_are_hidden(gpu):
    subprocess.run(["nvcc", "-g", "-o", gpu.folder / "app", TESTS / "gpu/slow_writer.cu"], check=True)
    gpu.run_checked(["./app"], {"trace_stacks": "native"})
    sites = gpu.cli_json("report", *gpu.traces())["devices"][0]["at_peak"]["by_site"]
    assert all(site["name"].startswith("slow_writer.cu:") for site in sites)
