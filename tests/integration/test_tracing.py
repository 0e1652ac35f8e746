"""What the shim writes, and how it copes with where it has to write it."""

import json
import resource
import socket
import stat

import pytest
from support import DEMO, EMULATED, MIB, PROGRAMS, ROOT, SANITIZER, SHIM, python, records


def test_the_header_and_events(sim):
    job = python("start(); free(alloc(1000)); print(os.getpid())")
    pid = int(sim.run_checked(job, {"gpu_memory_limit_mb": "1.5GB"}, {"SLURM_PROCID": 3}).stdout)
    header, *events = records(sim.folder / f"trace.{pid}.jsonl")

    assert (header["format"], header["version"]) == ("growpool-trace", 1)
    assert (header["host"], header["pid"], header["rank"]) == (socket.gethostname(), pid, 3)
    command = header["command"][2:] if EMULATED else header["command"]  # after qemu's own words
    assert (command, header["flags"]["gpu_memory_limit_mb"]) == (job, 1536)
    assert [(event["seq"], event["op"]) for event in events] == list(
        enumerate(["device_open", "pool_open", "chunk_alloc", "alloc", "free", "end"], 1)
    )
    common = {"addr": events[2]["addr"], "size": 1000, "dev": 0, "thread": pid, "stream": "0x0"}
    assert events[3].items() >= (common | {"api": "cuMemAlloc"}).items()
    assert events[4].items() >= (common | {"api": "cuMemFree"}).items()
    assert events[3]["time_ns"] <= events[4]["time_ns"]


def test_the_name_pattern(sim):
    sim.run([DEMO], {"trace_file": "%h-%r-%q{JOB}-%q{UNSET}%%"}, {"RANK": 5, "SLURM_PROCID": 9, "JOB": "x"})
    assert stat.S_IMODE((sim.folder / f"{socket.gethostname()}-5-x-%").stat().st_mode) == 0o600


def test_a_name_in_use_is_neither_overwritten_nor_followed(sim):
    (sim.folder / "t.jsonl").write_text("precious")
    (sim.folder / "t.1.jsonl").symlink_to("elsewhere")
    sim.run([DEMO], {"trace_file": "t.jsonl"})
    sim.cli("check", "t.2.jsonl")
    assert (sim.folder / "t.jsonl").read_text() == "precious"
    assert not (sim.folder / "elsewhere").exists()


def test_a_json_name_gets_one_array_even_with_frees_during_exit(sim):
    job = [PROGRAMS / "scenarios", "exit_with_late_frees"]
    sim.run(job, {"trace_file": "t.json", "trace_buffer_kb": 64})
    header, *events = json.loads((sim.folder / "t.json").read_text())
    assert header["format"] == "growpool-trace"
    assert [(event["op"], event.get("size")) for event in events[-2:]] == [("free", 2000), ("end", None)]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/dev/full", "No space left"),
        ("missing/t.jsonl", "No such file"),
        (".", "Is a directory"),
        ("/dev/stdout", "must be a file"),
    ],
)
def test_a_trace_that_cannot_be_written_is_reported_once(sim, path, cause):
    done = sim.run([DEMO], {"trace_file": path, "gpu_memory_limit_mb": 1024})
    assert "read back intact" in done.stdout and "out of memory" in done.stdout
    assert done.stderr.count("\n") == 1 and cause in done.stderr


@pytest.mark.parametrize("buffer_kb", [0, 64])
def test_a_file_size_limit_ends_the_trace_and_not_the_job(sim, buffer_kb):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    job = python("start(); [free(alloc(1)) for _ in range(1000)]")
    done = sim.run(job, {"trace_file": "t.jsonl", "trace_buffer_kb": buffer_kb}, preexec_fn=limit)
    assert done.stderr.count("File too large") == 1
    assert "no clean end" in sim.cli("check", "t.jsonl").stdout


@pytest.mark.skipif(SANITIZER != "", reason="a sanitizer has its own malloc")
@pytest.mark.parametrize(
    ("flags", "writes"),
    [({}, 0), ({"trace_file": "t"}, 1000), ({"trace_file": "t", "trace_buffer_kb": 1024}, 0)],
)
def test_the_steady_state_calls_no_malloc_and_writes_an_event_at_most_once(sim, flags, writes):
    preload = {"LD_PRELOAD": f"{PROGRAMS / 'libcount_calls.so'}:{SHIM}"}
    flags = flags | {"auto_growth_chunk_size_in_mb": 64}
    assert sim.run([PROGRAMS / "scenarios", "steady_state"], flags, preload).stdout == f"0 {writes}\n"


def test_scopes_label_their_own_threads_events(sim):
    job = python("""
        import threading
        start()
        assert api.growpool_pop_scope() == api.growpool_push_scope(None) == 1
        assert api.growpool_push_scope(b"x" * 5000) == 1
        api.growpool_push_scope(b"step")
        api.growpool_push_scope(b'"a"\\n\\xff')
        alloc(1)
        thread = threading.Thread(target=lambda: (start(), alloc(2), api.growpool_push_scope(b"left")))
        thread.start()
        thread.join()
        api.growpool_pop_scope()
        alloc(3)
        api.growpool_pop_scope()
        alloc(4)
    """)
    sim.run_checked(job)
    assert [event.get("scope") for event in sim.events("alloc")] == ['step/"a"\n\ufffd', None, "step", None]


def test_the_api_ends_the_warmup_and_maps_the_blocks(sim):
    job = python("""
        start()
        free(alloc(2 * MIB))
        api.growpool_end_warmup()
        alloc(1000)
        print(json.dumps(block_map()))
    """)
    done = sim.run_checked(job, {"use_auto_growth_v2": 1, "auto_growth_chunk_size_in_mb": 4})
    ((chunk,),) = [device["chunks"] for device in json.loads(done.stdout)["devices"]]
    assert [(block["size"], block["state"], block.get("requested")) for block in chunk["blocks"]] == [
        (4 * MIB - 1024, "free", None),
        (1024, "live", 1000),
    ]


def test_the_manuals_python_example(sim):
    example = (ROOT / "docs/api.md").read_text().split("```python\n")[1].split("```")[0]
    done = sim.run_checked(python(f"start()\nrun_one_step = lambda: free(alloc(1000))\n{example}"))
    assert "'peak_requested': 1000, 'allocated': 0, 'peak_allocated': 1024" in done.stdout
    assert [event["scope"] for event in sim.events("alloc", "free")] == ["forward"] * 2
