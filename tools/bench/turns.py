"""Times several copies of a job, each under its own allocator, by having them take turns.

These jobs are largely bound by the host, whose speed drifts by more than the allocators differ. So
the copies live side by side, run one pass at a time on the same cores, and are compared by round.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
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

    def end_pass(self) -> float:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line or "error" in (result := json.loads(line)):
            sys.exit(f"{self.process.args!r} failed: {line}")
        self.passes.append(result)
        return float(result["step_ms"])

    def pin(self) -> None:
        for thread in Path(f"/proc/{self.passes[-1]['pid']}/task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), CORES)

    def timed_pass(self) -> float:
        self.begin_pass()
        return self.end_pass()

    def stop(self) -> None:
        self.process.communicate()


def warm_up(runners: list[Runner]) -> None:
    cold = [runner for runner in runners if not runner.passes]
    for runner in cold:
        runner.begin_pass()
    for runner in cold:
        runner.end_pass()
        runner.pin()


def race(baseline: Runner, rivals: list[Runner], rounds: int) -> list[float]:
    """Each rival's step time over the baseline's, as the median of the rounds."""
    runners = [baseline, *rivals]
    warm_up(runners)
    times = []
    for _ in range(rounds):
        times.append({runner: runner.timed_pass() for runner in runners})
        runners.append(runners.pop(0))
    return [median(each[rival] / each[baseline] for each in times) for rival in rivals]
