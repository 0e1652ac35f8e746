"""Why memory ran out: at exit, from a dump and from a trace."""

import json
import shutil
import stat
import time

import pytest
from snapshots import event, frames, save, segment
from support import MIB, PROGRAMS, finish, python, records, told

LIMIT = "gpu_memory_limit_mb"
CARD = {"SIMGPU_MEMORY_MB": 128, "SIMGPU_CONTEXT_MB": 4}
FILES = {"trace_file": "trace.jsonl", "dump_file": "dump.json"}

FILL = "start(); alloc(40 * MIB); try_create(20 * MIB); assert not try_alloc(70 * MIB)"
# One small block pins a large chunk.
PIN = "start(); free(alloc(80 * MIB)); alloc(2 * MIB); assert not try_alloc(90 * MIB)"
TORCH = "ctypes.CDLL('./libc10_cuda.so'); "
CASES = {  # the job, its flags, the cause, its arithmetic
    "limit": (
        FILL,
        {LIMIT: 100},
        "over_limit",
        "60.00 MiB live + 70.00 MiB requested = 130.00 MiB, which is 30.00 MiB over",
    ),
    "full": (FILL, {}, "device_full", "+ 4.00 MiB in the context or other processes = 134.00 MiB"),
    "holes": (PIN, {}, "fragmentation", "within the device's 128.00 MiB; but 78.00 MiB is held in pieces"),
    "holes_under_limit": (PIN, {LIMIT: 100}, "fragmentation", "= 92.00 MiB, within the limit of 100.00 MiB"),
    "cache": (TORCH + FILL, {LIMIT: 100}, "framework_cache", "60.00 MiB live or cached by PyTorch"),
    "too_large_for_any_cache": (TORCH + FILL, {LIMIT: 64}, "over_limit", "over the limit of 64.00 MiB"),
    "injected": (FILL, {"fail_nth": 3}, "injected", "the flags asked"),
}


@pytest.fixture(autouse=True)
def under_paddles_rules(sim):
    """The default strategy does not fragment."""
    sim.flags["allocator_strategy"] = "auto_growth"


def explained(sim, job, flags, status=1):
    """The job's last words, and the explanations from its trace and its dump."""
    shutil.copy(PROGRAMS / "liblayer3.so", sim.folder / "libc10_cuda.so")
    said = sim.run(python(job), flags | FILES, CARD).stderr
    sim.cli("check", "trace.jsonl")
    return said, *(sim.cli_json("explain", name, status=status) for name in FILES.values())


@pytest.mark.parametrize("case", CASES)
def test_each_cause(sim, case):
    job, flags, cause, arithmetic = CASES[case]
    said, trace, dump = explained(sim, job, flags)
    last = trace["last_refusal"]
    assert (last["verdict"], last["recovered"]) == (cause, False)
    assert arithmetic in last["arithmetic"]
    assert dump["last_refusal"] | {"line": 0} == last | {"line": 0}
    assert (
        last["arithmetic"] in said and last["arithmetic"] in sim.cli("explain", "dump.json", status=1).stdout
    )
    assert ("--own-tensors" in said) == (cause == "framework_cache")


def test_another_process_holds_the_memory(sim):
    neighbour = sim.start(python("start(); alloc(70 * MIB); pause()"), env=CARD, shim=False)
    neighbour.stdout.readline()
    _, trace, _ = explained(sim, "start(); alloc(20 * MIB); assert not try_alloc(40 * MIB)", {})
    finish(neighbour)
    assert trace["last_refusal"]["verdict"] == "other_process"
    assert "78.00 MiB in other processes" in trace["last_refusal"]["arithmetic"]
    assert trace["remedies"] == []
    assert "no flags" in sim.cli("explain", "trace.jsonl", status=1).stdout


def test_the_request_what_was_live_and_the_largest_hole(sim):
    job = "start(); free(alloc(30 * MIB)); alloc(MIB); try_create(20 * MIB); try_create(200 * MIB)"
    last = explained(sim, job, {})[1]["last_refusal"]
    assert (last["size"], last["api"], last["largest_hole"]) == (200 * MIB, "cuMemCreate", 29 * MIB)
    assert {route: size for route, size in last["live"].items() if size} == {
        "plain": MIB,
        "virtual": 20 * MIB,
    }


@pytest.mark.parametrize("case", ["limit", "full", "holes", "holes_under_limit"])
def test_each_remedy_really_serves_the_request(sim, case):
    job, flags, cause, _ = CASES[case]
    roomy = CARD | {"SIMGPU_MEMORY_MB": 256} if case == "limit" else CARD
    sim.run(python(job), flags | FILES, roomy)
    remedies = sim.cli_json("explain", "-", stdin=(sim.folder / "trace.jsonl").read_text(), status=1)[
        "remedies"
    ]
    assert bool(remedies) == (cause != "device_full")
    for remedy in remedies:
        sim.run(python(job.replace("assert not", "assert")), flags | remedy, roomy)


def test_a_trace_on_one_line_gets_the_same_answer(sim):
    _, trace, _ = explained(sim, "start(); try_alloc(1 << 40); " + PIN, {LIMIT: 100})
    (sim.folder / "array").write_text(json.dumps(records(sim.folder / "trace.jsonl")))
    again = sim.cli_json("explain", "array", status=1)
    assert again["remedies"] == trace["remedies"] != [] and len(again["earlier"]) == 1


def test_the_limit_that_is_suggested_is_near_the_least_that_serves(sim):
    job = "start(); free(alloc(80 * MIB)); alloc(8 * MIB); assert not try_alloc(96 * MIB)"
    trace = explained(sim, job, {LIMIT: 100, "use_virtual_memory_auto_growth": 1})[1]
    assert trace["remedies"] == [{LIMIT: "104"}]


def test_a_dump_from_a_refusal_does_not_claim_to_know_what_followed(sim):
    sim.run(python("start(); try_alloc(1 << 40); alloc(1)"), FILES)
    text = sim.cli("explain", "dump.json", status=1).stdout
    assert "at which this dump was written" in text and "nothing more" not in text


def test_refusals_that_the_job_recovered_from_are_told_apart(sim):
    job = "start(); [try_alloc(size * MIB) for size in (500, 400, 1, 300, 200)]"
    _, trace, dump = explained(sim, job, {})
    assert [(each["refusals"], each["recovered"]) for each in (trace, dump)] == [(4, 2)] * 2
    assert [each["size"] // MIB for each in trace["earlier"]] == [500, 400]
    assert trace["last_refusal"]["size"] == 200 * MIB


def test_a_job_that_recovered_ends_in_silence(sim):
    assert sim.run(python("start(); try_alloc(500 * MIB); alloc(MIB)"), FILES, CARD).stderr == ""
    assert sim.cli_json("explain", "trace.jsonl")["last_refusal"]["recovered"]


def test_one_that_did_not_is_told_why_with_no_flag_at_all(sim):
    said = sim.run(python(FILL), env=CARD).stderr
    assert "device 0 refused it 70.00 MiB" in said and "40.00 MiB plain, 20.00 MiB virtual" in said
    assert said.count("\n") < 6


def test_no_refusal(sim):
    sim.run(python("start(); alloc(1)"), FILES)
    assert sim.cli("explain", ".").stdout.count("no request was refused") == 2
    assert sim.cli_json("check", ".")["trace"] == "./trace.jsonl"
    assert "is a dump" in sim.cli("replay", "dump.json", status=2).stderr


def test_an_rmm_log_needs_the_devices_size(sim):
    rows = ["allocate,0x1000,4194304", "allocate failure,(nil),8388608"]
    log = "Thread,Time,Action,Pointer,Size,Stream\n" + "".join(f"1,00:00:00.000000,{row},0\n" for row in rows)
    assert "give --capacity" in sim.cli("explain", "-", stdin=log, status=1).stdout
    for capacity, cause in [(10, "device_full"), (12, "fragmentation")]:
        found = sim.cli_json("explain", "-", "--capacity", capacity, stdin=log, status=1)
        assert (found["last_refusal"]["verdict"], bool(found["remedies"])) == (cause, capacity == 12)


def load(sim, name):
    return json.loads((sim.folder / name).read_text())


def test_the_dump_has_the_last_refusal_and_the_exit_dump_goes_beside_it(sim):
    job = python("""
        start()
        block, handle = alloc(1000), try_create(2 * MIB)
        try_alloc(500 * MIB), try_alloc(400 * MIB)
        tell(hex(block), hex(handle))
        os.chdir("/")
        free(block)
    """)
    ((block, handle),) = told(sim.run(job, {"dump_file": "d.%r.json"}, CARD | {"RANK": 3}))
    refusal, end = load(sim, "d.3.json"), load(sim, "d.3.1.json")
    assert (refusal["format"], refusal["occasion"], end["occasion"]) == ("growpool-dump", "refusal", "exit")

    (device,) = refusal["devices"]
    assert device["chunks"][0]["blocks"] == [
        {"addr": block, "size": 1024, "state": "live", "requested": 1000}
    ]
    assert device["direct"] == [{"addr": handle, "size": 2 * MIB, "route": "virtual"}]
    assert (device["last_refusal"]["size"], device["peak_reserved"]) == (400 * MIB, 2 * MIB + 1024)
    assert end["devices"][0]["routes"]["plain"] == 0
    assert sorted(path.name for path in sim.folder.iterdir()) == ["card", "d.3.1.json", "d.3.json"]
    assert stat.S_IMODE((sim.folder / "d.3.json").stat().st_mode) == 0o600


def test_a_link_planted_between_two_dumps_is_not_followed(sim):
    job = python("""
        start()
        try_alloc(500 * MIB)
        os.remove("dump.json"), os.symlink("precious", "dump.json")
        try_alloc(400 * MIB)
    """)
    (sim.folder / "precious").write_text("kept")
    sim.run(job, FILES, CARD)
    assert (sim.folder / "precious").read_text() == "kept"
    assert load(sim, "dump.json")["devices"][0]["refusals"] == 2


@pytest.mark.parametrize(("path", "cause"), [("/dev/full", "No space left"), ("missing/d", "No such file")])
def test_a_dump_that_cannot_be_written_is_reported_once(sim, path, cause):
    done = sim.run(python("start(); try_alloc(500 * MIB); alloc(1)"), {"dump_file": path}, CARD)
    assert done.stderr.count("\n") == 1 and cause in done.stderr


def test_a_request_with_a_retry_time_gets_what_a_neighbour_frees(sim):
    neighbour = sim.start(python("start(); alloc(100 * MIB); pause()"), env=CARD, shim=False)
    neighbour.stdout.readline()
    flags = FILES | {"gpu_allocator_retry_time": 600000}
    job = sim.start(python("start(); alloc(MIB); tell(); alloc(60 * MIB)"), flags, CARD)
    job.stdout.readline()
    while job.poll() is None and "alloc_failed" not in (sim.folder / "trace.jsonl").read_text():
        time.sleep(0.01)
    finish(neighbour)
    assert finish(job, timeout=60).stderr == ""
    sim.cli("check", "trace.jsonl")


@pytest.mark.parametrize("allocator", [None, "platform"])
def test_jaxs_arena_is_named_though_no_request_was_refused(sim, allocator):
    shutil.copy(PROGRAMS / "liblayer3.so", sim.folder / "xla_cuda_plugin.so")
    job = python("ctypes.CDLL('./xla_cuda_plugin.so'); start(); alloc(90 * MIB)")
    sim.run(job, FILES, CARD | {"XLA_PYTHON_CLIENT_ALLOCATOR": allocator})
    for name in FILES.values():
        text = sim.cli("explain", name).stdout
        assert "no request was refused" in text
        assert ("XLA_PYTHON_CLIENT_MEM_FRACTION" in text) == (allocator is None)


def test_a_higher_limit_is_not_advised_on_a_device_that_has_no_more(sim):
    _, trace, _ = explained(sim, FILL, {LIMIT: 100})
    assert "a higher limit alone is not enough" in trace["last_refusal"]["advice"]


def test_own_tensors_is_not_advised_to_a_job_that_has_turned_it_off(sim):
    _, trace, _ = explained(sim, TORCH + FILL, {LIMIT: 100, "serve_stream_ordered": 1})
    assert trace["last_refusal"]["advice"].startswith("PyTorch kept its cache: leave PYTORCH_CUDA_ALLOC_CONF")


def explained_snapshot(sim, request, **more):
    """200 MiB of tensors in a cache of 1000, and 10 MiB free."""
    segments = [segment(at, 100, -400) | more for at in (0, 1000)]
    oom = event("oom", 0, request, device_free=10 * MIB, frames=frames(88))
    save(sim.folder / "s", {"segments": segments, "device_traces": [[oom]]})
    return sim.cli_json("explain", "s", status=1), sim.cli("explain", "s", status=1).stdout


@pytest.mark.parametrize("expandable", [False, True])
def test_a_snapshots_remedies_reach_pytorchs_tensors(sim, expandable):
    found, text = explained_snapshot(sim, 500, is_expandable=expandable)
    last = found["last_refusal"]
    assert (last["fragmented"], last["tensors"], last["cached"]) == ("cache", 200 * MIB, 800 * MIB)
    assert ("expandable_segments:True" in last["advice"]) == (not expandable)
    assert found["remedies_need"] == "--own-tensors"
    assert [each["use_virtual_memory_auto_growth"] for each in found["remedies"]] == ["true"]
    assert "    --own-tensors --set" in text and "after that request is unknown" in text
    assert "asked for by  train.py:88 (forward)" in text and "200.00 MiB  train.py:7 (forward)" in text


@pytest.mark.parametrize(("size", "verdict"), [(806, "fragmentation"), (900, "device_full")])
def test_a_snapshot_with_no_room_to_spare_gets_only_a_lower_bound(sim, size, verdict):
    found, text = explained_snapshot(sim, size)
    assert (found["last_refusal"]["verdict"], found["remedies"]) == (verdict, [])
    assert f"at least {size - 10}.00 MiB more" in text and "a lower bound" in text
    assert "own-tensors" not in text and "expandable" not in text


@pytest.mark.parametrize(("page", "advice"), [(8, "stitch_page_mb=2"), (2, "raise gpu_memory_limit_mb")])
def test_stitching_is_not_offered_for_a_stream_ordered_pool_that_has_it(sim, page, advice):
    job = python("""
        start()
        blocks = [alloc_async(MIB) for _ in range(64)]
        [free_async(block) for block in blocks[::2]]
        driver.cuMemAllocAsync(byref(c_uint64()), c_size_t(16 * MIB), None)
    """)
    sim.run_checked(job, {"serve_stream_ordered": 1, "gpu_memory_limit_mb": 64, "stitch_page_mb": page})
    last = sim.cli_json("explain", *sim.traces(), status=1)["last_refusal"]
    assert last["verdict"] == "fragmentation" and last["advice"].startswith(advice)


def test_a_capacity_that_changes_nothing_draws_a_note(sim):
    sim.run_checked(python("start(); alloc(64 * MIB)"))
    assert "changes nothing here" in sim.cli("explain", "--capacity", 32, *sim.traces()).stdout
