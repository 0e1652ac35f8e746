"""Measures the step time and the memory of the jobs of tests/gpu/jobs.py."""

import json
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import repeat
from statistics import geometric_mean

from bench import COMPACT, DEFAULT, OWN_TENSORS, ROOT, TRACED, UNUSED_SPILL, Bench, Mode, print_table
from turns import Pass, Plan, Runner, race

JOBS = [sys.executable, str(ROOT / "tests/gpu/jobs.py")]
# The GiB to allow for each copy of a job, and for a process that runs none.
ONE_STREAM = {
    "gpt2_train": 9,
    "llama_lora_varlen": 12,
    "llama_generate": 9,
    "resnet_varsize": 9,
    "moe_train": 23,
}
IDLE_GIB = 1
ALL_JOBS = [*ONE_STREAM, "two_streams"]
CAPS = [1.02, 1.05, 1.10, 1.20]

BASELINE = "PyTorch default"
EXPANDABLE = Mode(env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})
DRIVER_POOL = Mode(env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})
NO_CACHE = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
PADDLES_RULES = ("--set", "allocator_strategy=auto_growth")
RIVALS = {"--compact": COMPACT, "--own-tensors": OWN_TENSORS, "expandable": EXPANDABLE}

Results = dict[str, Pass]  # by job, or by mode


def card_gib() -> int:
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query)) >> 10


def print_step_times(title: str, races: dict[str, Results]) -> None:
    columns = list(races.values())
    baseline, *others = columns[0]
    rows = [[f"{baseline}, ms", *(f"{results[baseline]['step_ms']:.1f}" for results in columns), ""]]
    for name in others:
        ratios = [results[name]["ratio"] for results in columns]
        rows.append([name, *(f"{ratio:.3f}" for ratio in [*ratios, geometric_mean(ratios)])])
    print_table(title, [*races, "geometric mean"], rows)


def print_memory(races: dict[str, Results]) -> None:
    """A run is compared with its own live bytes, if it reports them: with two streams they vary."""

    def held_over_live(results: Results, name: str) -> str:
        held = results[name]["held_mib"] or results[name]["reserved_mib"]
        live = results[name]["requested_mib"] or results[BASELINE]["requested_mib"]
        return f"{held / live:.3f} ({held:.0f})"

    columns = list(races.values())
    rows = [["live MiB", *(f"{results[BASELINE]['requested_mib']:.0f}" for results in columns)]]
    rows += [[name, *(held_over_live(results, name) for results in columns)] for name in columns[0]]
    print_table("peak held / peak live (MiB held)", list(races), rows)


class JobBench:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.plan = Plan(bench.rounds)
        self.runners: dict[str, tuple[Mode, Runner]] = {}

    def use(self, modes: dict[str, Mode]) -> None:
        """Has a runner for each of these and no other. The first is the baseline."""
        kept = {name: pair for name, pair in self.runners.items() if pair[0] == modes.get(name)}
        for name in self.runners.keys() - kept.keys():
            self.runners[name][1].stop()
        self.runners = {name: kept.get(name) or (mode, self.start(mode)) for name, mode in modes.items()}

    def start(self, mode: Mode) -> Runner:
        command = [*self.bench.launcher(mode), *JOBS, "--turns", *mode.words]
        return Runner(command, os.environ | mode.env, self.bench.scratch)

    def race(self, names: list[str], job: str, plan: Plan) -> Results:
        results = dict(zip(names, race([self.runners[name][1] for name in names], job, plan), strict=True))
        print(job, {name: round(each["ratio"], 3) for name, each in results.items()}, file=sys.stderr)
        return results

    def race_all(self, plan: Plan) -> dict[str, Results]:
        """As many at a time as fit the card, each time beside a new copy of the baseline's job, since the
        work may change as a model learns."""
        baseline, *others = self.runners
        room = card_gib() - IDLE_GIB * len(self.runners)
        races: dict[str, Results] = {job: {} for job in ONE_STREAM}
        for job, gib in ONE_STREAM.items():
            size = max(room // gib - 1, 1)
            for first in range(0, len(others), size):
                races[job] |= self.race([baseline, *others[first : first + size]], job, plan)
        return races

    def run_singly(self, job: str) -> Results:
        return {name: self.race([name], job, Plan(rounds=1))[name] for name in self.runners}

    def steps(self) -> None:
        others = {
            "a second copy": DEFAULT,
            "expandable": EXPANDABLE,
            "preloaded, tracing": TRACED,
            "cache off, ordered": Mode(("--set", "free_mode=ordered", *PADDLES_RULES), NO_CACHE),
        }
        self.use({BASELINE: DEFAULT} | others)
        print_step_times("step time", self.race_all(self.plan))

    def uncached(self) -> None:
        modes = {
            "bare driver": Mode(env=NO_CACHE),
            "default strategy": Mode((), NO_CACHE),
            "Paddle's rules": Mode(PADDLES_RULES, NO_CACHE),
        }
        self.use({BASELINE: DEFAULT} | modes)
        print_step_times("with PyTorch's cache off", self.race_all(Plan(rounds=2, steps=4)))  # they are slow

    def tensors(self) -> None:
        for name, baseline in {BASELINE: DEFAULT, "expandable": EXPANDABLE}.items():
            modes = {
                "no flag": Mode((), baseline.env),
                "--tensors": Mode(("--tensors",), baseline.env),
                "PyTorch's history, Python stacks": Mode(None, baseline.env, ("--history",)),
            }
            self.use({name: baseline} | modes)
            print_step_times("seeing tensors", self.race_all(self.plan))

    def compact(self) -> None:
        allocators = {BASELINE: DEFAULT} | RIVALS | {"cudaMallocAsync": DRIVER_POOL}
        self.use(allocators | {"--spill, never used": UNUSED_SPILL})
        races = self.race_all(self.plan)
        print_step_times("step time", races)
        self.use(allocators)
        overlap = self.race(list(self.runners), "overlapped_copies", self.plan)
        print_step_times("with copies that overlap compute", {"overlapped_copies": overlap})
        races = {job: {name: results[name] for name in self.runners} for job, results in races.items()}
        races |= {job: self.run_singly(job) for job in ("two_streams", "growing")}
        print_memory(races)
        self.live_mib = {job: races[job][BASELINE]["requested_mib"] for job in ALL_JOBS}

    def fresh(self) -> None:
        self.use({BASELINE: DEFAULT} | RIVALS)
        print_step_times(
            "with shapes that never repeat", self.race_all(Plan(self.plan.rounds, fresh_shapes=True))
        )

    def run(self, mode: Mode, *words: str, may_fail: bool = False) -> Results:
        results = [json.loads(line) for line in self.bench.run(mode, *JOBS, *words).splitlines()]
        for result in results:
            if "error" in result and not (may_fail and "memory" in result["error"].lower()):
                sys.exit(f"{mode}: {result}")
        return {result["job"]: result for result in results}

    @cached_property
    def live_mib(self) -> dict[str, float]:
        return {job: result["requested_mib"] for job, result in self.run(DEFAULT).items()}

    def spill(self) -> None:
        limits = {job: str(int(0.9 * mib)) for job, mib in self.live_mib.items()}
        modes = {
            job: Mode(("--limit", mib, "--spill", "8GB", "--dump", f"{job}.json"))
            for job, mib in limits.items()
        }
        self.use({BASELINE: DEFAULT} | modes)
        ratios = {job: self.race([BASELINE, job], job, self.plan)[job]["ratio"] for job in limits}
        self.use({BASELINE: DEFAULT})  # the others end, and write their dumps

        rows = []
        for job, ratio in ratios.items():
            (device,) = json.loads((self.bench.scratch / f"{job}.json").read_text())["devices"]
            rows.append([job, limits[job], str(device["spill"]["peak"] >> 20), f"{ratio:.3f}"])
        rows.append(["geometric mean", "", "", f"{geometric_mean(ratios.values()):.3f}"])
        print_table("under 90% of the live bytes", ["limit, MiB", "peak spilled, MiB", "step time"], rows)

    def libraries_mib(self, job: str) -> int:
        """What cuBLAS and its kin take by cudaMalloc: our limit counts it, and PyTorch's cap does not."""
        trace = self.bench.scratch / f"libraries.{job}.jsonl"
        self.run(Mode(("--own-tensors", "--trace", str(trace))), "--steps", "1", job)
        held = peak = 0
        plain_pools = set()
        for event in map(json.loads, trace.read_text().splitlines()[1:]):
            if event["op"] == "pool_open" and not event.get("stream_ordered"):
                plain_pools.add(event["pool"])
            elif event["op"] in ("chunk_alloc", "chunk_free") and event["pool"] in plain_pools:
                held += event["size"] if event["op"] == "chunk_alloc" else -event["size"]
                peak = max(peak, held)
        return math.ceil(peak / (1 << 20))

    def smallest_cap(self, mode: Mode, job: str, libraries_mib: int) -> str:
        for cap in CAPS:
            mib = math.ceil(cap * self.live_mib[job])
            if mode.options is None:
                results = self.run(mode, "--cap-mib", str(mib), job, may_fail=True)
            else:
                results = self.run(
                    Mode((*mode.options, "--limit", str(mib + libraries_mib))), job, may_fail=True
                )
            if "error" not in results[job]:
                return f"{cap:.2f}"
        return f"above {CAPS[-1]:.2f}"

    def caps(self) -> None:
        """Not with two streams, whose live bytes differ between runs."""
        self.use({})
        jobs = [job for job in self.live_mib if job in ONE_STREAM]
        with ThreadPoolExecutor(len(jobs)) as workers:  # nothing is timed, and one of each job fits
            libraries = list(workers.map(self.libraries_mib, jobs))
            rows = [["libraries, MiB", *map(str, libraries)]]
            for name, mode in (RIVALS | {BASELINE: DEFAULT}).items():
                rows.append([name, *workers.map(self.smallest_cap, repeat(mode), jobs, libraries)])
                print(*rows[-1], file=sys.stderr)
        print_table("smallest cap that finishes / peak live", jobs, rows)
