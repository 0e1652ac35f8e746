#!/usr/bin/env python3
"""Measures growpool beside its peers on this machine's GPU, and prints the tables as Markdown.

It needs PyTorch with transformers, peft and torchvision, and a C++ compiler. RMM is included if
NVIDIA's librmm is installed (pip install librmm-cu13). Timed runs have the GPU to themselves.
"""

import argparse
import tempfile
from pathlib import Path

from bench import DEFAULT, ROOT, Bench
from calls import calls
from pytorch_jobs import JobBench


def pool(bench: Bench) -> None:
    traces = sorted((ROOT / "tests/data/traces").glob("*.csv.gz"))
    print("\n" + bench.run(DEFAULT, bench.build / "tools/bench/pool_speed", *traces), end="", flush=True)


def main() -> None:
    parts = ["calls", "compact", "fresh", "spill", "tensors", "uncached", "steps", "caps", "pool"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="`pool` needs no GPU")
    parser.add_argument("--rounds", type=int, default=5, help="times that each allocator is measured")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.build.resolve(), Path(scratch), arguments.rounds)
        jobs, others = JobBench(bench), {"calls": calls, "pool": pool}
        for part in arguments.only:
            if part in others:
                jobs.use({})
                others[part](bench)
            else:
                getattr(jobs, part)()
        jobs.use({})


if __name__ == "__main__":
    main()
