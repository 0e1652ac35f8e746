"""Real PyTorch jobs that share a limit. With -s, the test prints how long each waited for memory."""

import sys

import pytest
from support import CLI, TESTS, finish

pytestmark = [pytest.mark.gpu, pytest.mark.alone]


def test_three_bursts_that_never_overlap_fit_in_13_gib(gpu):
    run = [CLI, "run", "--group", "bursts", "--job-limit", "13GB", "--trace", "trace.%p.jsonl"]
    run += ["--set", f"status_dir={gpu.folder}", "--", sys.executable, TESTS / "gpu/burst.py"]
    jobs = [gpu.start([*run, delay], shim=False) for delay in (0, 3, 6)]
    try:
        assert [job.stdout.readline() for job in jobs] == ["ready\n"] * 3
        for job in jobs:
            print(file=job.stdin, flush=True)
        waits = [job.stdout.readline() for job in jobs]
        for job in jobs:
            finish(job)
    finally:
        for job in jobs:
            job.kill()
    print("the slowest allocation of each burst, in seconds:", *map(float, waits))
    assert max(map(float, waits)) < 0.1
    for trace in gpu.traces():
        gpu.cli("check", trace)


def test_three_bursts_at_once_all_finish_with_spill(gpu):
    run = [CLI, "run", "--group", "bursts", "--job-limit", "13GB", "--spill", "10GB"]
    run += ["--set", f"status_dir={gpu.folder}", "--", sys.executable, TESTS / "gpu/burst.py", 0]
    jobs = [gpu.start(run, shim=False) for _ in range(3)]
    try:
        assert [job.stdout.readline() for job in jobs] == ["ready\n"] * 3
        for job in jobs:
            print(file=job.stdin, flush=True)
        for job in jobs:
            finish(job)
    finally:
        for job in jobs:
            job.kill()
