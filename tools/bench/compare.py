#!/usr/bin/env python3
"""Measures growpool beside its peers on this machine's GPU, and prints the tables as Markdown.

It needs PyTorch with transformers, peft and torchvision, and a C++ compiler. RMM is included if
NVIDIA's librmm is installed (pip install librmm-cu13). Timed runs have the GPU to themselves.
"""

import argparse
import importlib.util
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean

from turns import Pass, Runner, race

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
JOBS = [sys.executable, str(ROOT / "tests/gpu/jobs.py")]
ONE_STREAM = ["gpt2_train", "llama_lora_varlen", "llama_generate", "resnet_varsize", "moe_train"]
ALL_JOBS = [*ONE_STREAM, "two_streams"]
CAPS = [1.02, 1.05, 1.10, 1.20]
SIZE = str(4 << 20)

Results = dict[str, Pass]  # by job


@dataclass(frozen=True)
class Mode:
    options: tuple[str, ...] | None = None  # for `growpool run`; None runs without the shim
    env: dict[str, str] = field(default_factory=dict)
    words: tuple[str, ...] = ()  # for jobs.py


Allocator = tuple[Mode, str | Path]  # and the first argument of pairs.c

DEFAULT = Mode()
EXPANDABLE = Mode(env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})
DRIVER_POOL = Mode(env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})
COMPACT = Mode(("--compact",))
OWN_TENSORS = Mode(("--own-tensors",))
NO_CACHE = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
PADDLES_RULES = ("--set", "allocator_strategy=auto_growth")
ORDERED = Mode(("--set", "free_mode=ordered", *PADDLES_RULES), NO_CACHE)
IN_GROUP = ("--job-limit", "50%")
TRACED = Mode(("--trace", "trace.%p.jsonl"))

# Only two other allocators at a time fit in 80 GB beside PyTorch's default allocator.
GROUPS = [
    {"--own-tensors": OWN_TENSORS, "cache off, ordered": ORDERED},
    {"preloaded, tracing": TRACED, "PyTorch default again": DEFAULT},
    {"expandable": EXPANDABLE, "cudaMallocAsync": DRIVER_POOL},
]
BASELINE = "PyTorch default"
HOLDERS = {"--own-tensors": OWN_TENSORS, "expandable": EXPANDABLE, "cudaMallocAsync": DRIVER_POOL}


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print()
    for row in [[title, *columns], ["---"] * (len(columns) + 1), *rows]:
        print("|", " | ".join(row), "|", flush=True)


def held_over_live(result: Pass) -> float:
    return (result["held_mib"] or result["reserved_mib"]) / result["requested_mib"]


def print_memory(races: dict[str, dict[str, Pass]]) -> None:
    live = {job: results[BASELINE]["requested_mib"] for job, results in races.items()}
    rows = [["live MiB", *(f"{mib:.0f}" for mib in live.values())]]
    for name in (BASELINE, *HOLDERS):
        rows.append([name, *(f"{races[job][name]['reserved_mib'] / live[job]:.3f}" for job in live)])
    print_table("peak reserved / peak live", list(live), rows)


def print_step_times(title: str, races: dict[str, dict[str, Pass]]) -> None:
    columns = [races[job] for job in ONE_STREAM]
    rows = [[f"{BASELINE}, ms", *(f"{results[BASELINE]['step_ms']:.1f}" for results in columns), ""]]
    for name in list(columns[0])[1:]:
        ratios = [results[name]["ratio"] for results in columns]
        rows.append([name, *(f"{ratio:.3f}" for ratio in [*ratios, geometric_mean(ratios)])])
    print_table(title, [*ONE_STREAM, "geometric mean"], rows)


def package_folder(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


class Bench:
    def __init__(self, build: Path, scratch: Path, rounds: int) -> None:
        self.build = build
        self.scratch = scratch
        self.rounds = rounds
        self.baseline: Results = {}

    def launcher(self, mode: Mode) -> list[str]:
        cli = str(self.build / "tools/growpool/growpool")
        return [] if mode.options is None else [cli, "run", *mode.options]

    def run(self, mode: Mode, *command: str | Path) -> str:
        done = subprocess.run(
            [*self.launcher(mode), *command],
            cwd=self.scratch,
            env=os.environ | mode.env,
            capture_output=True,
            text=True,
        )
        if done.returncode != 0:
            sys.exit(f"{command} failed:\n{done.stderr}")
        return done.stdout

    def jobs(self, mode: Mode, *words: str, may_fail: bool = False) -> Results:
        lines = self.run(mode, *JOBS, *words).splitlines()
        results = [json.loads(line) for line in lines]
        for result in results:
            if "error" in result and not (may_fail and "memory" in result["error"].lower()):
                sys.exit(f"{mode}: {result}")
        return {result["job"]: result for result in results}

    def default_results(self) -> Results:
        self.baseline = self.baseline or self.jobs(DEFAULT)
        return self.baseline

    def build_peer(self, source: str, package: str, includes: list[Path], libraries: list[Path]) -> Path:
        toolkit = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parent.parent
        peer = self.scratch / f"{package}.so"
        options = ["-std=c++20", "-O2", "-shared", "-fPIC", f"-DRESOURCE={package}", "-o", str(peer)]
        options += [f"-I{folder}" for folder in [*includes, toolkit / "include"]]
        options += [f"-Wl,--disable-new-dtags,-rpath,{library.parent}" for library in libraries]
        self.run(DEFAULT, "c++", HERE / "peers" / source, *options, *libraries)
        return peer

    def peers(self) -> dict[str, Path]:
        recipes = {}
        if torch := package_folder("torch"):
            libraries = [torch / "lib/libc10_cuda.so", torch / "lib/libc10.so"]
            recipes["PyTorch's cache"] = ("pytorch.cpp", "pytorch", [torch / "include"], libraries)
        if (rmm := package_folder("librmm")) and (logger := package_folder("rapids_logger")):
            includes = [rmm / "include/rapids", rmm / "include", logger / "include"]
            libraries = [rmm / "lib64/librmm.so", logger / "lib64/librapids_logger.so"]
            for kind in ("pool", "arena"):
                recipes[f"RMM's {kind}"] = ("rmm.cpp", f"{kind}_memory_resource", includes, libraries)
        with ThreadPoolExecutor() as workers:
            built = workers.map(lambda recipe: self.build_peer(*recipe), recipes.values())
            return dict(zip(recipes, built, strict=True))

    def best_pairs(self, allocators: dict[str, Allocator], threads: int, runs: int) -> dict[str, float]:
        """A busy host only ever adds time, so each allocator's best run counts. They run in turn."""
        best = dict.fromkeys(allocators, math.inf)
        for _ in range(runs):
            for name, (mode, kind) in allocators.items():
                pairs = 500 if (mode, kind) == (DEFAULT, "plain") else 32000 // threads
                us = self.run(mode, self.build / "tools/bench/pairs", kind, SIZE, str(pairs), str(threads))
                best[name] = min(best[name], float(us))
                for trace in self.scratch.glob("trace.*"):
                    trace.unlink()
        return best

    def calls(self) -> None:
        modes = {
            "driver": DEFAULT,
            "growpool": Mode(()),
            "in a group": Mode(IN_GROUP),
            "free_mode=ordered": Mode(("--set", "free_mode=ordered")),
            "traced, buffered": Mode(("--trace", "trace.jsonl", "--set", "trace_buffer_kb=256")),
            "traced": TRACED,
        }
        times = self.best_pairs({name: (mode, "plain") for name, mode in modes.items()}, 1, self.rounds)
        rows = [[name, f"{us:.2f}", f"{times['driver'] / us:.0f}"] for name, us in times.items()]
        print_table("cudaMalloc + cudaFree, 4 MiB", ["us", "times the driver's speed"], rows)

        allocators: dict[str, Allocator] = {
            "growpool": (OWN_TENSORS, "async"),
            "growpool, in a group": (Mode(("--own-tensors", *IN_GROUP)), "async"),
            "driver": (DEFAULT, "async"),
            **{name: (DEFAULT, peer) for name, peer in self.peers().items()},
        }
        columns = [self.best_pairs(allocators, *plan) for plan in [(1, self.rounds), (4, 1), (16, 1)]]
        rows = [[name, *(f"{column[name]:.2f}" for column in columns)] for name in allocators]
        print_table("us a stream-ordered pair, all threads together", ["1 thread", "4", "16"], rows)

    def runners(self, modes: dict[str, Mode], *words: str) -> dict[str, Runner]:
        return {
            name: Runner(
                [*self.launcher(mode), *JOBS, "--turns", *mode.words, *words],
                os.environ | mode.env,
                self.scratch,
            )
            for name, mode in ({BASELINE: DEFAULT} | modes).items()
        }

    def race_job(self, groups: list[dict[str, Mode]], *words: str) -> dict[str, Pass]:
        """Each group has a baseline of its own, since the work may change as a model learns."""
        results: dict[str, Pass] = {}
        for runners in [self.runners(group, *words) for group in groups]:
            results |= zip(runners, race(list(runners.values()), self.rounds), strict=True)
        print(*words, {name: each["ratio"] for name, each in results.items()}, file=sys.stderr)
        return results

    def uncached(self) -> None:
        modes = {
            "bare driver": Mode(env=NO_CACHE),
            "default strategy": Mode((), NO_CACHE),
            "Paddle's rules": Mode(PADDLES_RULES, NO_CACHE),
        }
        races = {job: self.race_job([modes], job) for job in ONE_STREAM}
        print_step_times("with PyTorch's cache off", races)

    def tensors(self) -> None:
        for title, baseline in {"PyTorch's default": DEFAULT, "expandable segments": EXPANDABLE}.items():
            tracked = {"no flag": Mode((), baseline.env), "--tensors": Mode(("--tensors",), baseline.env)}
            history = {"PyTorch's history, Python stacks": Mode(None, baseline.env, ("--history",))}
            groups = [{BASELINE: baseline} | group for group in (tracked, history)]
            races = {job: self.race_job(groups, job) for job in ONE_STREAM}
            print_step_times(f"seeing tensors, with {title}", races)

    def compact(self) -> None:
        group = {"--compact": COMPACT, "expandable": EXPANDABLE}
        races = {job: self.race_job([group], job) for job in ONE_STREAM}
        print_step_times("step time / PyTorch default", races)
        races = {job: self.race_job([group], "--fresh-shapes", job) for job in ONE_STREAM}
        print_step_times("with shapes that never repeat", races)
        overlap = self.race_job([group], "overlapped_copies")
        rows = [[name, f"{each['ratio']:.3f}"] for name, each in overlap.items()]
        print_table("with copies that overlap compute", ["step time / PyTorch default"], rows)

        jobs = [*ALL_JOBS, "growing"]
        results = {name: self.jobs(mode, *jobs) for name, mode in ({BASELINE: DEFAULT} | group).items()}
        rows = [
            [name, *(f"{held_over_live(each[job]):.3f}" for job in jobs)] for name, each in results.items()
        ]
        print_table("peak held / peak live, one job after another in a process", jobs, rows)

    def spill(self) -> None:
        unused = {"--compact": COMPACT, "--spill, never used": Mode(("--spill", "8GB"))}
        print_step_times("with room to spare", {job: self.race_job([unused], job) for job in ONE_STREAM})
        pairs = self.best_pairs({name: (mode, "plain") for name, mode in unused.items()}, 1, self.rounds)
        print_table(
            "cudaMalloc + cudaFree, 4 MiB", ["us"], [[name, f"{us:.2f}"] for name, us in pairs.items()]
        )

        ratios, rows = [], []
        for job, default in self.default_results().items():
            limit, dump = int(0.9 * default["requested_mib"]), self.scratch / f"spill.{job}.json"
            mode = Mode(("--limit", str(limit), "--spill", "8GB", "--dump", str(dump)))
            ratios.append(self.race_job([{"--spill": mode}], job)["--spill"]["ratio"])
            spilled = json.loads(dump.read_text())["devices"][0]["spill"]["peak"] >> 20
            rows.append([job, str(limit), str(spilled), f"{ratios[-1]:.3f}"])
        rows.append(["geometric mean", "", "", f"{geometric_mean(ratios):.3f}"])
        columns = ["limit, MiB", "peak spilled, MiB", "step time / PyTorch default"]
        print_table("under 90% of the live bytes", columns, rows)

    def steps(self) -> None:
        races = {job: self.race_job(GROUPS, job) for job in ONE_STREAM}
        self.baseline = {job: results[BASELINE] for job, results in races.items()}
        print_step_times("step time / PyTorch default", races)

        # With two streams the peaks depend on timing, so not even the warm-ups may overlap.
        runners = self.runners(HOLDERS, "two_streams")
        print_memory(races | {"two_streams": {name: race([each], 1)[0] for name, each in runners.items()}})

    def fresh(self) -> None:
        groups = [{"--own-tensors": OWN_TENSORS}]
        races = {job: self.race_job(groups, "--fresh-shapes", job) for job in ONE_STREAM}
        print_step_times("with shapes that never repeat", races)

    def libraries_mib(self, job: str) -> int:
        """What cuBLAS and its kin take by cudaMalloc: our limit counts it, and PyTorch's cap does not."""
        trace = self.scratch / f"libraries.{job}.jsonl"
        self.jobs(Mode(("--own-tensors", "--trace", str(trace))), "--steps", "1", job)
        held = peak = 0
        plain_pools = set()
        for event in map(json.loads, trace.read_text().splitlines()[1:]):
            if event["op"] == "pool_open" and not event.get("stream_ordered"):
                plain_pools.add(event["pool"])
            elif event["op"] in ("chunk_alloc", "chunk_free") and event["pool"] in plain_pools:
                held += event["size"] if event["op"] == "chunk_alloc" else -event["size"]
                peak = max(peak, held)
        return math.ceil(peak / (1 << 20))

    def smallest_cap(self, mode: Mode, job: str) -> str:
        beside = 0 if mode.options is None else self.libraries_mib(job)
        for cap in CAPS:
            mib = str(beside + math.ceil(cap * self.default_results()[job]["requested_mib"]))
            if mode.options is None:
                results = self.jobs(mode, "--cap-mib", mib, job, may_fail=True)
            else:
                results = self.jobs(Mode((*mode.options, "--limit", mib)), job, may_fail=True)
            if "error" not in results[job]:
                return f"{cap:.2f}" + (f" (+{beside} MiB)" if beside else "")
        return f"above {CAPS[-1]:.2f}"

    def caps(self) -> None:
        self.default_results()
        modes = {
            "--compact": COMPACT,
            "--own-tensors": OWN_TENSORS,
            "PyTorch default": DEFAULT,
            "expandable": EXPANDABLE,
        }
        with ThreadPoolExecutor(len(ONE_STREAM)) as workers:  # nothing is timed, and one of each job fits
            columns = list(
                workers.map(lambda job: [self.smallest_cap(mode, job) for mode in modes.values()], ONE_STREAM)
            )
        print_table("smallest cap that finishes / peak live", ONE_STREAM, zip(modes, *columns, strict=True))

    def pool(self) -> None:
        traces = sorted((ROOT / "tests/data/traces").glob("*.csv.gz"))
        print("\n" + self.run(DEFAULT, self.build / "tools/bench/pool_speed", *traces), end="", flush=True)


def main() -> None:
    parts = ["calls", "steps", "uncached", "tensors", "compact", "spill", "fresh", "caps", "pool"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="`pool` needs no GPU")
    parser.add_argument("--rounds", type=int, default=5, help="times that each allocator is measured")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.build.resolve(), Path(scratch), arguments.rounds)
        for part in arguments.only:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
