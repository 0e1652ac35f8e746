"""Times several copies of a job, each under its own allocator, by having them take turns.

These jobs are largely bound by the host, whose speed drifts by more than the allocators differ. So
the copies live side by side, run one pass at a time on the same cores, and are compared by round.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from operator import truediv
from pathlib import Path
from statistics import median

Pass = dict[str, float]  # as jobs.py prints it
ALL_CORES = sorted(os.sched_getaffinity(0))
TIMED_CORES = ALL_CORES[-2:]  # for the main thread and autograd's
FIRST_SEED = 2
FRESH_SEEDS = count(FIRST_SEED + 1)  # never the same twice, since a runner remembers the kernels it chose


@dataclass(frozen=True)
class Plan:
    rounds: int
    steps: int = 10
    fresh_shapes: bool = False


class Runner:
    """A `jobs.py --turns`. It runs one job after another, since starting PyTorch takes many seconds."""

    def __init__(self, command: list[str], env: dict[str, str], folder: Path) -> None:
        self.process = subprocess.Popen(
            command, cwd=folder, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.pid = 0  # of the job, which `growpool run` starts as its child

    def ask(self, *words: str | int) -> None:
        assert self.process.stdin
        print(*words, file=self.process.stdin, flush=True)

    def answer(self) -> Pass:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            sys.exit(f"{self.process.args!r} failed")
        result: Pass = json.loads(line)
        self.pid = int(result.get("pid", self.pid))
        return result

    def pin(self, cores: list[int]) -> None:
        for thread in Path(f"/proc/{self.pid}/task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cores)

    def stop(self) -> None:
        self.process.communicate()


def ask_all(runners: list[Runner], *words: str | int) -> list[Pass]:
    for runner in runners:
        runner.ask(*words)
    return [runner.answer() for runner in runners]


def race(runners: list[Runner], job: str, plan: Plan) -> list[Pass]:
    """Gives each runner's peaks after two passes, its median step time, and the median `ratio` of that
    to the first runner's in the same round."""
    ask_all(runners, job, FIRST_SEED, plan.steps)
    passes: dict[Runner, list[Pass]] = {runner: [] for runner in runners}
    for runner in runners:
        runner.pin(TIMED_CORES)
    for turn in range(plan.rounds):
        first, seed = turn % len(runners), next(FRESH_SEEDS) if plan.fresh_shapes else FIRST_SEED
        for runner in runners[first:] + runners[:first]:
            passes[runner] += ask_all([runner], job, seed, plan.steps)
    for runner in runners:
        runner.pin(ALL_CORES)
    ask_all(runners)

    times = [[each["step_ms"] for each in passes[runner]] for runner in runners]
    return [
        passes[runner][0] | {"step_ms": median(own), "ratio": median(map(truediv, own, times[0]))}
        for runner, own in zip(runners, times, strict=True)
    ]
