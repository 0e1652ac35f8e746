"""PyTorch's real allocator runs out of memory. The verdict is true, and its advice works."""

import re

import pytest
from support import CLI, MIB, told

pytestmark = pytest.mark.extra

LIMIT = "gpu_memory_limit_mb"
FILES = {"trace_file": "trace.jsonl", "dump_file": "dump.json"}
CARD = {"SIMGPU_MEMORY_MB": 4096}
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
both_backends = pytest.mark.parametrize("env", [{}, EXPANDABLE], ids=["native", "expandable"])

# One tensor pins a large segment.
PINNED = "torch.free(torch.alloc(800 * MIB)), torch.alloc(40 * MIB), alloc(4 * MIB), torch.alloc(901 * MIB)"
# A tensor pins each of an expandable segment's pages.
SCATTERED = """
pairs = [(torch.alloc(2 * MIB), torch.alloc(18 * MIB)) for _ in range(40)]
[torch.free(large) for _, large in pairs], torch.alloc(400 * MIB)
"""
TOO_LARGE = "torch.alloc(768 * MIB)\ntorch.alloc(512 * MIB)"


def job_of(torch, source):
    return torch.job("torch = import_torch()\n" + source)


def died(sim, job, flags, env):
    """The last refusal and the remedies. The job's last words, its trace and its dump must agree."""
    said = sim.run(job, flags | FILES, CARD | env, status=1).stderr
    sim.cli("check", "trace.jsonl")
    trace, dump = (sim.cli_json("explain", name, status=1) for name in FILES.values())
    last = trace["last_refusal"]
    for key in ("verdict", "arithmetic", "advice", "tensors", "cached", "other", "size"):
        assert last[key] == dump["last_refusal"][key]
    split = f"{last['tensors'] / MIB:.2f} MiB in tensors, "
    for text in (said, sim.cli("explain", "dump.json", status=1).stdout):
        assert last["arithmetic"] in text and last["advice"] in text and split in text
    return last, trace["remedies"]


@pytest.mark.parametrize(
    ("flags", "card"), [({LIMIT: 1000}, {}), ({}, {"SIMGPU_MEMORY_MB": 1050, "SIMGPU_CONTEXT_MB": 50})]
)
def test_compact_mends_a_pinned_segment(sim, torch, flags, card):
    job = job_of(torch, PINNED)
    last, remedies = died(sim, job, flags, card)
    assert (last["verdict"], last["fragmented"], last["size"]) == ("fragmentation", "cache", 902 * MIB)
    assert [last[key] // MIB for key in ("tensors", "cached", "other", "for_tensor")] == [40, 760, 4, 901]
    assert remedies == ([{LIMIT: "1706"}] if flags else [])
    assert last["advice"].startswith("`growpool run --compact`")
    sim.run(job, flags | {"compact": 1}, CARD | card)


@both_backends
def test_own_tensors_mends_what_expandable_segments_cannot(sim, torch, env):
    job = job_of(torch, SCATTERED)
    last, _ = died(sim, job, {LIMIT: 1000}, env)
    assert (last["fragmented"], last["tensors"], last["cached"]) == ("cache", 80 * MIB, 720 * MIB)
    assert "--own-tensors" in last["advice"]
    assert ("in place of expandable_segments" in last["advice"]) == bool(env)
    sim.run([CLI, "run", "--limit", "1000", "--own-tensors", "--", *job], env=CARD, shim=False)


def test_own_tensors_is_advised_with_small_pages_if_there_is_little_to_spare(sim, torch):
    source = """
        import random
        torch, live = import_torch(), []
        random.seed(0)
        for step in range(int(sys.argv[1])):
            print(step)
            old, live = live, [torch.alloc(random.randint(1, 8) * MIB) for _ in range(6)]
            [torch.free(each) for each in old], torch.alloc(3 * MIB)
    """
    done = sim.run([*torch.job(source), 1000], {LIMIT: 2000}, CARD | EXPANDABLE, status=1)
    (options,) = re.findall(r"`growpool run (.*)`", done.stderr)
    assert options == "--own-tensors --set stitch_page_mb=2"
    steps = len(done.stdout.split())
    sim.cli("run", "--limit", 2000, *options.split(), "--", *torch.job(source), steps, env=CARD)


@both_backends
def test_true_need_gets_only_a_limit_that_serves_it(sim, torch, env):
    job = job_of(torch, TOO_LARGE)
    last, remedies = died(sim, job, {LIMIT: 1024}, env)
    assert (last["verdict"], last["size"]) == ("over_limit", 512 * MIB)
    assert last["arithmetic"].startswith("768.00 MiB in tensors + 512.00 MiB requested = 1.25 GiB")
    (limit,) = re.findall(r"at least (\d+); that is a lower bound", last["advice"])
    assert remedies == [{LIMIT: limit}] == [{LIMIT: "1300" if env else "1280"}]
    sim.run(job, remedies[0], CARD | env)


@both_backends
@pytest.mark.parametrize("overhead", [0, 100])
def test_a_job_is_told_the_job_limit_that_serves_it(sim, torch, env, overhead):
    def run(limit, status):
        options = ["--job-limit", limit, "--set", f"overhead_mb={overhead}"]
        return sim.cli("run", *options, "--", *job_of(torch, TOO_LARGE), env=CARD | env, status=status).stderr

    (limit,) = re.findall(r"job_limit_mb \(--job-limit\) to at least (\d+);", run(1024, 1))
    run(limit, 0)
    shared_page = 20 if env else 0  # an expandable segment's last page may have room left
    run(int(limit) - shared_page - 1, 1)


@pytest.mark.parametrize(
    ("flags", "verdict"), [({LIMIT: 1024}, "over_limit"), ({}, "device_full")], ids=["limit", "card"]
)
def test_the_fraction_that_compact_sets_is_not_blamed_on_the_job(sim, torch, flags, verdict):
    job = job_of(torch, "torch.alloc(768 * MIB)\ntorch.alloc(3800 * MIB)")
    last, _ = died(sim, job, flags | {"compact": 1}, {})
    assert last["verdict"] == verdict and "fraction" not in last["advice"] and "cap" not in last["arithmetic"]


def test_a_tensor_that_fits_is_refused_for_its_rounded_segment(sim, torch):
    job = job_of(torch, "torch.alloc(90 * MIB), torch.alloc(2 * MIB)")
    last, remedies = died(sim, job, {LIMIT: 100}, {})
    assert last["verdict"] == "fragmentation" and "= 92.00 MiB" in last["arithmetic"]
    assert last["arithmetic"].endswith("100.00 MiB; but the request takes a new segment of 20.00 MiB")
    assert "at least 110;" in last["advice"]
    sim.run(job, remedies[0], CARD)


def test_a_job_whose_small_tensors_defeat_compact_is_told_what_fits(sim, torch):
    job = job_of(torch, "[torch.alloc(7 * MIB) for _ in range(130)]")
    last, _ = died(sim, job, {LIMIT: 1000, "compact": 1}, {})
    assert "--own-tensors" in last["advice"] and "in place of --compact" in last["advice"]
    options = re.search("`growpool run (.*)`", last["advice"])[1].split()
    sim.cli("run", "--limit", 1000, *options, "--", *job, env=CARD)


def test_a_reserve_is_named_when_expandable_segments_cannot_use_it(sim, torch):
    job = job_of(torch, "torch.alloc(20 * MIB), alloc(MIB), torch.alloc(400 * MIB)")
    warning = "expandable segments cannot use reserve_mb"
    assert warning not in sim.run(job, {LIMIT: 1000, "reserve_mb": 900}, CARD).stderr
    said = sim.run(job, {LIMIT: 1000, "reserve_mb": 900}, CARD | EXPANDABLE, status=1).stderr
    assert said.count(warning) == 1 and "lower reserve_mb" in said
    sim.run(job, {LIMIT: 1000}, CARD | EXPANDABLE)


@pytest.mark.parametrize(("ending", "status"), [("raise", 1), ("os._exit(3)", 3), ("pass", 0)])
def test_a_job_that_fails_after_its_handler_made_a_tensor_is_explained(sim, torch, ending, status):
    source = f"try:\n  torch.alloc(1200 * MIB)\nexcept TorchError:\n  torch.alloc(512); {ending}"
    said = sim.run(job_of(torch, source), {LIMIT: 1000}, CARD, status=status).stderr
    assert (f"ends with status {status}, " in said and "over the limit" in said) if status else said == ""


def test_a_refusal_that_a_flush_mended_is_not_blamed_for_another_failure(sim, torch):
    job = job_of(torch, "torch.free(torch.alloc(600 * MIB)), torch.alloc(700 * MIB), sys.exit(1)")
    assert sim.run(job, {LIMIT: 1000}, CARD, status=1).stderr == ""


def test_another_library_is_served_after_the_cache_is_emptied(sim, torch):
    source = "torch.alloc(20 * MIB), torch.free(torch.alloc(800 * MIB)), {}, alloc(400 * MIB)"
    last, _ = died(sim, job_of(torch, source.format(None)), {LIMIT: 1000}, {})
    assert last["fragmented"] == "cache" and "torch.cuda.empty_cache()" in last["advice"]
    sim.run(job_of(torch, source.format("torch.empty_cache()")), {LIMIT: 1000}, CARD)


@both_backends
def test_no_flag_is_offered_against_pytorchs_own_fraction(sim, torch, env):
    last, remedies = died(sim, job_of(torch, "torch.set_memory_fraction(0.25)\n" + TOO_LARGE), {}, env)
    assert (last["verdict"], last["expandable"], remedies) == ("over_limit", bool(env), None)
    assert "set_per_process_memory_fraction" in last["advice"]


def test_a_refusal_that_a_flush_mends_is_fatal_nowhere(sim, torch):
    job = job_of(torch, "torch.free(torch.alloc(600 * MIB)), torch.alloc(700 * MIB)")
    assert sim.run(job, FILES | {LIMIT: 1000}, CARD).stderr == ""
    for name in (*FILES.values(), "dump.1.json"):
        found = sim.cli_json("explain", name)
        assert (found["refusals"], found["recovered"]) == (1, 1)


def test_the_dump_of_a_caught_error_outlasts_the_next_tensor(sim, torch):
    job = job_of(
        torch, "torch.alloc(MIB)\ntry: torch.alloc(2000 * MIB)\nexcept TorchError: torch.alloc(50 * MIB)"
    )
    sim.run(job, FILES | {LIMIT: 1000}, CARD)
    assert "at which this dump was written" in sim.cli("explain", "dump.json", status=1).stdout


@both_backends
def test_explain_names_the_line_that_asked_and_the_holders(sim, torch, env):
    job = job_of(torch, "a = torch.alloc(768 * MIB)\ntry: torch.alloc(512 * MIB)\nfinally: torch.free(a)")
    last, _ = died(sim, job, {LIMIT: 1024, "track_tensors": 1}, env)
    dumped = sim.cli_json("explain", "dump.json", status=1)["last_refusal"]
    for each in (last, dumped):
        assert each["asked_by"]["stack"][0] == "<string>:6 (<module>)"
        assert [(site["stack"][0], site["bytes"]) for site in each["holders"]] == [
            ("<string>:5 (<module>)", 768 * MIB)
        ]
    assert re.search(
        r"asked for by .*\n  held by +768.00 MiB", sim.cli("explain", "trace.jsonl", status=1).stdout
    )


@pytest.mark.parametrize("mode", ["default", "expandable", "compact"])
def test_each_out_of_memory_error_counts_as_one_refusal(sim, torch, mode):
    source = """
        torch = import_torch()
        for _ in range(3):
            torch.allocate(50 * MIB), torch.free(torch.allocate(30 * MIB))
            for _ in range(2):
                try:
                    torch.allocate(220 * MIB)
                except TorchError:
                    tell()
    """
    env = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"} if mode == "expandable" else None
    flags = {"gpu_memory_limit_mb": 256, "compact": mode == "compact", "dump_file": "dump.json"}
    assert len(told(sim.run(torch.job(source), flags, env))) == 6
    found = sim.cli_json("explain", "dump.json", status=1)
    assert found["refusals"] == 6 and found["recovered"] >= 4
