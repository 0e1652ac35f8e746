"""--compact, with PyTorch's allocator: the settings that it gets, and the memory that it then holds."""

import shutil
import subprocess

import pytest
from support import MIB, ROOT, records, told

pytestmark = pytest.mark.extra

DEFEATED = "--compact does nothing for PyTorch"
# No cached segment fits the next tensor, so by default the cache comes to hold them all.
GROWING = """
        for mib in range(100, 200, 10):
            torch.free(torch.allocate(mib * MIB))
        tell(torch.statistics()["reserved_peak"] // MIB)
"""


def compact(sim, job, *options, **keywords):
    done = sim.cli("run", "--compact", "--trace", "trace.jsonl", *options, "--", *job, **keywords)
    sim.cli("check", "trace.jsonl")
    return done


def growing(torch, first="torch = import_torch()"):
    return torch.job(f"\n        {first}{GROWING}")


@pytest.mark.parametrize("job", sorted(path.name[:-7] for path in ROOT.glob("tests/data/traces/*.csv.gz")))
def test_a_recorded_job_holds_little_more_than_its_tensors(sim, torch, job):
    source = f'torch = import_torch(); tell(torch.replay("{job}"), stats()["peak_reserved"])'
    ((live, held),) = told(sim.cli("run", "--compact", "--", *torch.job(source)))
    assert 1 <= held / live < (1.03 if torch.version >= (2, 11) else 1.04)


def test_the_flag_alone_is_enough_and_nothing_is_said(sim, torch):
    assert told(sim.run(growing(torch))) == [[1450]]
    done = sim.run_checked(growing(torch), {"compact": 1})
    assert told(done) == [[190]] and done.stderr == ""
    sim.cli("check", "--max-peak", 192, *sim.traces())


def test_pytorchs_settings_stay_out_of_the_environment(sim, torch):
    job = torch.job("import_torch().alloc(MIB); os.system('env')")
    assert "ALLOC_CONF" not in compact(sim, job).stdout


@pytest.mark.parametrize(
    "first",
    [
        "os.environ['PYTORCH_CUDA_ALLOC_CONF'] = SETTINGS; torch = import_torch()",
        "torch = import_torch(SETTINGS)",
        "torch = import_torch(); torch.alloc(1); torch.set_settings(SETTINGS)",
    ],
    ids=["variable", "before_init", "after_a_tensor"],
)
def test_the_jobs_settings_are_kept_where_they_agree(sim, torch, first):
    settings = "roundup_power2_divisions:4, max_split_size_mb : 512,"
    done = compact(sim, growing(torch, first.replace("SETTINGS", repr(settings))))
    assert told(done)[0][0] in (192, 194)  # 190, rounded up as the job asked
    (line,) = done.stderr.splitlines()
    assert "replaces the job's max_split_size_mb" in line


def test_a_bad_setting_throws_as_it_would_have(sim, torch):
    job = torch.job(
        """
        torch = import_torch()
        try:
            torch.set_settings("no_such_key:1")
        except TorchError as error:
            print(error, file=sys.stderr)
    """
        + GROWING
    )
    done = compact(sim, job)
    assert "no_such_key" in done.stderr and told(done) == [[190]]


@pytest.mark.parametrize("value", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_one_line_says_that_the_script_has_defeated_the_mode(sim, torch, value):
    job = torch.job(f"os.environ['PYTORCH_CUDA_ALLOC_CONF'] = '{value}'; import_torch().alloc(40 * MIB)")
    (line,) = compact(sim, job).stderr.splitlines()
    assert DEFEATED in line


def test_a_setting_from_a_file_with_windows_line_ends_is_understood(sim, torch):
    if torch.version < (2, 11):
        pytest.skip("this release refuses it")
    job = torch.job("import_torch().alloc(40 * MIB)")
    settings = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:\tTrue\r"}
    assert DEFEATED in sim.cli("run", "--compact", "--", *job, env=settings).stderr


def test_that_line_says_so_too_if_nothing_can_spill(sim, torch):
    job = torch.job(
        "os.environ['PYTORCH_CUDA_ALLOC_CONF'] = 'expandable_segments:True'; import_torch().alloc(40 * MIB)"
    )
    assert "its tensors cannot spill" in sim.cli("run", "--spill", "1GB", "--", *job).stderr


def test_one_line_says_that_the_flag_came_too_late(sim, torch):
    done = sim.run(growing(torch, "torch = import_torch(); os.environ['FLAGS_compact'] = '1'"))
    assert done.stderr.count(DEFEATED) == 1 and told(done) == [[1450]]


def test_one_line_says_that_a_stripped_library_defeats_the_mode(sim, torch):
    (library,) = ROOT.glob(".deps/torch-{}.{}.*/lib/libc10_cuda.so".format(*torch.version))
    subprocess.run(["strip", "-o", sim.folder / library.name, library], check=True)
    shutil.copy(library.with_name("libc10.so"), sim.folder)
    done = compact(sim, growing(torch, f"ctypes.CDLL('./{library.name}'); torch = import_torch()"))
    assert done.stderr.count(DEFEATED) == 1 and "stripped" in done.stderr and told(done) == [[1450]]


@pytest.mark.parametrize("first", ["", "torch.alloc(1)"], ids=["first", "after_a_tensor"])
def test_the_jobs_own_memory_fraction_is_kept(sim, torch, first):
    job = torch.job(f"""
        torch = import_torch()
        {first}
        torch.set_memory_fraction(0.25)
        torch.alloc(100 * MIB)
        torch.alloc(200 * MIB)
    """)
    assert "OutOfMemoryError" in compact(sim, job, "--limit", "1GB", status=1).stderr


def test_a_memory_fraction_of_one_does_not_defeat_the_mode(sim, torch):
    first = "torch = import_torch(); torch.alloc(1); torch.set_memory_fraction(1)"
    assert told(compact(sim, growing(torch, first))) == [[192]]


def test_emptying_the_cache_gives_the_pools_idle_pages_back_too(sim, torch):
    job = torch.job("""
        torch = import_torch()
        for tensor in [torch.alloc(100 * MIB) for _ in range(4)]:
            torch.free(tensor)
        torch.free(torch.alloc(40 * MIB))
        tell(stats()["reserved"])
        torch.empty_cache()
        tell(stats()["reserved"])
    """)
    assert told(compact(sim, job)) == [[400 * MIB], [0]]


def test_idle_pages_go_back_in_time(sim, torch):
    job = torch.job("""
        torch = import_torch()
        torch.free(torch.alloc(400 * MIB))
        torch.alloc(40 * MIB)
        wait_until(lambda: stats()["reserved"] == 40 * MIB)
    """)
    compact(sim, job, "--set", "idle_timeout_ms=100")


def test_a_steady_job_keeps_the_pages_that_its_fragmentation_takes(sim, torch):
    job = torch.job("""
        torch = import_torch()
        tensors = [torch.alloc(18 * MIB) for _ in range(20)]
        for tensor in tensors[::2]:
            torch.free(tensor)
        for _ in range(300):
            torch.free(torch.alloc(200 * MIB))
            torch.free(torch.alloc(40 * MIB))
            time.sleep(0.005)
    """)
    compact(sim, job, "--set", "idle_timeout_ms=1000")
    assert not sim.events("chunk_free")


def test_snapshots_and_statistics_work(sim, torch):
    job = torch.job("""
        torch = import_torch()
        torch.alloc(40 * MIB), torch.alloc(1000)
        tell(torch.snapshot(), torch.statistics()["requested"])
    """)
    assert told(compact(sim, job)) == [[2, 40 * MIB + 1000]]


def test_a_trace_says_whether_the_segments_size_could_be_set(sim, torch):
    job = torch.job("torch = import_torch(); torch.allocate(2 * MIB); tell(torch.statistics()['reserved'])")
    ((reserved,),) = told(sim.run_checked(job, {"compact": 1}))
    assert reserved == (18 if torch.version >= (2, 16) else 20) * MIB
    assert records(*sim.traces())[0].get("sizes_segments", False) == (reserved == 18 * MIB)


def test_a_private_pool_reuses_a_shared_segment_that_has_emptied(sim, torch):
    job = torch.job("""
        torch = import_torch()
        torch.use_private_pool(True)
        for _ in range(50):
            torch.free(torch.allocate(2 * MIB))
        tell(torch.statistics()["reserved"])
    """)
    assert told(compact(sim, job))[0][0] <= 20 * MIB
