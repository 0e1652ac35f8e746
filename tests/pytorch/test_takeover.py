"""A trace of the tensors under PyTorch's own cache foretells what --compact and --own-tensors do."""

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


@pytest.mark.parametrize("name", ["gpt2_train", "llama_generate", "resnet_varsize"])
def test_a_replay_under_compact_holds_what_a_real_run_does(sim, torch, name):
    job = torch.job(f"torch = import_torch(); start(), alloc(100 * MIB), torch.replay({name!r})")
    (real,) = sim.cli_json("report", run(sim, "--compact", job))["devices"]
    (replayed,) = sim.cli_json("replay", "--compact", run(sim, "--tensors", job))["devices"]
    assert replayed["peak_reserved"] == pytest.approx(real["peak_reserved"], rel=0.02)
    assert "auto_growth" not in sim.cli("tune", "compact").stdout


def test_tune_recommends_own_tensors_if_small_tensors_pin_segments(sim, torch):
    job = torch.job("""
        torch = import_torch()
        tensors = [torch.alloc(2 * MIB) for _ in range(400)]
        [torch.free(tensor) for index, tensor in enumerate(tensors) if index % 5]
        torch.alloc(600 * MIB)
    """)
    tuned = sim.cli_json("tune", run(sim, "--tensors", job))
    assert tuned["own_tensors"]["helps"] and not tuned["compact"]["helps"]
    pinned = 44 * 18 if torch.version >= (2, 11) else 40 * 20
    assert tuned["compact"]["peak_reserved"] == (pinned + 600) * MIB
    assert tuned["lines"][0] == 'eval "$(growpool env --own-tensors)"'


def test_tune_recommends_compact_for_a_cache_that_wastes_memory(sim, torch):
    job = torch.job("torch = import_torch(); [torch.free(torch.alloc(n * 64 * MIB)) for n in range(1, 5)]")
    tuned = sim.cli_json("tune", run(sim, "--tensors", job))
    assert (tuned["recorded"]["peak_reserved"], tuned["best"]["peak_reserved"]) == (640 * MIB, 256 * MIB)
    assert tuned["compact"]["helps"] and tuned["own_tensors"]["floor"] == 256 * MIB
    assert tuned["lines"][0] == 'eval "$(growpool env --compact)"'
    assert tuned["lines"][0] in sim.cli("tune", "tensors").stdout.splitlines()
    assert sim.cli_json("tune", "tensors", "--capacity", 300)["helps"]
    assert sim.cli_json("tune", "tensors", "--capacity", 200, status=1)["own_tensors"] is None


@both_backends
def test_tune_leaves_a_cache_that_wastes_nothing(sim, torch, env):
    job = torch.job("torch = import_torch(); [torch.free(torch.alloc(320 * MIB)) for n in range(5)]")
    tuned = sim.cli_json("tune", run(sim, "--tensors", job, env=env))
    assert tuned["own_tensors"]["peak_reserved"] == tuned["recorded"]["peak_reserved"] == 320 * MIB
    assert not tuned["own_tensors"]["helps"] and tuned["lines"] == []
    assert "neither --compact nor --own-tensors would help" in sim.cli("tune", "tensors").stdout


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
    pairs = [(torch.alloc(2 * MIB), torch.alloc(18 * MIB)) for _ in range(36)]
    [torch.free(large) for _, large in pairs]
    torch.alloc(int(sys.argv[1]) * MIB)
"""


@both_backends
@pytest.mark.parametrize(("mb", "served"), [(400, True), (826, True), (832, False)])
def test_explain_offers_a_mode_only_if_a_real_run_gets_past(sim, torch, env, mb, served):
    job = [*torch.job(SCATTERED), mb]
    limit = ["--limit", 1000, "--set", "overhead_mb=0"]
    trace = run(sim, "--tensors", job, *limit, status=1, env=env)
    explained = sim.cli_json("explain", trace, status=1)
    assert explained["own_tensors"]["served"] == served
    assert explained["compact"]["served"] == (served and torch.version >= (2, 11))
    best = explained["compact"]["options"] or explained["own_tensors"]["options"]
    assert (f"`growpool run {best}`" in explained["last_refusal"]["advice"]) == served
    assert (f"with: {best}\n" in sim.cli("explain", trace, status=1).stdout) == served
    for mode in ("compact", "own_tensors"):
        options = explained[mode]["options"] or f"--{mode.replace('_', '-')} --set stitch_page_mb=2"
        sim.cli("run", *options.split(), *limit, "--", *job, status=int(not explained[mode]["served"]))


def test_explain_replays_no_tensors_that_the_trace_lacks(sim, torch):
    sim.cli("run", "--trace", "t", "--limit", 1000, "--", *torch.job(SCATTERED), 400, status=1)
    assert sim.cli_json("explain", "t", status=1)["own_tensors"] is None


def test_what_waits_for_a_stream_is_not_taken_for_a_saving(sim, torch):
    job = torch.job("""
        torch = import_torch()
        torch.alloc(MIB)
        busy = new_stream()
        torch.set_stream(busy)
        tensor, finish_work = torch.allocate(600 * MIB), stall(busy)
        torch.free(tensor), torch.allocate(20 * MIB)
        torch.set_stream(None)
        torch.allocate(600 * MIB), finish_work()
    """)
    tuned = sim.cli_json("tune", run(sim, "--compact", job, "--tensors"))
    assert tuned["recorded"]["peak_reserved"] > 1200 * MIB > tuned["own_tensors"]["peak_reserved"]
    assert not tuned["own_tensors"]["helps"] and tuned["compact"] is None


def test_features_are_not_given_up_for_fewer_driver_calls_alone(sim, torch):
    job = torch.job("torch = import_torch(); torch.replay('gpt2_train')")
    tuned = sim.cli_json("tune", "--for", "calls", run(sim, "--compact", job, "--tensors"))
    assert not tuned["own_tensors"]["helps"]


@pytest.mark.parametrize(
    ("options", "env", "words"),
    [
        ([], {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}, "first take expandable_segments out"),
        (["--compact"], {}, "first take --compact off"),
    ],
)
def test_tune_names_what_its_lines_replace(sim, torch, options, env, words):
    job = torch.job("""
        torch = import_torch()
        tensors = [torch.alloc(2 * MIB) for _ in range(400)]
        [torch.free(tensor) for index, tensor in enumerate(tensors) if index % 5]
        torch.alloc(600 * MIB)
    """)
    said = sim.cli("tune", run(sim, "--tensors", job, *options, env=env)).stdout
    assert "growpool env --own-tensors" in said and words in said


def test_a_replay_says_that_a_cache_may_fit_where_its_segments_do_not(sim, torch):
    job = torch.job("torch = import_torch(); [torch.free(torch.alloc(n * 64 * MIB)) for n in range(1, 5)]")
    said = sim.cli("replay", "--limit", 300, run(sim, "--tensors", job), status=1).stdout
    assert "so the job may still fit" in said
    sim.cli("run", "--limit", 300, "--", *job)
