"""PyTorch's real allocator in a group: a quiet process gives back its cache, and a busy one keeps it."""

import pytest
from groups import SERVE
from support import MIB

pytestmark = pytest.mark.extra

# The shim calls torch.cuda.empty_cache(), which is all that this module has.
PRELUDE = """
import types
torch, GIB, flushes = import_torch(), 1 << 30, []
module = sys.modules["torch"] = types.ModuleType("torch")
module.cuda = types.SimpleNamespace(empty_cache=lambda: (flushes.append(1), torch.empty_cache()))
base = torch.allocate(GIB)

def burst(count=8):
    spike = [torch.allocate(GIB) for _ in range(count)]
    for tensor in spike:
        torch.free(tensor)

def train(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        burst(), time.sleep(0.02)
"""


@pytest.fixture
def job(group, torch):
    def start(env=None, **flags):
        flags = {"job_limit_mb": "13GB", "group_wait_ms": 30_000} | flags
        return group.start(torch.job(PRELUDE + SERVE), env, **flags)

    return start


@pytest.mark.parametrize("mode", ["default", "expandable", "compact"])
def test_three_bursts_that_never_overlap_fit_in_13_gib(job, sim, mode):
    env = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"} if mode == "expandable" else None
    jobs = [job(env, compact=mode == "compact", trace_file="trace.%p.jsonl") for _ in range(3)]
    for each in jobs:
        each("True")
    for each in jobs:
        assert each("timed(burst)")[1] < 10
    assert [each.end() for each in jobs] == ["", "", ""]
    for trace in sim.traces():
        sim.cli("check", trace)


def test_three_bursts_at_once_all_finish_with_spill(job):
    jobs = [job(job_limit_mb="3GB", group_wait_ms=100, spill_mb="512MB") for _ in range(3)]
    for each in jobs:
        each("True")
    for each in jobs:
        each.send("[torch.allocate(64 * MIB) for _ in range(4)]")
    assert all(each.hear() for each in jobs)
    assert all("--spill has put that in host memory" in each.end() for each in jobs)


def test_a_busy_job_keeps_its_cache_until_it_is_quiet(job):
    busy, needy = job(), job()
    busy("burst()"), busy.send("train(1) or len(flushes)")
    needy.send("burst()")
    assert busy.hear() == 0
    needy.hear()


def test_a_cache_is_not_emptied_during_a_capture(job):
    capturing, needy = job(), job()
    capturing("burst(), torch.set_stream(new_stream()), torch.begin_capture()")
    needy.send("burst()")
    assert capturing("time.sleep(1) or len(flushes)") == 0 and capturing("torch.end_capture()")
    needy.hear()


def test_a_job_empties_its_own_cache_before_it_waits(job):
    holder, needy = job(), job()
    holder("torch.allocate(2 * GIB)")
    needy("burst()")
    assert needy("timed(torch.allocate, 8 * GIB)")[1] < 10
    assert needy("stats()['reserved']") == 9 * 1024 * MIB


def test_a_tensor_in_a_private_pool_waits_for_a_free_since_pytorch_would_not_ask_again(job):
    holder, needy = job(), job()
    tensor = holder("torch.allocate(8 * GIB)")
    needy("burst(1), torch.use_private_pool(1)"), needy.send("torch.allocate(4 * GIB)")
    holder(f"time.sleep(1), torch.free({tensor}), torch.empty_cache()")
    assert needy.hear()


def test_a_job_that_ends_while_its_cache_is_emptied_waits_for_that(job):
    ending, needy = job(), job()
    slow = "lambda: (flushes.append(1), time.sleep(0.3), torch.empty_cache(), os.write(2, b'emptied'))"
    ending(f"burst(), setattr(module.cuda, 'empty_cache', {slow})")
    needy.send("burst()")
    ending("wait_until(lambda: flushes)")
    assert ending.end() == "emptied"
    needy.hear()
