"""The layers of docs/architecture.md, held against the symbols of the object files."""

import functools
import graphlib
import json
import re
import subprocess
from pathlib import Path

import pytest
from support import BUILD, ROOT


def under(parent, names):
    return [f"{parent}/{name}" for name in names.split()]


# Each program's folders, from the top down.
CORE = under("src", "pool trace flags base")
PROGRAMS = {
    "shim": under("preload", "api hooks alloc startup. status sync device ipc tracing process driver") + CORE,
    "command": under("tools/growpool", "main.c commands render tuning input launch cli")
    + under("src", "analysis read")
    + CORE,
    "simgpu": under("tools/simgpu", "nvml.c driver"),
    "simgpu's runtime": ["tools/simgpu/runtime"],
}


def depth(layers, file):
    return next((number for number, layer in enumerate(layers) if file.startswith(layer)), None)


@functools.cache
def symbols():
    """For each source file of the product: what its object defines, and what it needs."""
    found = {}
    for step in json.loads((BUILD / "compile_commands.json").read_text()):
        source = (BUILD / step["file"]).resolve()
        if step["output"].startswith("tests/") or source.is_relative_to(BUILD):
            continue
        listing = subprocess.check_output(["gcc-nm", "-gP", BUILD / step["output"]], text=True)
        rows = [line.split()[:2] for line in listing.splitlines()]
        needed = {name for name, kind in rows if kind in "Uw"}
        found[str(source.relative_to(ROOT))] = ({name for name, _ in rows} - needed, needed)
    return found


def calls(layers):
    """For each file of a program: the files that it uses, each with one symbol as evidence."""
    files = {file: rows for file, rows in symbols().items() if depth(layers, file) is not None}
    # A call of dlsym means libc's, though the shim exports one too.
    owner = {name: file for file, (defined, _) in files.items() for name in defined - {"dlsym"}}
    return {
        file: {owner[name]: name for name in needed if name in owner} for file, (_, needed) in files.items()
    }


def test_every_file_is_in_a_layer():
    layers = [layer for each in PROGRAMS.values() for layer in each] + under("tools", "bench demo")
    assert symbols() and [file for file in symbols() if depth(layers, file) is None] == []


@pytest.mark.parametrize("program", PROGRAMS)
def test_no_files_call_each_other_in_a_circle(program):
    graph = calls(PROGRAMS[program])
    assert any(graph.values())
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1]
        steps = zip(circle[1:], circle, strict=False)
        pytest.fail("\n".join(f"{user} uses {graph[user][used]} of {used}" for user, used in steps))


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_folder_calls_only_those_below_it(program):
    layers = PROGRAMS[program]
    upward = [
        f"{user} uses {name} of {used}"
        for user, uses in calls(layers).items()
        for used, name in uses.items()
        if depth(layers, used) < depth(layers, user)
    ]
    assert upward == []


@pytest.mark.parametrize("program", ["shim", "command"])
def test_a_folder_includes_only_those_below_it(program):
    """Inline functions and types leave no symbol."""
    layers = PROGRAMS[program]
    roots = {Path(layer).parent for layer in layers}
    files = [str(path.relative_to(ROOT)) for root in roots for path in (ROOT / root).rglob("*.[ch]")]
    wrong = []
    for file in (file for file in files if depth(layers, file) is not None):
        allowed = layers[depth(layers, file) :]
        for name in re.findall(r'#include "(.+)"', (ROOT / file).read_text()):
            places = [str(root / name) for root in roots if (ROOT / root / name).exists()]
            if all(depth(allowed, place) is None for place in places):
                wrong.append(f"{file} includes {name}")
    assert wrong == []
