"""Who allocated: native and Python stacks, from the shim to their names."""

import shutil
import subprocess
import sys

import pytest
from pythons import VERSIONS, find_python
from support import MIB, PROGRAMS, ROOT, SANITIZER, SIMGPU, TESTS, python, records

SOURCES = TESTS / "programs/owners"
TOOLKIT = (
    (ROOT / ".deps/toolkit").read_text().strip() if (ROOT / ".deps/toolkit").exists() else "/usr/local/cuda"
)
NATIVE = {"trace_stacks": "native", "trace_file": "t.jsonl"}
PYTHON = NATIVE | {"trace_stacks": "python"}


def line_of(name, comment):
    lines = (SOURCES / name).read_text().splitlines()
    return f"{name}:{next(n for n, line in enumerate(lines, 1) if comment in line)}"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("owners")
    common = ["c++", "-g", "-O2", "-Wl,--build-id", f"-I{TOOLKIT}/include", f"-L{SIMGPU}", "-o"]
    subprocess.run([*common, folder / "app", SOURCES / "main.cc", "-l:libcudart.so.12", "-ldl"], check=True)
    plugin = [SOURCES / "plugin.cc", "-shared", "-fPIC", "-l:libcuda.so.1"]
    subprocess.run([*common, folder / "libnet.so.2", *plugin], check=True)
    return folder


@pytest.fixture
def recorded(sim, built):
    """The plugin throws and catches, or the job fails."""
    shutil.copytree(built, sim.folder, dirs_exist_ok=True)
    shutil.copy(built / "libnet.so.2", sim.folder / "libother.so")
    sim.run(["./app", "./libnet.so.2", "./libother.so"], NATIVE)
    sim.cli("check", "t.jsonl")


def holders(sim, grouping):
    (device,) = sim.cli_json("report", "t.jsonl")["devices"]
    return {each["name"]: each["bytes"] // MIB for each in device["at_peak"][grouping]}


def test_owners_are_named_with_no_frame_of_the_shim_or_the_runtime(sim, recorded):
    assert holders(sim, "by_library") == {"app": 1, "libnet": 4, "libother": 8}
    assert holders(sim, "by_site") == {
        f"{line_of('plugin.cc', 'the plugin')} (net::Layer::weights)": 12,
        f"{line_of('main.cc', 'the inlined call')} (make_buffer)": 1,
    }
    folded = sim.cli("export", "--format", "folded", "t.jsonl").stdout
    assert f"{line_of('main.cc', 'the outer call')} (main);{line_of('main.cc', 'the inlined call')}" in folded
    assert "cuda" not in folded and "growpool" not in folded


def test_a_module_and_a_stack_are_written_once(sim):
    sim.run(python("start(); [alloc(1) for _ in range(50)]"), NATIVE)
    trace = records(sim.folder / "t.jsonl")
    paths = [record["path"] for record in trace if record.get("op") == "module"]
    assert len(paths) == len(set(paths)) > 1
    assert sum(record.get("op") == "stack" for record in trace) < 4
    assert all(record["stack"] for record in trace if record.get("op") == "alloc")


@pytest.mark.parametrize("fate", ["deleted", "rebuilt", "stripped"])
def test_without_the_jobs_files_a_library_and_a_function_remain(sim, recorded, fate):
    plugin = sim.folder / "libnet.so.2"
    if fate == "stripped":
        subprocess.run(["strip", plugin], check=True)
    else:
        plugin.unlink()
    if fate == "rebuilt":
        shutil.copy(sim.folder / "app", plugin)
    assert holders(sim, "by_library")["libnet"] == 4
    (site,) = [name for name, mib in holders(sim, "by_site").items() if mib == 4]
    assert site == "net::Layer::weights (libnet)"
    assert ("are not here" in sim.cli("report", "t.jsonl").stderr) == (fate != "stripped")


# libunwind takes a lock as a thread ends, after TSan has let go of the thread, and that crashes TSan.
@pytest.mark.parametrize("unwinder", ["libunwind", pytest.param("glibc", marks=pytest.mark.threaded)])
def test_threads_share_their_stacks(sim, unwinder):
    if unwinder == "glibc":
        (sim.folder / "libunwind.so.8").touch()
    job = python("""
        import threading
        together = threading.Barrier(8)
        def work():
            start(), together.wait()
            for _ in range(200):
                free(alloc(512))
        threads = [threading.Thread(target=work) for _ in range(8)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """)
    done = sim.run_checked(job, {"trace_stacks": "python"}, {"LD_LIBRARY_PATH": f"{SIMGPU}:{sim.folder}"})
    assert done.stderr.count("slower unwinder") == (unwinder == "glibc")
    assert len(sim.events("alloc")) == 1600 and len(sim.events("stack")) < 20


@pytest.mark.parametrize("hazard", ["reload", "constructor", "small_stack", "fork"])
def test_taking_a_stack_neither_crashes_nor_hangs(sim, hazard):
    if SANITIZER and hazard in ("small_stack", "fork"):
        pytest.skip("the sanitizer itself needs a larger stack, and its locks do not survive a fork")
    for plugin in ("liblarge.so", "libsmall.so"):
        shutil.copy(PROGRAMS / plugin, sim.folder)
    sim.run([PROGRAMS / "hazards", hazard], PYTHON | {"trace_max_mb": 1})
    if hazard == "reload":
        folded = [record for record in records(sim.folder / "t.jsonl") if record.get("op") == "stack"]
        assert all(len(stack["native"]) >= 3 for stack in folded)


def test_a_thread_with_the_gil_does_not_wait_for_one_that_is_listing_libraries(sim):
    job = python("""
        import threading, time
        with_gil, block = ctypes.PyDLL("libcuda.so.1"), c_uint64()
        listing, done = threading.Event(), threading.Event()
        visit = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: listing.set() or done.wait())
        thread = threading.Thread(target=api.dl_iterate_phdr, args=(visit, None))
        start(), alloc(512), api.alarm(60)
        for step in range(200):
            if step == 100:
                thread.start(), listing.wait()
            assert with_gil.cuMemAlloc_v2(byref(block), c_size_t(512)) == with_gil.cuMemFree_v2(block) == 0
        done.set()
    """)
    sim.run(job, NATIVE)


JOB = """\
import sys, threading
from cuda_calls import *
def l\u00e4yer():
    yield alloc(MIB)
def \u5c42(depth):
    return \u5c42(depth - 1) if depth else next(l\u00e4yer())
start()
\u5c42(1)
for _ in range(300):
    exec(compile("\\n" * _ + "free(alloc(512))", f"made{_}.py", "exec"))
\u5c42(500)
def until_the_end():
    start()
    while True:
        free(alloc(512))
threading.Thread(target=until_the_end, daemon=True).start()
"""


def run_python(sim, version, job=JOB):
    interpreter = find_python(version)
    (sim.folder / "train.py").write_text(job)
    done = sim.run([interpreter, "train.py"], PYTHON, {"ASAN_OPTIONS": "detect_leaks=0"})
    trace = records(sim.folder / "t.jsonl")
    stacks = {record["id"]: record for record in trace if record.get("op") == "stack"}
    return done, [stacks[record["stack"]] for record in trace if record.get("op") == "alloc"]


@pytest.mark.parametrize("version", VERSIONS)
def test_python_frames(sim, version):
    done, stacks = run_python(sim, version)
    frames = [
        [(file.split("/")[-1], line, name) for file, line, name in each["python"]] for each in stacks[:302]
    ]

    assert done.stderr == "" and all(each["native"] for each in stacks)
    assert frames[0][2:] == [
        ("train.py", 4, "l\u00e4yer"),
        *[("train.py", 6, "\u5c42")] * 2,
        ("train.py", 8, "<module>"),
    ]
    assert [each[2][:2] for each in frames[1:301]] == [(f"made{n}.py", n + 1) for n in range(300)]
    assert len(frames[301]) == 128
    assert (
        "train.py:4 (l\u00e4yer);cuda_calls.py:" in sim.cli("export", "--format", "folded", "t.jsonl").stdout
    )


WARM_JOB = """\
from cuda_calls import *
class Layer:
    def __init__(self):
        free(alloc(512))
def build(_):
    Layer()
start()
list(map(build, range(200)))
"""


SUBINTERPRETERS = """
from concurrent import interpreters
from cuda_calls import *
start()
for number in range(6):
    interpreter = interpreters.create()
    interpreter.exec(f'''
import ctypes
driver, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
exec(compile("driver.cuMemAlloc_v2(ctypes.byref(block), 512)", "file{number}.py", "exec"))
''')
    interpreter.close()
"""


@pytest.mark.extra
def test_code_of_successive_subinterpreters_is_told_apart(sim):
    _, stacks = run_python(sim, "3.14", SUBINTERPRETERS)
    assert [stack["python"][0][0] for stack in stacks] == [f"file{number}.py" for number in range(6)]


@pytest.mark.parametrize("version", VERSIONS)
def test_the_interpreters_own_frames_are_left_out(sim, version):
    """It pushes one where C calls Python, and one under a constructor that has run often."""
    _, stacks = run_python(sim, version, WARM_JOB)
    frames = [[tuple(frame[1:]) for frame in each["python"][2:]] for each in stacks]
    assert frames == [[(4, "__init__"), (6, "build"), (8, "<module>")]] * 200


@pytest.mark.extra
@pytest.mark.parametrize("version", ["3.13t", "3.14t"])
def test_an_unknown_python_gets_native_frames(sim, version):
    done, stacks = run_python(sim, version)
    assert done.stderr.count("native ones") == 1
    assert all(each["native"] and "python" not in each for each in stacks)


def test_a_call_site_is_in_the_users_own_code(sim):
    package = sim.folder / "site-packages"
    package.mkdir()
    (package / "layers.py").write_text(
        "from cuda_calls import *\ndef linear(): driver.cuMemAlloc_v2(byref(c_uint64()), MIB)"
    )
    (sim.folder / "train.py").write_text("import layers\nlayers.start()\nlayers.linear()")
    sim.run([sys.executable, "train.py"], PYTHON, {"PYTHONPATH": f"{TESTS}:{package}"})
    assert holders(sim, "by_site") == {"train.py:3 (<module>)": 1}
