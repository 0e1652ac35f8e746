"""--own-tensors, with PyTorch's allocator."""

import pytest
from support import MIB, told

pytestmark = pytest.mark.extra

OFF = "--own-tensors is off for PyTorch"
TWO_TENSORS = "torch.alloc(40 * MIB), torch.alloc(40 * MIB); tell(torch.backend())"


def own_tensors(sim, job, *options, **keywords):
    return sim.cli("run", "--own-tensors", "--trace", "trace.jsonl", *options, "--", *job, **keywords)


def assert_peak(sim, mib):
    sim.cli("check", "--max-peak", mib, "trace.jsonl")
    sim.cli("check", "--max-peak", mib - 1, "trace.jsonl", status=1)


def test_a_recorded_job_holds_little_more_than_its_tensors(sim, torch):
    job = torch.job('torch = import_torch(); tell(torch.replay("moe_train"), stats()["peak_reserved"])')
    ((live, held),) = told(sim.cli("run", "--own-tensors", "--", *job))
    assert 1 <= held / live < 1.01


@pytest.mark.parametrize("name", ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"])
@pytest.mark.parametrize("value", ["", "max_split_size_mb:64", "backend:cudaMallocAsync"])
def test_the_mode_applies_whichever_name_the_user_has_set(sim, torch, name, value):
    done = own_tensors(sim, torch.job(f"torch = import_torch(); {TWO_TENSORS}"), env={name: value})
    assert told(done) == [["cudaMallocAsync"]] and OFF not in done.stderr
    assert [event["api"] for event in sim.events("alloc")] == ["cuMemAllocAsync"] * 2


@pytest.mark.parametrize("value", ["max_split_size_mb:64", "expandable_segments:True"])
@pytest.mark.parametrize("first", ["", "start(); alloc(MIB)"], ids=["first", "after_an_allocation"])
def test_one_line_says_that_the_script_has_turned_the_mode_off(sim, torch, value, first):
    job = torch.job(f"""
        {first}
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "{value}"
        torch = import_torch()
        {TWO_TENSORS}
    """)
    done = own_tensors(sim, job)
    (line,) = [line for line in done.stderr.splitlines() if OFF in line]
    assert told(done) == [["native"]] and value in line


def test_an_assignment_after_the_import_leaves_the_mode_on(sim, torch):
    job = torch.job(f"""
        torch = import_torch()
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "max_split_size_mb:64"
        {TWO_TENSORS}
    """)
    done = own_tensors(sim, job)
    assert told(done) == [["cudaMallocAsync"]] and OFF not in done.stderr
    assert "cache was on" not in sim.cli("report", "trace.jsonl").stdout


def test_a_variable_that_this_release_ignores_does_not_hide_its_cache(sim, torch):
    job = torch.job(f"torch = import_torch(); {TWO_TENSORS}")
    ((backend,),) = told(sim.run_checked(job, env={"PYTORCH_ALLOC_CONF": "backend:cudaMallocAsync"}))
    assert (backend == "native") == (torch.version < (2, 10))
    assert (backend == "native") == ("cache was on" in sim.cli("report", *sim.traces()).stdout)


@pytest.mark.parametrize(("fraction", "workspace"), [(None, 904), (0.5, 404)])
def test_the_trial_of_a_workspace_is_not_the_peak(sim, torch, fraction, workspace):
    job = torch.job(f"""
        torch = import_torch()
        torch.alloc(96 * MIB)
        if {fraction}:
            torch.set_memory_fraction({fraction})
        tell(torch.largest_workspace(), torch.largest_workspace(), torch.statistics()["allocated_peak"])
    """)
    done = own_tensors(sim, job, "--limit", 1000)
    assert told(done) == [[workspace * MIB, workspace * MIB, 96 * MIB]]
    assert not sim.events("refusal", "alloc_failed")
    assert_peak(sim, 96)


def test_nor_is_it_in_the_drivers_pool(sim, torch):
    job = torch.job("torch = import_torch(); torch.alloc(96 * MIB); torch.largest_workspace()")
    sim.run(job, {"trace_file": "trace.jsonl"}, {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})
    assert_peak(sim, 96)


def test_a_tensor_of_all_free_memory_is_no_trial(sim, torch):
    job = torch.job("""
        torch = import_torch()
        torch.alloc(96 * MIB)
        torch.largest_workspace()
        tensor = torch.alloc(free_mib() * MIB)
        fill(tensor, MIB, 7)
        tell(*read(tensor, MIB))
        torch.free(tensor)
    """)
    assert told(own_tensors(sim, job, "--limit", 1000)) == [[7]]
    assert_peak(sim, 1000)


def test_the_trial_beside_a_graphs_tensor_fits_the_limit(sim, torch):
    job = torch.job("""
        torch = import_torch()
        torch.alloc(100 * MIB)
        torch.begin_capture()
        torch.alloc(64 * MIB)
        torch.end_capture()
        tell(torch.largest_workspace())
    """)
    ((workspace,),) = told(own_tensors(sim, job, "--limit", 1000))
    assert 800 * MIB < workspace <= 836 * MIB
    sim.cli("check", "--max-peak", 200, "trace.jsonl")


def test_what_the_manual_says_is_lost_is_lost(sim, torch):
    job = torch.job("""
        torch = import_torch()
        tensor = torch.alloc(40 * MIB)
        tell(torch.statistics())
        for feature in (torch.snapshot, lambda: torch.open_shared("00" * 64, 0)):
            try:
                feature()
            except TorchError as error:
                tell("cudaMallocAsync" in str(error))
    """)
    (statistics,), *refused = told(own_tensors(sim, job))
    assert (statistics["requested"], statistics["allocated"]) == (0, 40 * MIB)
    assert refused == [[True], [True]]
