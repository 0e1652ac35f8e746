"""A trace of the tensors under PyTorch's own cache foretells what --own-tensors does."""

import pytest
from support import MIB

pytestmark = pytest.mark.extra

both_backends = pytest.mark.parametrize(
    "env", [{}, {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}], ids=["native", "expandable"]
)


def run(sim, option, job, *options, status=0, env=None):
    """Returns the trace's name."""
    name = option.strip("-")
    sim.cli("run", option, "--trace", name, *options, "--", *job, status=status, env=env)
    sim.cli("check", name)
    return name


@both_backends
def test_a_replay_of_the_tensors_holds_what_a_real_run_does(sim, torch, env):
    job = torch.job("torch = import_torch(); torch.alloc(1), alloc(100 * MIB), torch.replay('moe_train')")
    (real,) = sim.cli_json("report", run(sim, "--own-tensors", job))["devices"]
    (replayed,) = sim.cli_json("replay", "--own-tensors", run(sim, "--tensors", job, env=env))["devices"]
    assert replayed["peak_reserved"] == pytest.approx(real["peak_reserved"], rel=0.02)
    assert replayed["allocations"] == real["allocations"]


def test_tune_recommends_own_tensors_for_a_cache_that_wastes_memory(sim, torch):
    job = torch.job("torch = import_torch(); [torch.free(torch.alloc(n * 64 * MIB)) for n in range(1, 5)]")
    tuned = sim.cli_json("tune", run(sim, "--tensors", job))
    assert (tuned["recorded"]["peak_reserved"], tuned["best"]["peak_reserved"]) == (640 * MIB, 256 * MIB)
    assert tuned["own_tensors"]["helps"] and tuned["own_tensors"]["floor"] == 256 * MIB
    assert tuned["lines"][0] == 'eval "$(growpool env --own-tensors)"'
    assert tuned["lines"][0] in sim.cli("tune", "tensors").stdout.splitlines()
    assert sim.cli_json("tune", "tensors", "--capacity", 300)["helps"]
    assert sim.cli_json("tune", "tensors", "--capacity", 200, status=1)["own_tensors"] is None


@both_backends
def test_tune_leaves_a_cache_that_wastes_nothing(sim, torch, env):
    job = torch.job("torch = import_torch(); [torch.free(torch.alloc(320 * MIB)) for n in range(5)]")
    tuned = sim.cli_json("tune", run(sim, "--tensors", job, env=env))
    assert tuned["own_tensors"]["peak_reserved"] == tuned["recorded"]["peak_reserved"] == 320 * MIB
    assert not tuned["own_tensors"]["helps"] and tuned["lines"] == []
    assert "--own-tensors would not help" in sim.cli("tune", "tensors").stdout


def test_the_pages_of_a_segment_that_failed_to_grow_are_not_replayed(sim, torch):
    job = torch.job("""
        torch = import_torch()
        torch.alloc(320 * MIB)
        try:
            torch.alloc(2000 * MIB)
        except TorchError:
            torch.alloc(320 * MIB)
    """)
    env = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    trace = run(sim, "--tensors", job, "--limit", 1024, env=env)
    assert sim.cli_json("replay", "--own-tensors", trace)["devices"][0]["peak_reserved"] == 640 * MIB


# A tensor pins each segment, or each page of an expandable one. The last is of a size to be given.
SCATTERED = """
    torch = import_torch()
    start(), alloc(100 * MIB)
    pairs = [(torch.alloc(2 * MIB), torch.alloc(18 * MIB)) for _ in range(40)]
    [torch.free(large) for _, large in pairs]
    torch.alloc(int(sys.argv[1]) * MIB)
"""


@both_backends
@pytest.mark.parametrize(("mb", "served"), [(400, True), (818, True), (824, False)])
def test_explain_offers_own_tensors_only_if_a_real_run_gets_past(sim, torch, env, mb, served):
    job = [*torch.job(SCATTERED), mb]
    limit = ["--limit", 1000, "--set", "overhead_mb=0"]
    trace = run(sim, "--tensors", job, *limit, status=1, env=env)
    explained = sim.cli_json("explain", trace, status=1)
    options = explained["own_tensors"]["options"]
    assert explained["own_tensors"]["served"] == served
    assert (f"`growpool run {options}`" in explained["last_refusal"]["advice"]) == served
    assert ("--own-tensors" in sim.cli("explain", trace, status=1).stdout) == served
    words = (options or "--own-tensors --set stitch_page_mb=2").split()
    sim.cli("run", *words, *limit, "--", *job, status=int(not served))


def test_explain_replays_no_tensors_that_the_trace_lacks(sim, torch):
    sim.cli("run", "--trace", "t", "--limit", 1000, "--", *torch.job(SCATTERED), 400, status=1)
    assert sim.cli_json("explain", "t", status=1)["own_tensors"] is None
