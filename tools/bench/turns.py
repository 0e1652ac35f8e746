"""Times several copies of a job, each under its own allocator, by having them take turns.

These jobs are largely bound by the host, whose speed drifts by more than the allocators differ. So
the copies live side by side, run one pass at a time on the same cores, and are compared by round.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
from operator import truediv
from pathlib import Path
from statistics import median

Pass = dict[str, float]  # as jobs.py prints it
CORES = sorted(os.sched_getaffinity(0))[-2:]  # for the main thread and autograd's


class Runner:
    """A `jobs.py --turns`, which builds nothing until its first pass."""

    def __init__(self, command: list[str], env: dict[str, str], folder: Path) -> None:
        self.process = subprocess.Popen(
            command, cwd=folder, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.passes: list[Pass] = []

    def begin_pass(self) -> None:
        assert self.process.stdin
        print(file=self.process.stdin, flush=True)

    def end_pass(self) -> None:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line or "error" in (result := json.loads(line)):
            sys.exit(f"{self.process.args!r} failed: {line}")
        self.passes.append(result)

    def pin(self) -> None:
        for thread in Path(f"/proc/{self.passes[-1]['pid']}/task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), CORES)

    def step_times(self) -> list[float]:
        return [each["step_ms"] for each in self.passes[1:]]

    def stop(self) -> None:
        self.process.communicate()


def race(runners: list[Runner], rounds: int) -> list[Pass]:
    """Runs them to their end. Gives each one's peaks after two passes, its median step time, and the
    median `ratio` of that to the first runner's in the same round."""
    for runner in runners:
        runner.begin_pass()
    for runner in runners:
        runner.end_pass()
        runner.pin()
    for turn in range(rounds):
        first = turn % len(runners)
        for runner in runners[first:] + runners[:first]:
            runner.begin_pass()
            runner.end_pass()

    results = []
    for runner in runners:
        runner.stop()
        ratios = map(truediv, runner.step_times(), runners[0].step_times())
        results.append(runner.passes[1] | {"step_ms": median(runner.step_times()), "ratio": median(ratios)})
    return results
