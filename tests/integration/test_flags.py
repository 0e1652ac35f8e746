"""Flags, from the environment to their effect."""

import json

import pytest
from support import DEMO, ROOT, python

LIMIT = "gpu_memory_limit_mb"


def test_own_names_outrank_flags_json_which_outranks_flags_names(sim):
    def limit(env):
        entry = sim.cli_json("flags", flags={LIMIT: 1}, env=env)["flags"][LIMIT]
        return entry["value"], entry["source"]

    as_json = {"FLAGS_JSON": json.dumps({f"FLAGS_{LIMIT}": 2.5, "FLAGS_of_paddle": [1]})}
    assert limit({}) == (1, f"FLAGS_{LIMIT}")
    assert limit(as_json) == (2.5, "FLAGS_JSON")
    assert limit(as_json | {"GROWPOOL_GPU_MEMORY_LIMIT_MB": "3g"}) == (3072, "GROWPOOL_GPU_MEMORY_LIMIT_MB")


def test_flags_are_read_at_the_first_allocation(sim):
    job = python(f"start(); os.environ['FLAGS_{LIMIT}'] = ' \"10 MB\"\\r'; print(try_alloc(11 * MIB))")
    assert sim.run(job).stdout == "None\n"


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        (f"FLAGS_{LIMIT}", "1,5", [f"FLAGS_{LIMIT}", '"1,5"', "GB means GiB"]),
        (f"FLAGS_{LIMIT}", "", [f"FLAGS_{LIMIT}", '""', "expected a size"]),
        ("GROWPOOL_RESERVE_MB", "-1", ["GROWPOOL_RESERVE_MB", '"-1"', "from 0 to"]),
        ("FLAGS_free_idle_chunk", "may\nbe", ["FLAGS_free_idle_chunk", "may?be", "true or false"]),
        ("FLAGS_JSON", '{"FLAGS_gpu_memory_limit_mb": -5}', [f"{LIMIT} in FLAGS_JSON", '"-5"']),
        ("FLAGS_JSON", '{"FLAGS_gpu_memory_limit_mb": 5', ["FLAGS_JSON", "expected a JSON object"]),
        ("FLAGS_JSON", '{"gpu_memory_limit_mb": 5}', [f"did you mean FLAGS_{LIMIT}"]),
        ("FLAGS_gpu_memory_limit", "10GB", [f"did you mean FLAGS_{LIMIT}"]),
        ("FLAGS_GPU_MEMORY_LIMIT_MB", "10GB", [f"did you mean FLAGS_{LIMIT}"]),
        ("FLAG_gpu_memroy_limit_mb", "10GB", [f"did you mean FLAGS_{LIMIT}"]),
        ("GROWPOOL_LIMIT", "10GB", ["did you mean GROWPOOL_GPU_MEMORY_LIMIT_MB"]),
    ],
)
def test_a_bad_flag_ends_the_job_at_its_first_allocation(sim, variable, value, words):
    job = python("start(); print('started'); alloc(1); print('allocated')")
    preloaded = sim.run(job, env={variable: value}, status=2)
    assert preloaded.stdout == "started\n"
    assert preloaded.stderr.count("\n") == 1
    assert [word for word in words if word not in preloaded.stderr] == []

    launched = sim.cli("run", "--", *job, env={variable: value}, status=2)
    assert (launched.stdout, launched.stderr) == ("", preloaded.stderr)


def test_a_near_miss_gets_a_suggestion_and_paddles_flags_are_left_alone(sim):
    others = ["initial_cpu_memory_in_mb", "fraction_of_cpu_memory_to_use", "use_system_allocator", "v"]
    done = sim.run([DEMO], dict.fromkeys([*others, "auto_growth_chunk_size_mb"], "x"))
    assert done.stderr == (
        "growpool: ignoring FLAGS_auto_growth_chunk_size_mb; "
        "did you mean FLAGS_auto_growth_chunk_size_in_mb?\n"
    )


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("GROWPOOL_MAX_MEMORY", "; did you mean GROWPOOL_GPU_MEMORY_LIMIT_MB?"),
        ("GROWPOOL_TRACE", "; did you mean GROWPOOL_TRACE_FILE?"),
        ("GROWPOOL_DUMP", "; did you mean GROWPOOL_DUMP_FILE?"),
        ("growpool_fail", "; did you mean GROWPOOL_FAIL_NTH?"),
        ("GROWPOOL_VERBOSE", ", which is no flag; `growpool flags` lists them all"),
        ("GROWPOOL_", ", which is no flag; `growpool flags` lists them all"),
    ],
)
def test_every_unknown_name_of_ours_draws_a_warning(sim, name, advice):
    warning = f"growpool: ignoring {name}{advice}\n"
    assert sim.run([DEMO], env={name: 1}).stderr == sim.cli("env", env={name: 1}).stderr == warning


@pytest.mark.parametrize("name", ["GROWPOOL_VERBOSE", "FLAGS_max_idle", "GROWPOOL_GPU_MEMORY_LIMIT"])
def test_under_run_a_name_draws_one_warning_and_so_does_one_that_the_job_sets(sim, name):
    job = python("os.environ['GROWPOOL_VERB'] = '1'; start(); alloc(1)")
    done = sim.cli("run", "--limit", "1GB", "--", *job, env={name: 1})
    assert [line.split()[2][:-1] for line in done.stderr.splitlines()] == [name, "GROWPOOL_VERB"]


def test_preallocation_that_cannot_act_is_explained(sim):
    job = python("start(); alloc(1); print(stats()['reserved'])")
    ignored = sim.run(job, {"large_pool_pre_alloc_in_mb": 6})
    assert ignored.stdout == "512\n" and "are ignored" in ignored.stderr
    refused = sim.run(job, {"large_pool_pre_alloc_in_mb": 6, "small_pool_size_in_mb": 1, LIMIT: 5})
    assert refused.stdout == "512\n" and "would pass gpu_memory_limit_mb" in refused.stderr


def test_each_new_block_is_filled(machine):
    job = python("""
        start()
        for _ in range(2):
            block = alloc(5000)
            print(read(block, 5000))
            fill(block, 5000, 1)
            free(block)
    """)
    assert machine.run(job, {"alloc_fill_value": 171}).stdout == "{171}\n{171}\n"


@pytest.mark.parametrize(("setting", "waits"), [("off", 0), ("on", 3)])
def test_sync_after_alloc_waits_for_the_device(sim, setting, waits):
    job = python("start(); [alloc(1) for _ in range(3)]; print(driver.simgpu_calls(b'cuCtxSynchronize'))")
    assert sim.run(job, {"sync_after_alloc": setting}).stdout == f"{waits}\n"


def test_the_async_backend_uses_the_drivers_pool_within_the_limit(sim):
    job = python("""
        start()
        free(alloc(8 * MIB))
        alloc(8 * MIB)
        print(try_alloc(8 * MIB), *map(driver.simgpu_calls, [b"cuMemAllocFromPoolAsync", b"cuMemAlloc_v2"]))
    """)
    assert sim.run_checked(job, {"use_cuda_malloc_async_allocator": 1, LIMIT: 10}).stdout == "None 2 0\n"


def test_the_two_diagnostic_outputs(sim):
    job = python("start(); a = alloc(MIB); b = alloc(8 * MIB); free(b)")
    flags = {"auto_growth_chunk_size_in_mb": 4, "free_idle_chunk": 1}
    (totals,) = sim.run(job, flags | {"print_allocator_trace_info": 1}).stderr.splitlines()
    assert "released=8388608 reserved=4194304 allocated=1048576" in totals

    lines = [line.split(": ") for line in sim.run(job, flags | {"dump_chunk_info": 1}).stderr.splitlines()]
    assert [line[2] for line in lines] == ["growth", "miss", "growth", "growth", "free", "free"]
    assert lines[0][4] == "total=4194304 used=1048576 free=3145728 blocks=2"
    assert lines[-1][4] == "total=8388608 used=0 free=8388608 blocks=1"


def test_the_manual_has_the_flag_table(sim):
    assert sim.cli("flags", "--markdown").stdout in (ROOT / "docs/flags.md").read_text()
