"""PyTorch's features give identical results bare and under the shim."""

import sys

import pytest
from support import CLI, TESTS, finish

pytestmark = pytest.mark.gpu

CASES = {
    "llama_state": {},
    "generator_state": {},
    "shards": {},
    "tensor_sharing": {},
    "batches_from_workers": {},
    "cuda_graphs": {},
    "reduce_overhead": {},
    "cudnn_benchmark": {},
    "nccl": {},
    "fsdp2": {},
    "data_loader": {},
    "varying_shapes": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "caught_oom": {},
    "with_cupy": {},
    "statistics": {},
    "record_stream": {},
    "memory_tools": {},
}
OWN_TENSORS = ["cuda_graphs", "cudnn_benchmark", "nccl", "caught_oom", "statistics", "record_stream"]
SETTINGS = [
    {},
    {
        "auto_growth_chunk_size_in_mb": 512,
        "max_idle_mb": "unlimited",
        "alloc_fill_value": 255,
        "trace_stacks": "python",
    },
    {"track_tensors": 1},
    {"compact": 1},
]


def digest_of(process):
    (line,) = [line for line in finish(process).stdout.splitlines() if line.startswith("digest")]
    return line


@pytest.mark.parametrize("case", CASES)
def test_results_are_identical(gpu, case):
    launcher = (
        ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=4"] if case == "shards" else []
    )
    command = [sys.executable, *launcher, TESTS / "gpu/torch_cases.py", case]
    bare = gpu.start(command, env=CASES[case], shim=False)
    pooled = [gpu.start(command, flags | {"trace_file": "trace.%p.jsonl"}, CASES[case]) for flags in SETTINGS]

    if case in OWN_TENSORS:
        pooled.append(
            gpu.start([CLI, "run", "--own-tensors", "--trace", "trace.own.jsonl", *command], shim=False)
        )

    expected = digest_of(bare)
    assert [digest_of(process) for process in pooled] == [expected] * len(pooled)
    assert len(gpu.traces()) >= len(pooled) * (4 if launcher else 1)
    gpu.cli("check", *gpu.traces())


def test_cudnn_benchmarks_trial_of_all_free_memory_is_not_the_peak(gpu):
    command = [sys.executable, TESTS / "gpu/torch_cases.py", "cudnn_benchmark"]
    gpu.cli("run", "--own-tensors", "--limit", "16GB", "--trace", "trace.jsonl", *command)
    gpu.cli("check", "--max-peak", "6GB", "trace.jsonl")


def test_one_line_says_that_the_script_has_turned_own_tensors_off(gpu):
    assign = "import os; os.environ['PYTORCH_CUDA_ALLOC_CONF'] = 'expandable_segments:True'; "
    for first, lines in [(assign, 1), ("", 0)]:
        job = first + "import torch; torch.ones(1, device='cuda')"
        done = gpu.cli("run", "--own-tensors", "--", sys.executable, "-c", job)
        assert done.stderr.count("--own-tensors is off for PyTorch") == lines
