"""Times an allocation and its free, by pairs.c, under growpool and under its peers."""

import importlib.util
import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import COMPACT, DEFAULT, HERE, OWN_TENSORS, TRACED, UNUSED_SPILL, Bench, Mode, print_table

SIZE = str(4 << 20)
IN_GROUP = ("--job-limit", "50%")

Allocator = tuple[Mode, str | Path]  # and the first argument of pairs.c


def package_folder(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def build_peer(bench: Bench, source: str, package: str, includes: list[Path], libraries: list[Path]) -> Path:
    toolkit = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parent.parent
    peer = bench.scratch / f"{package}.so"
    options = ["-std=c++20", "-O2", "-shared", "-fPIC", f"-DRESOURCE={package}", "-o", str(peer)]
    options += [f"-I{folder}" for folder in [*includes, toolkit / "include"]]
    options += [f"-Wl,--disable-new-dtags,-rpath,{library.parent}" for library in libraries]
    bench.run(DEFAULT, "c++", HERE / "peers" / source, *options, *libraries)
    return peer


def peers(bench: Bench) -> dict[str, Path]:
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
        built = workers.map(lambda recipe: build_peer(bench, *recipe), recipes.values())
        return dict(zip(recipes, built, strict=True))


def best_pairs(bench: Bench, allocators: dict[str, Allocator], threads: int, runs: int) -> dict[str, float]:
    """A busy host only ever adds time, so each allocator's best run counts. They run in turn."""
    best = dict.fromkeys(allocators, math.inf)
    for _ in range(runs):
        for name, (mode, kind) in allocators.items():
            pairs = 500 if (mode, kind) == (DEFAULT, "plain") else 32000 // threads
            us = bench.run(mode, bench.build / "tools/bench/pairs", kind, SIZE, str(pairs), str(threads))
            best[name] = min(best[name], float(us))
            for trace in bench.scratch.glob("trace.*"):
                trace.unlink()
    return best


def calls(bench: Bench) -> None:
    modes = {
        "driver": DEFAULT,
        "growpool": Mode(()),
        "in a group": Mode(IN_GROUP),
        "--compact": COMPACT,
        "--spill, never used": UNUSED_SPILL,
        "free_mode=ordered": Mode(("--set", "free_mode=ordered")),
        "traced, buffered": Mode(("--trace", "trace.jsonl", "--set", "trace_buffer_kb=256")),
        "traced": TRACED,
    }
    times = best_pairs(bench, {name: (mode, "plain") for name, mode in modes.items()}, 1, bench.rounds)
    rows = [[name, f"{us:.2f}", f"{times['driver'] / us:.0f}"] for name, us in times.items()]
    print_table("cudaMalloc + cudaFree, 4 MiB", ["us", "times the driver's speed"], rows)

    allocators: dict[str, Allocator] = {
        "growpool": (OWN_TENSORS, "async"),
        "growpool, under a limit": (Mode(("--own-tensors", "--limit", "50%")), "async"),
        "growpool, in a group": (Mode(("--own-tensors", *IN_GROUP)), "async"),
        "driver": (DEFAULT, "async"),
        **{name: (DEFAULT, peer) for name, peer in peers(bench).items()},
    }
    columns = [best_pairs(bench, allocators, *plan) for plan in [(1, bench.rounds), (4, 1), (16, 1)]]
    rows = [[name, *(f"{column[name]:.2f}" for column in columns)] for name in allocators]
    print_table("us a stream-ordered pair, all threads together", ["1 thread", "4", "16"], rows)
