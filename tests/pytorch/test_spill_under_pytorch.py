"""--spill, with PyTorch's allocator, which has a cache to flush first and a cap of its own."""

import json

import pytest
from support import MIB, ROOT, told

pytestmark = pytest.mark.extra

JOBS = sorted(path.name[:-7] for path in ROOT.glob("tests/data/traces/*.csv.gz"))


def run(sim, torch, source, limit="256MB", spill="256MB", **keywords):
    """Gives the finished job, and the `spill` of its dump."""
    job = torch.job("\n        torch = import_torch()" + source)
    options = ["--limit", limit, "--spill", spill, "--dump", "dump.json"]
    done = sim.cli("run", *options, "--", *job, **keywords)
    (device,) = json.loads((sim.folder / "dump.json").read_text())["devices"]
    return done, device["spill"] | {"refusals": device["refusals"]}


@pytest.mark.parametrize("job", JOBS)
def test_a_recorded_job_finishes_under_90_percent_of_its_live_bytes(sim, torch, job):
    live = sim.cli_json("report", ROOT / f"tests/data/traces/{job}.csv.gz")["devices"][0]["peak_requested"]
    done, spill = run(sim, torch, f"; torch.replay('{job}')", f"{live * 9 // 10 // MIB}MB", "4GB")
    print(
        job,
        torch.version,
        {key: round(spill[key] / live, 3) for key in ("peak", "peak_held")},
        spill["blocks"],
    )
    assert spill["peak"] / live >= 0.1 and spill["peak_held"] / live < 0.16
    assert spill["refusals"] == 0 and len(done.stderr.splitlines()) == 1


def test_pytorchs_own_cap_allows_for_it_and_garbage_is_still_collected(sim, torch):
    source = """
        for mib in range(100, 500, 50):
            torch.free(torch.allocate(mib * MIB))
        tell(torch.statistics()["reserved_peak"] // MIB, *memory_info()[1:], total_mib())
    """
    done, spill = run(sim, torch, source, env={"FLAGS_trace_file": "trace.jsonl"})
    assert told(done) == [[450, 256, 256]] and spill["peak"] == (450 - 256) * MIB
    sim.cli("check", "trace.jsonl")


def test_the_cache_is_flushed_before_anything_spills(sim, torch):
    source = """
        torch.use_private_pool(1), torch.use_private_pool(0)
        for _ in range(2):
            for tensor in [torch.allocate(MIB) for _ in range(100)]:
                torch.free(tensor)
            torch.free(torch.allocate(200 * MIB))
    """
    done, spill = run(sim, torch, source)
    assert (spill["blocks"], spill["refusals"], done.stderr) == (0, 0, "")


@pytest.mark.parametrize(
    ("begin", "end"), [("begin_capture()", "end_capture()"), ("use_private_pool(1)", "use_private_pool(0)")]
)
def test_a_tensor_spills_at_once_where_pytorch_would_not_ask_again(sim, torch, begin, end):
    source = f"""
        for tensor in [torch.allocate(MIB) for _ in range(20)]:
            torch.free(tensor)
        torch.{begin}, torch.allocate(300 * MIB), torch.{end}
    """
    assert run(sim, torch, source)[1]["blocks"] == 1


def test_cudnns_search_is_offered_none_of_it(sim, torch):
    source = """
        torch.allocate(100 * MIB)
        torch.free(torch.allocate(300 * MIB)), torch.empty_cache()
        tell(size := torch.largest_workspace())
        torch.allocate(size)
    """
    done, spill = run(sim, torch, source)
    assert told(done) == [[156 * MIB]] and spill["bytes"] == 0


def test_beyond_it_pytorch_runs_out_as_usual(sim, torch):
    source = "; torch.allocate(300 * MIB), torch.allocate(300 * MIB)"
    done, _ = run(sim, torch, source, status=1)
    assert "OutOfMemoryError" in done.stderr
    last = sim.cli_json("explain", "dump.json", status=1)["last_refusal"]
    assert (last["verdict"], last["tensors"], last["least_spill"]) == ("over_limit", 300 * MIB, 344 * MIB)


def test_the_jobs_own_memory_fraction_is_still_of_the_device(sim, torch):
    source = "; torch.set_memory_fraction(0.5), torch.allocate(100 * MIB), torch.allocate(100 * MIB)"
    assert "OutOfMemoryError" in run(sim, torch, source, status=1)[0].stderr
