"""PyTorch's features give identical results bare and under the shim."""

import sys

import pytest
from support import CLI, TESTS, finish

pytestmark = pytest.mark.gpu

EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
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
    "varying_shapes": EXPANDABLE,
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


def command_for(case):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=4"]
    return [sys.executable, *(torchrun if case == "shards" else []), TESTS / "gpu/torch_cases.py", case]


@pytest.mark.parametrize("case", CASES)
def test_results_are_identical(gpu, case):
    command = command_for(case)
    bare = gpu.start(command, env=CASES[case], shim=False)
    pooled = [gpu.start(command, flags | {"trace_file": "trace.%p.jsonl"}, CASES[case]) for flags in SETTINGS]

    if case in OWN_TENSORS:
        pooled.append(
            gpu.start([CLI, "run", "--own-tensors", "--trace", "trace.own.jsonl", *command], shim=False)
        )

    expected = digest_of(bare)
    assert [digest_of(process) for process in pooled] == [expected] * len(pooled)
    assert len(gpu.traces()) >= len(pooled) * (4 if case == "shards" else 1)
    gpu.cli("check", *gpu.traces())


@pytest.mark.parametrize(
    "case",
    [  # An expandable segment takes all the card's free pages before it gives up on a tensor.
        pytest.param(case, marks=[pytest.mark.alone] if case == "caught_oom" else [])
        for case, env in CASES.items()
        if env != EXPANDABLE
    ],
)
def test_results_are_identical_with_expandable_segments_and_tracked_tensors(gpu, case):
    bare = gpu.start(command_for(case), env=EXPANDABLE, shim=False)
    tracked = gpu.start(command_for(case), {"track_tensors": 1, "trace_file": "trace.%p.jsonl"}, EXPANDABLE)
    try:
        expected = digest_of(bare)
    except AssertionError as error:
        tracked.kill()
        pytest.skip(f"PyTorch itself cannot do this with expandable segments: {str(error)[-300:]}")
    assert digest_of(tracked) == expected
    gpu.cli("check", *gpu.traces())


def test_cudnn_benchmarks_trial_of_all_free_memory_is_not_the_peak(gpu):
    command = command_for("cudnn_benchmark")
    gpu.cli("run", "--own-tensors", "--limit", "16GB", "--trace", "trace.jsonl", *command)
    gpu.cli("check", "--max-peak", "6GB", "trace.jsonl")


def test_one_line_says_that_the_script_has_turned_own_tensors_off(gpu):
    assign = "import os; os.environ['PYTORCH_CUDA_ALLOC_CONF'] = 'expandable_segments:True'; "
    for first, lines in [(assign, 1), ("", 0)]:
        job = first + "import torch; torch.ones(1, device='cuda')"
        done = gpu.cli("run", "--own-tensors", "--", sys.executable, "-c", job)
        assert done.stderr.count("--own-tensors is off for PyTorch") == lines
