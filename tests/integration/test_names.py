"""Names of native functions: in the trace, for another machine, and in the shim's own summary."""

import json
import subprocess

import pytest
from support import MIB, SIMGPU, TESTS, python, records

NATIVE = {"trace_stacks": "native", "trace_file": "t.jsonl"}
WEIGHTS = "_ZN3net5LayerIfE7weightsEm"


def build(sim, name, *options, source="plugin.cc"):
    source = TESTS / "programs/owners" / source
    command = ["c++", "-shared", "-fPIC", f"-L{SIMGPU}", source, "-l:libcuda.so.1", *options]
    subprocess.run([*command, "-o", sim.folder / name], check=True)


def job(body="allocate(1 << 20)"):
    return python(f"""
        import os
        plugin = ctypes.CDLL("./libnet.so")
        allocate = plugin.plugin_allocate
        start()
        {body}
    """)


def names_in_plugin(sim):
    """For each stack, the names of its frames in the plugin."""
    trace = records(sim.folder / "t.jsonl")
    ids = [each["id"] for each in trace if each.get("op") == "module" and "libnet" in each["path"]]
    stacks = [each["native"] for each in trace if each.get("op") == "stack"]
    return [[(frame[2:] or [None])[0] for frame in stack if frame[0] in ids] for stack in stacks]


def sites(sim, trace):
    (device,) = sim.cli_json("report", trace)["devices"]
    return {each["name"]: each["bytes"] for each in device["at_peak"]["by_site"]}


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_names_survive_without_the_library(sim, build_id):
    build(sim, "libnet.so", f"-Wl,--build-id={build_id}")
    sim.run(job(), NATIVE)
    (sim.folder / "libnet.so").unlink()
    assert names_in_plugin(sim) == [[WEIGHTS, "plugin_allocate"]]

    sim.cli("merge", "t.jsonl", "--out", "merged.jsonl")
    sim.cli("export", "t.jsonl", "--format", "json", "--out", "array.json")
    for trace in ("t.jsonl", "merged.jsonl", "array.json"):
        assert sites(sim, trace) == {"net::Layer::weights (libnet)": 4 * MIB}


def test_the_traces_name_is_preferred_to_that_of_another_build_with_no_id(sim):
    build(sim, "libnet.so", "-Wl,--build-id=none")
    sim.run(job(), NATIVE)
    build(sim, "libnet.so", "-Wl,--build-id=none", "-Dweights=changed")
    assert sites(sim, "t.jsonl") == {"net::Layer::weights (libnet)": 4 * MIB}


def test_a_trace_with_no_names_shows_offsets(sim):
    build(sim, "libnet.so")
    sim.run(job(), NATIVE)
    (sim.folder / "libnet.so").unlink()
    trace = records(sim.folder / "t.jsonl")
    (stack,) = [each for each in trace if each.get("op") == "stack"]
    (offset,) = [frame[1] for frame in stack["native"] if WEIGHTS in frame]
    stack["native"] = [frame[:2] for frame in stack["native"]]
    assert sites(sim, sim.write_records("old.jsonl", trace)) == {f"libnet+{offset}": 4 * MIB}


def test_a_stripped_library_names_only_what_it_exports(sim):
    build(sim, "libnet.so", "-s", "-fvisibility-inlines-hidden")
    sim.run(job(), NATIVE)
    assert names_in_plugin(sim) == [[None, "plugin_allocate"]]


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_file_that_was_replaced_since_it_was_loaded_is_not_used(sim, build_id):
    build(sim, "libnet.so", f"-Wl,--build-id={build_id}")
    build(sim, "new.so", f"-Wl,--build-id={build_id}", "-Dweights=changed")
    sim.run(job("os.rename('new.so', 'libnet.so'), allocate(1)"), NATIVE)
    assert names_in_plugin(sim) == [[None, None]]


def test_a_file_that_is_replaced_after_its_first_use_gives_no_more_names(sim):
    build(sim, "libnet.so", source="named.cc")
    build(sim, "new.so", "-Dtake=lose", source="named.cc")
    sim.run(job("allocate(0), os.rename('new.so', 'libnet.so'), allocate(1), allocate(0)"), NATIVE)
    first, second = names_in_plugin(sim)
    assert first[0] == second[0] == "_ZL4takem" and None not in first and second[1] is None


def test_frames_that_pythons_stand_for_have_no_names(sim):
    build(sim, "libnet.so")
    sim.run(job(), NATIVE | {"trace_stacks": "python"})
    trace = records(sim.folder / "t.jsonl")
    (interpreter,) = [each["id"] for each in trace if each.get("interpreter")]
    (stack,) = [each["native"] for each in trace if each.get("op") == "stack"]
    outer = stack[[frame[0] for frame in stack].index(interpreter) :]
    assert names_in_plugin(sim) == [[WEIGHTS, "plugin_allocate"]] and {len(frame) for frame in outer} == {2}


def test_the_summary_names_the_functions_of_a_thread_with_no_python(sim):
    build(sim, "libnet.so", source="named.cc")
    sim.run(job("plugin.allocate_on_a_thread()"), {"track_tensors": 1, "dump_file": "dump.json"})
    (device,) = json.loads((sim.folder / "dump.json").read_text())["devices"]
    (site,) = device["sites"]["now"]
    assert site["name"] == "take (libnet)"
    assert site["stack"][-6:] == [
        f"{name} (libnet)"
        for name in (
            "work",
            "net::Model::Model",
            "net::Layer::forward",
            "net::Layer::forward",  # its lambda
            "net::Buffer::operator()",
            "take",
        )
    ]
