"""Real frameworks under a limit, watched from outside. With -s, each prints the driver's figure."""

import select
import sys
import threading

import pytest
from support import CLI, MIB, TESTS, finish, records

pytestmark = [pytest.mark.gpu, pytest.mark.alone]

LIMIT = 4096
MOST_OVERHEAD = 1024  # MiB; what a percentage limit allows for
JOBS = {  # the framework, run's options and the environment
    "pytorch": ("torch", [], {}),
    "expandable": ("torch", [], {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}),
    "async": ("torch", [], {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}),
    "own_tensors": ("torch", ["--own-tensors"], {}),
    "cupy": ("cupy", [], {}),
    "jax": ("jax", [], {}),
}


class Watch(threading.Thread):
    """Samples what NVML says is used of the card, beyond what was at first."""

    def __init__(self):
        import pynvml

        super().__init__(daemon=True)
        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByIndex(0)
        self.sample = lambda: pynvml.nvmlDeviceGetMemoryInfo(card).used // MIB
        self.base, self.peak, self.done = self.sample(), 0, threading.Event()
        self.start()

    def run(self):
        while not self.done.wait(0.001):
            self.peak = max(self.peak, self.sample() - self.base)


@pytest.fixture
def watch():
    watching = Watch()
    yield watching
    watching.done.set()


@pytest.fixture
def fill(gpu):
    """A job that is left waiting would keep the card from the tests that follow."""
    jobs = []

    def start(name, limit):
        framework, options, env = JOBS[name]
        job = [sys.executable, TESTS / "gpu/fill.py", framework]
        command = [CLI, "run", "--limit", limit, "--trace", "trace.%p.jsonl", *options, "--", *job]
        jobs.append(gpu.start(command, {"status_dir": gpu.folder}, env, shim=False))
        return jobs[-1]

    yield start
    for job in jobs:
        job.terminate(), job.wait()


def next_figure(job):
    assert select.select([job.stdout], [], [], 120)[0], "the job hangs"
    line = job.stdout.readline()
    assert line, finish(job)
    return int(line)


def go_on(job):
    print(file=job.stdin, flush=True)


@pytest.mark.parametrize("name", JOBS)
def test_a_framework_is_refused_at_the_limit_and_goes_on(gpu, watch, fill, name):
    job = fill(name, LIMIT)
    assert next_figure(job) == LIMIT
    (process,) = gpu.cli_json("top", "--once", flags={"status_dir": gpu.folder})["processes"]
    context = watch.sample() - watch.base - process["devices"][0]["reserved"] // MIB

    go_on(job)
    got = next_figure(job)
    finish(job)
    print(f"\n{name}: got {got} MiB; the driver's peak was {watch.peak}, and the context {context}")
    assert (0.7 if name == "jax" else 0.95) * LIMIT <= got <= LIMIT  # JAX keeps to 75% by itself
    assert watch.peak <= LIMIT + context + 32 and context <= MOST_OVERHEAD  # 32: the driver's rounding
    gpu.cli("check", *gpu.traces())


def test_two_jobs_at_half_fill_their_budgets_side_by_side(gpu, fill):
    jobs = [fill("pytorch", "50%") for _ in range(2)]
    budgets = [next_figure(job) for job in jobs]
    for job in jobs:
        go_on(job)
    assert all(budget - 128 <= next_figure(job) <= budget for job, budget in zip(jobs, budgets, strict=True))
    for job in jobs:
        finish(job)
    refusals = [
        record for trace in gpu.traces() for record in records(trace) if record.get("op") == "refusal"
    ]
    assert {refusal["reason"] for refusal in refusals} == {"limit"}


CAPTURED_TENSORS = """
import torch
graph = torch.cuda.CUDAGraph()
torch.zeros(1, device="cuda")
with torch.cuda.graph(graph):
    try:
        torch.empty(6 << 30, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        print("refused")
    ones = torch.ones(1 << 30, dtype=torch.uint8, device="cuda")
graph.replay(), graph.replay()
free, total = torch.cuda.mem_get_info()
print(int(ones[-1]), free + torch.cuda.memory_allocated() <= total)
"""


def test_a_tensor_that_is_made_in_a_graph_is_limited(gpu):
    options = ["--own-tensors", "--limit", "2GB", "--trace", "trace.jsonl"]
    done = gpu.cli("run", *options, "--", sys.executable, "-c", CAPTURED_TENSORS)
    assert done.stdout.split() == ["refused", "1", "True"]
    assert 1 << 30 in [event["size"] for event in gpu.events("alloc") if event.get("route") == "graph"]
    gpu.cli("check", "trace.jsonl")
