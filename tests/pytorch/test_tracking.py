"""The shim sees each tensor of PyTorch's real allocator, and changes nothing in it."""

import json

import pytest
from support import MIB, told

pytestmark = pytest.mark.extra

TRACKED = {"track_tensors": 1}
both_backends = pytest.mark.parametrize(
    "env", [{}, {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}], ids=["native", "expandable"]
)


def device_in(sim, name="dump.json"):
    (device,) = json.loads((sim.folder / name).read_text())["devices"]
    return device


@both_backends
@pytest.mark.parametrize("flags", [{}, TRACKED], ids=["no_flag", "tracked"])
def test_the_figures_are_pytorchs_own(sim, torch, env, flags):
    job = torch.job("""
        torch = import_torch()
        torch.replay("two_streams"), torch.empty_cache(), alloc(3 * MIB), torch.alloc(100 * MIB)
        tell(torch.statistics())
    """)
    ((bare,),) = told(sim.run(job, env=env, shim=False))
    assert told(sim.run_checked(job, flags | {"dump_file": "dump.json"}, env)) == [[bare]]
    assert device_in(sim)["tensors"] == {
        "bytes": bare["allocated"],
        "peak": bare["allocated_peak"],
        "cached": bare["reserved"] - bare["allocated"],
        "other": 3 * MIB,
    }
    assert sim.events("tensor_peak")[-1]["size"] == bare["allocated_peak"]
    assert len({event["stream"] for event in sim.events("tensor_alloc")}) == (2 if flags else 0)


TRAINING = """
    import collections, random
    torch, kept, recent = import_torch(), [], collections.deque()
    random.seed(0)
    weights = [torch.alloc(4 * MIB) for _ in range(10)]
    def keep(size):
        kept.append(torch.alloc(size))
    for step in range(200):
        activations = [torch.alloc(random.randint(1, 8 + step) * MIB) for _ in range(5)]
        recent.append(torch.alloc(random.randint(1, 9) * MIB))
        if len(recent) > 20:
            torch.free(recent.popleft())
        if sys.argv[1] == "leak":
            keep(128 << 10)
            keep(4)
        for each in activations:
            torch.free(each)
    for each in kept:
        torch.free(each)
"""


@both_backends
@pytest.mark.parametrize(("mode", "leaks"), [("leak", 2), ("no_leak", 0)])
def test_leaks_are_found_under_a_cache_that_keeps_growing(sim, torch, env, mode, leaks):
    sim.run_checked([*torch.job(TRAINING), mode], TRACKED | {"dump_file": "dump.json"}, env)
    sites = device_in(sim)["sites"]["growing"]
    reported = sim.cli_json("report", *sim.traces())["devices"][0]["growing"]
    assert [site["growth"] for site in reported] == [site["growth"] for site in sites]
    assert all("(keep)" in site["stack"][1] for site in sites)
    assert sum(site["blocks"] for site in sites) == pytest.approx(leaks * 155, rel=0.1)


@both_backends
def test_a_plain_trace_calls_no_segment_a_leak(sim, torch, env):
    sim.run_checked([*torch.job(TRAINING), "no_leak"], env=env)
    assert sim.cli_json("report", *sim.traces())["devices"][0]["growing"] == []


@both_backends
@pytest.mark.parametrize("cap", ["limit", "fraction"])
def test_the_final_refusal_has_the_tensors_size_and_its_line(sim, torch, env, cap):
    job = torch.job(f"""
        torch = import_torch()
        torch.alloc(600 * MIB)
        if {cap == "fraction"}:
            torch.set_memory_fraction(0.5)
        torch.alloc(500 * MIB)
    """)
    flags = TRACKED | {"dump_file": "dump.json"} | ({"gpu_memory_limit_mb": 1024} if cap == "limit" else {})
    said = sim.run(job, flags, env | {"SIMGPU_MEMORY_MB": 2048}, status=1).stderr
    device = device_in(sim)
    refusal, sites = device["last_refusal"], device["sites"]
    assert (refusal["size"], refusal["tensors"]) == (500 * MIB, 600 * MIB)
    assert (refusal["limit"] is None) == (cap == "fraction")
    assert sites["refused"]["stack"][0] == "<string>:9 (<module>)"
    assert [(site["stack"][0], site["bytes"]) for site in sites["at_refusal"]] == [
        ("<string>:6 (<module>)", 600 * MIB)
    ]
    assert "refused it 500.00 MiB" in said and "asked for by" in said
