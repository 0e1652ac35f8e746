"""Tensors and leaks of real PyTorch jobs, under its default allocator and with expandable segments."""

import json
import re
import sys

import pytest
from support import TESTS, finish

LEAKS = TESTS / "gpu/leaks.py"
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.parametrize(
        "env", [{}, {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}], ids=["native", "expandable"]
    ),
]


def lines_marked(comment):
    lines = LEAKS.read_text().splitlines()
    return [number for number, line in enumerate(lines, 1) if f"  # {comment}" in line]


def lines_of(sites):
    return sorted(int(re.match(r"leaks.py:(\d+) ", site["name"])[1]) for site in sites)


@pytest.mark.parametrize(("job", "comment"), [("leak", "leak"), ("no_leak", "none"), ("trainer", "hook")])
def test_exactly_the_lines_that_leak_are_named(gpu, env, job, comment):
    files = ["--dump", "dump.json", "--trace", "trace.jsonl"]
    done = gpu.cli("run", "--tensors", *files, "--", sys.executable, LEAKS, job, env=env)
    (dumped,) = json.loads((gpu.folder / "dump.json").read_text())["devices"]
    (reported,) = gpu.cli_json("report", "trace.jsonl")["devices"]

    assert lines_of(dumped["sites"]["growing"]) == lines_of(reported["growing"]) == lines_marked(comment)
    assert all(site["name"] in done.stderr for site in reported["growing"])
    assert any("Backward0]" in site["name"] for site in reported["growing"]) == (job == "leak")
    assert dumped["tensors"]["peak"] == int(done.stdout.split()[-1])
    gpu.cli("check", "trace.jsonl")


def test_peaks_are_pytorchs_and_digests_are_the_bare_runs(gpu, env):
    jobs = [sys.executable, TESTS / "gpu/jobs.py", "--exact", "--steps", 2]
    bare = gpu.start(jobs, env=env, shim=False)
    tracked = gpu.cli("run", "--tensors", "--trace", "trace.jsonl", "--", *jobs, env=env)
    results = [json.loads(line) for line in tracked.stdout.splitlines()]
    assert [each["digest"] for each in results] == [
        json.loads(line)["digest"] for line in finish(bare).stdout.splitlines()
    ]

    # The jobs share a process, so each one's peak is taken from the events of its own time.
    origin = json.loads((gpu.folder / "trace.jsonl").read_text().partition("\n")[0])["clock_origin"]
    live, peaks = 0, [0] * len(results)
    for event in gpu.events("tensor_alloc", "tensor_free"):
        live += event["size"] if event["op"] == "tensor_alloc" else -event["size"]
        now = origin["monotonic_us"] * 1000 + event["time_ns"]
        job = sum(each["end_ns"] < now for each in results[:-1])
        if event["op"] == "tensor_alloc":
            peaks[job] = max(peaks[job], live)
    assert len(peaks) == 6 and peaks == [each["allocated"] for each in results]
