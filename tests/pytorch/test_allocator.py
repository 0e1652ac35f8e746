"""PyTorch's allocator does on simgpu what it does on a GPU, and the same under the shim."""

import pytest
from support import MIB, finish, told

pytestmark = pytest.mark.extra

CARD = {"SIMGPU_MEMORY_MB": 1024}
BACKENDS = {
    "native": {},
    "expandable": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "async": {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
}
# Peak reserved / peak live bytes of the recorded jobs, with PyTorch 2.11 on an H100.
RATIOS = {
    "gpt2_train": {"native": 1.049, "expandable": 1.073},
    "llama_lora_varlen": {"native": 1.194, "expandable": 1.218},
    "llama_generate": {"native": 1.542, "expandable": 1.067},
    "resnet_varsize": {"native": 1.246, "expandable": 1.006},
    "moe_train": {"native": 1.495, "expandable": 1.057},
}

bare_and_pooled = pytest.mark.parametrize("shim", [False, True], ids=["bare", "pooled"])


@pytest.mark.parametrize(("backend", "shim"), [("native", False), ("native", True), ("expandable", True)])
@pytest.mark.parametrize("name", RATIOS)
def test_a_recorded_job_reserves_what_it_did_on_the_gpu(sim, torch, name, backend, shim):
    job = torch.job(f"""
        torch = import_torch()
        driver.simgpu_peak.restype = c_uint64
        tell(torch.replay("{name}"), torch.statistics()["reserved_peak"], driver.simgpu_peak(0))
    """)
    ((live, reserved, held),) = told(sim.run(job, env=BACKENDS[backend], shim=shim))
    assert reserved / live == pytest.approx(
        RATIOS[name][backend], abs=0.0005 if backend == "native" else 0.0015
    )
    assert held == reserved


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_leak_that_fits_in_the_cache_is_held_and_counted(sim, torch, backend):
    job = torch.job("""
        torch = import_torch()
        torch.free(torch.alloc(400 * MIB))
        for step in range(100):
            activations = torch.alloc(100 * MIB)
            torch.alloc(1.5 * MIB)
            torch.free(activations)
        call("cuCtxSynchronize")
        tell(torch.statistics(), free_mib())
    """)
    ((statistics, free),) = told(sim.run(job, env=CARD | BACKENDS[backend], shim=False))
    assert (statistics["allocated"], statistics["allocated_peak"]) == (150 * MIB, 400 * MIB)
    assert statistics["reserved"] == (1024 - free) * MIB

    assert told(sim.run_checked(job, env=CARD | BACKENDS[backend]))[0][0] == statistics
    sim.cli("check", "--max-peak", f"{statistics['reserved_peak'] // MIB}", *sim.traces())
    sim.cli("check", "--max-peak", "399", *sim.traces(), status=1)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("cap", ["card", "pooled_card", "limit"])
def test_running_out_raises_pytorchs_error_and_the_job_goes_on(sim, torch, backend, cap):
    job = torch.job("""
        torch = import_torch()
        weights = torch.alloc(300 * MIB)
        try:
            torch.alloc(800 * MIB)
        except TorchError as error:
            tell(str(error))
        torch.free(weights)
        torch.alloc(800 * MIB)
    """)
    flags, card = ({"gpu_memory_limit_mb": 1024}, {}) if cap == "limit" else ({}, CARD)
    ((error,),) = told(sim.run(job, flags, card | BACKENDS[backend], shim=cap != "card"))
    assert error.startswith("OutOfMemoryError") and "800.00 MiB" in error and "1024.00 MiB" in error


@bare_and_pooled
@pytest.mark.parametrize("backend", BACKENDS)
def test_emptying_the_cache_gives_the_card_back(sim, torch, backend, shim):
    job = torch.job("""
        torch = import_torch()
        torch.free(torch.alloc(320 * MIB))
        tell(nvml_info()[0][1])
        torch.empty_cache()
        tell(nvml_info()[0][1])
    """)
    assert told(sim.run(job, env=CARD | BACKENDS[backend], shim=shim)) == [[704], [1024]]


@bare_and_pooled
@pytest.mark.parametrize("backend", ["native", "expandable"])
def test_a_snapshot_has_the_segments(sim, torch, backend, shim):
    job = torch.job("""
        torch = import_torch()
        torch.alloc(40 * MIB), torch.alloc(512)
        tell(torch.snapshot())
    """)
    assert told(sim.run(job, env=BACKENDS[backend], shim=shim)) == [[2]]


@pytest.mark.parametrize(
    "flags",
    [None, {}, {"auto_growth_chunk_size_in_mb": 256}, {"use_virtual_memory_auto_growth": 1}],
    ids=["bare", "pooled", "shared_chunks", "stitched"],
)
def test_a_shared_tensor_has_the_same_bytes_in_another_process(sim, torch, flags):
    exporter = torch.job("""
        torch = import_torch()
        torch.alloc(33 * MIB), torch.alloc(2 * MIB)
        tensor = torch.alloc(3 * MIB)
        fill(tensor, 3 * MIB, 7)
        pause(*torch.share(tensor))
        tell(*read(tensor, 3 * MIB))
    """)
    importer = torch.job("""
        torch = import_torch()
        tensor = torch.open_shared(sys.argv[1], int(sys.argv[2]))
        tell(*read(tensor, 3 * MIB))
        fill(tensor, 3 * MIB, 9)
    """)
    process = sim.start(exporter, flags, shim=flags is not None)
    shared = process.stdout.readline().split()
    assert told(sim.run(importer + shared, flags, shim=flags is not None)) == [[7]]
    assert told(finish(process, stdin="\n")) == [[9]]


@bare_and_pooled
def test_the_error_names_the_neighbour_on_the_visible_card(sim, torch, shim):
    cards = CARD | {"SIMGPU_DEVICES": 2}
    holder = torch.job("torch = import_torch(); torch.set_device(1); torch.alloc(600 * MIB); pause()")
    neighbour = sim.start(holder, env=cards, shim=shim)
    neighbour.stdout.readline()

    job = torch.job("torch = import_torch(); tell(torch.device_count); torch.alloc(600 * MIB)")
    sim.run(job, env=cards | {"CUDA_VISIBLE_DEVICES": 0}, shim=shim)
    done = sim.run(job, env=cards | {"CUDA_VISIBLE_DEVICES": 1}, shim=shim, status=1)
    assert told(done) == [[1]] and f"Process {neighbour.pid} has 600.00 MiB" in done.stderr
    finish(neighbour, stdin="\n")


@bare_and_pooled
def test_with_every_card_hidden_pytorch_counts_none(sim, torch, shim):
    job = torch.job("tell(import_torch().device_count)")
    assert told(sim.run(job, env={"CUDA_VISIBLE_DEVICES": ""}, shim=shim)) == [[0]]
