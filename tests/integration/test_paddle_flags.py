"""Under Paddle no flag is read two ways, or by nobody. tests/paddle_jobs has the real Paddle's readings."""

import json
import shutil

import pytest
from support import DEMO, PROGRAMS, python

LIMIT, OWN_LIMIT = "FLAGS_gpu_memory_limit_mb", "GROWPOOL_GPU_MEMORY_LIMIT_MB"
CHUNK, OWN_CHUNK = "FLAGS_auto_growth_chunk_size_in_mb", "GROWPOOL_AUTO_GROWTH_CHUNK_SIZE_IN_MB"
IDLE, STRATEGY = "FLAGS_free_idle_chunk", "FLAGS_allocator_strategy"


@pytest.fixture
def job(sim):
    library = shutil.copy(PROGRAMS / "libpaddle_symbols.so", sim.folder / "libpaddle.so")
    return python(f"ctypes.CDLL({str(library)!r}); start(); alloc(1)")


def mended(sim, env, *options):
    variables = sim.cli_json("env", *options, env=env)
    return {name: value for name, value in variables.items() if name.startswith(("FLAGS_", "GROWPOOL_"))}


def values(sim, env):
    return {name: flag["value"] for name, flag in sim.cli_json("flags", env=env)["flags"].items()}


def problems(sim, env, *command, status=1):
    checks = sim.cli_json("doctor", *command, env=env, status=status)["checks"]
    return [check["detail"] for check in checks if not check["ok"]]


@pytest.mark.parametrize(
    ("env", "fix"),
    [
        ({LIMIT: "10GB"}, {LIMIT: "10240"}),
        ({LIMIT: "25%"}, {LIMIT: "0", OWN_LIMIT: "25%"}),
        ({LIMIT: "0:1GB,*:2GB"}, {LIMIT: "0", OWN_LIMIT: "0:1024,*:2048"}),
        ({LIMIT: "10", OWN_LIMIT: "1GB"}, {LIMIT: "1024"}),
        ({CHUNK: "1e3"}, {CHUNK: "1000"}),
        ({CHUNK: "'64'"}, {CHUNK: "64"}),
        ({CHUNK: "1.5"}, {CHUNK: "0", OWN_CHUNK: "1.5"}),
        ({CHUNK: "1GB", OWN_CHUNK: "4"}, {CHUNK: "1024"}),
        ({IDLE: "yes"}, {IDLE: "true"}),
        ({STRATEGY: "Naive-Best-Fit"}, {STRATEGY: "naive_best_fit"}),
        ({STRATEGY: "passthrough"}, {STRATEGY: "auto_growth", "GROWPOOL_ALLOCATOR_STRATEGY": "passthrough"}),
        ({"FLAGS_JSON": json.dumps({CHUNK: 64})}, {CHUNK: "64"}),
        ({"FLAGS_JSON": json.dumps({IDLE: False}), IDLE: "1"}, {IDLE: "false"}),
    ],
)
def test_what_paddle_would_misread_is_mended_or_named(sim, job, env, fix):
    name = next(iter(fix))
    assert mended(sim, env) == fix
    assert mended(sim, env | fix) == {}
    assert values(sim, env | fix) == values(sim, env), "a job without Paddle is as it was"

    (problem,) = problems(sim, env)
    assert problem.startswith("Paddle") and name in problem
    assert f"growpool: {problem}\n" in sim.run(job, env=env).stderr
    assert "Paddle " not in sim.cli("run", "--", *job, env=env).stderr.replace("Paddle caches", "")


def test_what_paddle_reads_alike_is_left_alone(sim, job):
    env = {LIMIT: "4096MB", CHUNK: "0.0", IDLE: "True", STRATEGY: "auto_growth", "FLAGS_reserve_mb": "1KB"}
    assert mended(sim, env) == {}
    assert sim.run(job, env=env).stderr == ""
    assert problems(sim, env, "--", *job, status=0) == []


def test_a_job_without_paddle_hears_nothing_of_it(sim):
    assert sim.run([DEMO], env={LIMIT: "10GB"}).stderr == ""
    assert problems(sim, {LIMIT: "10GB"}, "--", DEMO, status=0) == []


def test_a_bad_value_that_is_left_to_paddle_is_named(sim, job):
    assert f'Paddle misreads {CHUNK}="1,5"' in sim.run(job, env={CHUNK: "1,5"}).stderr


def test_with_paddles_pool_off_flags_json_is_the_shims(sim):
    env = {"FLAGS_JSON": json.dumps({"FLAGS_large_pool_pre_alloc_in_mb": 64})}
    assert "FLAGS_large_pool_pre_alloc_in_mb" not in mended(sim, env, "--own-tensors")
    assert mended(sim, env | {"FLAGS_use_system_allocator": 1}) == {}


def test_a_flag_that_this_paddle_lacks_is_named(sim, job):
    lacking = ["FLAGS_small_pool_size_in_mb", "FLAGS_sync_after_alloc"]
    env = dict.fromkeys([*lacking, IDLE, "FLAGS_dump_chunk_info"], 1)
    said = sim.run(job, env=env).stderr.splitlines()
    assert [line.split(",")[0] for line in said] == [f"growpool: this Paddle has no {n}" for n in lacking]
    assert [problem.split()[0] for problem in problems(sim, env, "--", *job)] == lacking
    assert sim.run(job, env={lacking[1]: 1, "GROWPOOL_SYNC_AFTER_ALLOC": 1}).stderr == ""
