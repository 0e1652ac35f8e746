"""The schema holds for real output, and the files of format version 1 stay readable."""

import json

import pytest
from support import MIB, PROGRAMS, ROOT, STRATEGIES, TESTS, python, records, with_tensors

VERSION_1 = TESTS / "data/version1"
SCHEMA = json.loads((ROOT / "docs/growpool.schema.json").read_text())


def closed(schema):
    """The same, but refusing any key that it does not describe."""
    if isinstance(schema, list):
        return [closed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = {key: closed(value) for key, value in schema.items()}
    is_record = schema.get("type") == "object" and "properties" in schema
    return result | {"unevaluatedProperties": False} if is_record else result


@pytest.fixture(scope="module")
def validator():
    kind = pytest.importorskip("jsonschema").Draft202012Validator
    kind.check_schema(SCHEMA)
    return kind(closed(SCHEMA))


def one_of_each_shape(paths):
    shapes = {}
    for record in (record for path in paths for record in records(path)):
        shapes.setdefault((record.get("op"), record.get("reason"), *record), record)
    return list(shapes.values())


def test_every_op_that_the_shim_writes_fits_the_schema(sim, validator):
    flags = {"trace_file": "trace.%p.jsonl", "trace_stacks": "native", "dump_file": "dump.%p.json"}
    launch = {
        "RANK": 0,
        "WORLD_SIZE": 1,
        "SLURM_JOB_ID": 7,
        "SLURM_RESTART_COUNT": 1,
        "SIMGPU_MEMORY_MB": 2048,
    }
    for more in ({"gpu_memory_limit_mb": 72}, {"use_auto_growth_v2": 1, "trace_max_mb": "64KB"}):
        stress = [PROGRAMS / "stress_test", 1, 4000, 10, "faults"]
        sim.run(stress, flags | STRATEGIES["own_tensors"] | more, launch)
    sim.run(python("start(); free(alloc(200 * MIB)); alloc(100 * MIB)"), flags, launch)
    (sim.folder / "libc10_cuda.so").symlink_to(PROGRAMS / "liblayer3.so")
    job = python("""
        start(), api.growpool_push_scope(b"scope"), api.growpool_end_warmup()
        export(block := alloc(600 * MIB)), driver.cuMemFree_v2(c_uint64(block + 512))
        ctypes.CDLL("./libc10_cuda.so"), alloc(700 * MIB), try_alloc(1000 * MIB), try_create(1000 * MIB)
        first, second, pool, block = c_void_p(), c_void_p(), c_void_p(), c_uint64()
        call("cuStreamCreate", byref(first), 1), call("cuStreamCreate", byref(second), 1)
        gate = ctypes.create_string_buffer(32)
        api.sem_init(gate, 0, 0), call("cuLaunchHostFunc", first, api.sem_wait, gate)
        for stream, mib in ((second, 1), (first, 600), (second, 600)):
            call("cuMemAllocAsync", byref(block), c_size_t(mib * MIB), stream)
            call("cuMemFreeAsync", block, stream)
        api.sem_post(gate), call("cuCtxSynchronize")
        call("cuDeviceGetMemPool", byref(pool), 0), call("cuMemPoolTrimTo", pool, c_size_t(0))
    """)
    sim.run(
        job, flags | {"serve_stream_ordered": 1, "use_auto_growth_v2": 1, "trace_stacks": "python"}, launch
    )
    sim.run(
        python("start(); alloc(1); call('cuMemAllocAsync', byref(c_uint64()), 1, None)"),
        flags | STRATEGIES["arenas"],
    )
    job = python("""
        start()
        first, second, third = (alloc(8 * MIB) for _ in range(3))
        free(first), free(third), free(alloc(16 * MIB)), api.growpool_release_idle(0, None)
    """)
    sim.run(job, flags | {"use_virtual_memory_auto_growth": 1})
    job = with_tensors("start(); at = alloc(MIB); try_alloc(1 << 50); tensor(at, 512); tensor(at, -512)")
    sim.run(job, flags | {"track_tensors": 1})
    job = python("""
        start(), alloc(12 * MIB), free(alloc(8 * MIB)), try_alloc(16 * MIB)
        wait_until(lambda: '"op":"host_free"' in open(f"trace.{os.getpid()}.jsonl").read())
    """)
    sim.run(job, flags | {"gpu_memory_limit_mb": 8, "spill_mb": 16, "idle_timeout_ms": 20})

    found = one_of_each_shape(sim.traces())
    for record in found + [json.loads(path.read_text()) for path in sim.folder.glob("dump.*")]:
        validator.validate(record)
    assert {record["op"] for record in found if "op" in record} == set(
        SCHEMA["$defs"]["event"]["properties"]["op"]["enum"]
    )


def test_what_the_verbs_write_fits_it_too(sim, validator):
    inputs = [
        VERSION_1 / "trace.jsonl",
        TESTS / "data/oom_two_streams.pickle",
        TESTS / "data/traces/two_streams.csv.gz",
    ]
    sim.cli("merge", *inputs, "-o", "all", status=1)
    for record in one_of_each_shape([sim.folder / "all"]):
        validator.validate(record)


@pytest.mark.parametrize(
    "damage", [{"addr": 5}, {"size": -1}, {"op": "refusal"}, {"route": "virtual"}, {"new": 1}]
)
def test_the_schema_refuses_a_damaged_record(validator, damage):
    alloc = next(record for record in records(VERSION_1 / "trace.jsonl") if record.get("op") == "alloc")
    assert validator.is_valid(alloc) and not validator.is_valid(alloc | damage)


def test_a_trace_of_version_1_opens_whole(sim):
    trace = VERSION_1 / "trace.jsonl"
    checked = sim.cli_json("check", trace)
    assert (checked["events"], checked["live_bytes"], checked["clean_end"]) == (39, 8 * MIB, True)
    assert sim.cli_json("replay", trace)["exact"]
    assert json.loads(sim.cli("export", trace, "--json").stdout) == records(trace)

    (device,) = sim.cli_json("report", trace)["devices"]
    (dumped,) = json.loads((VERSION_1 / "dump.json").read_text())["devices"]
    assert (device["peak_requested"], device["peak_reserved"]) == (
        dumped["peak_requested"],
        dumped["peak_reserved"],
    )
    assert {each["name"]: each["bytes"] for each in device["at_peak"]["by_scope"]}["model"] == 5 * MIB
    assert all(".py:" in each["name"] for each in device["at_peak"]["by_site"])


@pytest.mark.parametrize("name", ["trace.jsonl", "dump.json"])
def test_a_refusal_of_version_1_is_explained(sim, name):
    last = sim.cli_json("explain", VERSION_1 / name, status=1)["last_refusal"]
    assert (last["size"], last["limit"], last["verdict"]) == (60 * MIB, 64 * MIB, "over_limit")
