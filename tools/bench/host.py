#!/usr/bin/env python3
"""What growpool costs the host, measured with no GPU: stacks, groups, and reading long traces.

usage: tools/bench/host.py [--build FOLDER] [--baseline FOLDER] [stacks|group|scale|tune]...

With --baseline, that build records the traces for `scale`, and its check, report and tune are timed too.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench import ROOT, print_table

FRAMES = 40
ROUNDS = 7
PYTHON_JOB = f"""
import ctypes, statistics, time
driver, context, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
driver.cuInit(0), driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), driver.cuCtxSetCurrent(context)
def timed(depth):
    if depth:
        return timed(depth - 1)
    start, place = time.perf_counter(), ctypes.byref(block)
    for _ in range(20000):
        driver.cuMemAlloc_v2(place, 4096), driver.cuMemFree_v2(block)
    return (time.perf_counter() - start) / 20000 * 1e6
print(statistics.median([timed({FRAMES - 3}) for _ in range(9)]))
"""


class Host:
    def __init__(self, build: Path, scratch: Path, baseline: "Host | None" = None) -> None:
        self.build, self.scratch, self.baseline = build, scratch, baseline
        self.cli = build / "tools/growpool/growpool"

    def simulated(self, settings: list[str], *command: str | Path) -> str:
        options = [word for setting in settings for word in ("--set", setting)]
        return subprocess.check_output([self.cli, "run", "--simulate", *options, "--", *command], text=True)

    def measured(self, *words: str | Path) -> tuple[float, float]:
        """A verb's seconds, and its peak memory in MiB."""
        start = time.perf_counter()
        process = subprocess.Popen([self.cli, *words], stdout=subprocess.DEVNULL)
        peak = 0
        # The kernel's own figure would count this process too, which the verb was forked from.
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")
            peak = int(status[1].split()[0]) if len(status) > 1 else peak
            time.sleep(0.005)
        assert process.returncode == 0, words
        return time.perf_counter() - start, peak / 1024

    def stacks(self) -> None:
        """The simulator's own time is in both terms of each difference."""
        jobs: dict[str, list[str | Path]] = {
            "native": [self.build / "tools/bench/pairs", "plain", "4096", "20000", "1", str(FRAMES - 6)],
            "python": [sys.executable, "-c", PYTHON_JOB],
        }
        rows = []
        for mode, job in jobs.items():
            trace = self.scratch / f"{mode}.jsonl"
            self.simulated([f"trace_file={trace}", f"trace_stacks={mode}"], *job)
            with trace.open() as lines:
                stack = next(record for record in map(json.loads, lines) if record.get("op") == "stack")

            quiet = ["trace_file=/dev/null", "trace_buffer_kb=256"]
            extra = [
                float(self.simulated([*quiet, f"trace_stacks={mode}"], *job))
                - float(self.simulated(quiet, *job))
                for _ in range(ROUNDS)
            ]
            frames = [str(len(stack.get(kind, []))) for kind in ("native", "python")]
            rows.append([mode, *frames, f"{statistics.median(extra):.2f}"])
        print_table("What a stack adds to an allocation", ["native frames", "Python frames", "us"], rows)

    def group(self) -> None:
        """A busy host only ever adds time, so the best run of each counts. They run in turn."""
        rows = []
        for name, kind in {"cudaMalloc": "plain", "cudaMallocAsync": "async"}.items():
            job: list[str | Path] = [self.build / "tools/bench/pairs", kind, str(4 << 20), "20000", "1"]
            best = [math.inf, math.inf]
            for _ in range(ROUNDS):
                for index, limit in enumerate(["0", "50%"]):
                    settings = ["serve_stream_ordered=1", f"job_limit_mb={limit}"]
                    best[index] = min(best[index], float(self.simulated(settings, *job)))
            rows.append([name, *(f"{us:.3f}" for us in best)])
        print_table("us a pair, served from what the pool holds", ["alone", "in a group"], rows)

    def churned(self, events: int, live: int) -> Path:
        trace = self.scratch / "churn.jsonl"
        trace.unlink(missing_ok=True)
        settings = [f"trace_file={trace}", "trace_buffer_kb=256", "trace_stacks=native"]
        (self.baseline or self).simulated(settings, self.build / "tools/bench/churn", str(events), str(live))
        return trace

    def scale(self) -> None:
        page = self.scratch / "page.html"
        verbs: dict[str, list[str | Path]] = {
            "check": [],
            "replay": [],
            "explain": [],
            "report": ["--html", page],
            "merge": ["-o", os.devnull],
            "export": ["-o", os.devnull],
            "tune": [],
        }
        traces = {
            "1 million events": (10**6, 10_000),
            "10 million": (10**7, 10_000),
            "1 million, 200,000 live": (10**6, 200_000),
        }
        rows = {name: [name] for name in [*verbs, "the page"]}
        for events, live in traces.values():
            trace = self.churned(events, live)
            for verb, options in verbs.items():
                compared = self.baseline if verb in ("check", "report", "tune") else None
                before = compared.measured(verb, *options, trace)[0] if compared else 0
                seconds, mib = self.measured(verb, *options, trace)
                gain = f", {before / seconds:.1f} x" if compared else ""
                rows[verb].append(f"{seconds:.1f} s, {mib:.0f} MiB{gain}")
            rows["the page"].append(f"{page.stat().st_size / 1e6:.1f} MB")
        print_table("Reading a trace", list(traces), list(rows.values()))

    def tune(self) -> None:
        traces = sorted((ROOT / "tests/data/traces").glob("*.gz"))
        rows = [[trace.name, f"{self.measured('tune', trace)[0]:.2f}"] for trace in traces]
        print_table("tune", ["seconds"], rows)


def main() -> None:
    parts = ["stacks", "group", "scale", "tune"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    arguments = parser.parse_args()
    if set(arguments.parts) - set(parts):
        parser.error(f"the parts are {', '.join(parts)}")
    with tempfile.TemporaryDirectory() as scratch:
        baseline = arguments.baseline and Host(arguments.baseline.resolve(), Path(scratch))
        host = Host(arguments.build.resolve(), Path(scratch), baseline)
        for part in arguments.parts or parts:
            getattr(host, part)()


if __name__ == "__main__":
    main()
