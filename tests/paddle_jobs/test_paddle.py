"""Real Paddle under the shim. The CPU wheel runs its own pool on plugin.cc, a device made of simgpu."""

import json
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import CLI, DEMO, MIB, NAMES, ROOT, SIMGPU

pytestmark = pytest.mark.paddle

HERE = Path(__file__).resolve().parent
PYTHON = Path(os.environ.get("TEST_PADDLE_PYTHON", ROOT / ".deps/paddle/bin/python")).absolute()
PADDING = 256  # what the system allocator of a custom device adds to each tensor
FIGURES = ("reserved", "allocated", "current_reserved", "current_allocated")
INIT, BLOCK_INFO, RELEASE = {"op": "init"}, {"op": "all_block_info"}, {"op": "release"}


def named(**flags):
    return {NAMES.get(name, name): value for name, value in flags.items()}


def as_growpool(flags):
    return {f"GROWPOOL_{name.upper()}": value for name, value in flags.items()}


def small(blocks):
    return {"op": "alloc_small", "blocks": blocks}


def large(mb):
    return {"op": "alloc_large", "mb": mb}


def column(steps, key):
    return [step[key] for step in steps]


def shim_column(steps, key="reserved"):
    return column(column(steps, "shim"), key)


TWO_POOLS = named(T=1, G=10, Gs=2, Gl=16, Ps=2, Pl=20)

# Flags, a plan, and the peaks of reserved and allocated after each step. A custom device has no V2.
KNOWN_PLANS = {
    "two_pools": (TWO_POOLS, [INIT, small(7)], [(23068672, 256), (25165824, 3670016)]),
    "exact_small_growth": (
        named(T=1, Gs=0, Gl=16, Ps=0, Pl=6),
        [INIT, large(8)],
        [(6291712, 256), (23068928, 8388864)],
    ),
    "one_pool": (
        named(T=0, G=10, Gs=2, Gl=4, Ps=2, Pl=6),
        [INIT, small(1), large(10)],
        [(10485760, 256), (10485760, 524288), (20971520, 11010048)],
    ),
    "shared_chunk": (named(T=0, G=4), [INIT, large(1)], [(4194304, 256), (4194304, 1048832)]),
    "idle_flags": (
        named(T=1, Pl=5, free_idle_chunk=1, free_when_no_cache_hit=1, print_allocator_trace_info=1),
        [INIT, small(4)],
        [(5242880, 256), (5242880, 2097152)],
    ),
}


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="session")
def package():
    """The folder of Paddle's package."""
    if not PYTHON.exists():
        pytest.fail(f"{PYTHON} is missing: set TEST_PADDLE_PYTHON to a Python with paddlepaddle", False)
    source = "import importlib.util as u; s = u.find_spec('paddle'); print(s.origin if s else '')"
    origin = output_of(PYTHON, "-c", source).strip()
    if not origin:
        pytest.fail(f"{PYTHON} has no paddlepaddle: install it, or set TEST_PADDLE_PYTHON", False)
    return Path(origin).parent


@pytest.fixture(scope="session")
def plugin_folder(package, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    options = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-isystem", package / "include"]
    output_of("c++", *options, HERE / "plugin.cc", SIMGPU / "libcudart.so.12", "-o", folder / "simgpu.so")
    return folder


@pytest.fixture
def paddle(sim, plugin_folder):
    """Runs a plan in Paddle, and gives a record for each step."""

    def run(plan, flags, env=None, shim=True):
        env = {"CUSTOM_DEVICE_ROOT": plugin_folder, "ASAN_OPTIONS": "detect_leaks=0"} | (env or {})
        done = sim.run([PYTHON, HERE / "run_plan.py"], flags, env, shim, stdin=json.dumps(plan))
        return json.loads(done.stdout)

    return run


def probe(sim, plan, flags):
    (sim.folder / "plan.json").write_text(json.dumps(plan))
    return sim.cli_json("probe", "--simulate", "--plan", "plan.json", flags=flags | {"alignment_size": 256})


def positions(chunks):
    """For each live block, the size of its chunk and its offset there."""
    return sorted(
        [sum(size for size, _, _ in blocks), address - blocks[0][1]]
        for blocks in chunks
        for _, address, is_free in blocks
        if not is_free
    )


def assert_probe_agrees(sim, plan, flags, steps):
    ours = probe(sim, plan, flags)
    for figure in FIGURES:
        assert ours[figure] == column(steps, figure), figure
    assert list(map(positions, ours["all_block_info"])) == [s["positions"] for s in steps if "positions" in s]


@pytest.mark.parametrize(("flags", "plan", "peaks"), KNOWN_PLANS.values(), ids=KNOWN_PLANS)
def test_flags_apply_once(sim, paddle, flags, plan, peaks):
    # Paddle's chunks are multiples of 256 bytes, which the shim's default would round up.
    steps = paddle(plan, flags | {"trace_file": "trace.jsonl"}, {"GROWPOOL_ALIGNMENT_SIZE": 256})

    assert [(step["reserved"], step["allocated"]) for step in steps] == peaks
    assert shim_column(steps) == column(steps, "current_reserved")
    assert shim_column(steps, "peak_reserved") == column(steps, "reserved")
    sim.cli("check", "trace.jsonl")
    assert_probe_agrees(sim, plan, flags, steps)


def test_growpool_names_apply_on_top_of_paddles(paddle):
    steps = paddle([INIT, small(7)], TWO_POOLS, as_growpool(TWO_POOLS))
    assert column(steps, "reserved") == [22 * MIB, 24 * MIB]
    assert shim_column(steps) == [42 * MIB, 42 * MIB]


def test_most_of_the_card_can_be_pre_allocated(paddle):
    steps = paddle([large(1024)], named(T=1, Ps=500, Pl=61440))
    assert column(steps, "reserved") == shim_column(steps) == [61940 * MIB]


def test_emptying_paddles_cache_gives_the_memory_back(paddle):
    steps = paddle([INIT, RELEASE], TWO_POOLS)
    assert column(steps, "current_reserved") == shim_column(steps) == [22 * MIB, 2 * MIB]


def test_the_trace_has_paddles_chunks(sim, paddle):
    paddle([INIT, small(7), large(21)], TWO_POOLS | {"trace_file": "trace.jsonl"})
    assert column(sim.events("alloc"), "size") == [2 * MIB, 20 * MIB, 2 * MIB, 21 * MIB]


@pytest.mark.parametrize("variable", ["FLAGS_gpu_memory_limit_mb", "GROWPOOL_GPU_MEMORY_LIMIT_MB"])
def test_the_limit_acts(sim, paddle, variable):
    plan = [{"op": "try_alloc", "mb": mb} for mb in (5, 20, 5)]
    steps = paddle(plan, {"gpu_allocator_retry_time": 0}, {variable: 10})
    assert column(steps, "ok") == [True, False, True]
    assert column(steps, "reserved") == shim_column(steps) == [5 * MIB, 5 * MIB, 10 * MIB]
    assert_probe_agrees(sim, plan, {"gpu_memory_limit_mb": 10}, steps)


def test_at_the_limit_paddle_gives_back_idle_chunks(sim, paddle):
    plan, flags = [INIT, large(21)], TWO_POOLS | {"gpu_memory_limit_mb": 30}
    steps = paddle(plan, flags)
    assert column(steps, "current_reserved") == shim_column(steps) == [22 * MIB, 23 * MIB]
    assert_probe_agrees(sim, plan, flags, steps)


def test_paddle_alone_has_no_limit_on_this_device(paddle):
    """So the refusal above is the shim's."""
    steps = paddle([{"op": "try_alloc", "mb": 20}], {"gpu_memory_limit_mb": 10}, shim=False)
    assert column(steps, "ok") == [True]


def test_the_system_allocator_leaves_the_names_to_the_shim(paddle):
    steps = paddle([small(7), large(8)], named(G=10, use_system_allocator=1))
    assert column(steps, "allocated") == [0, 0]
    assert shim_column(steps, "requested") == [3.5 * MIB + 7 * PADDING, 11.5 * MIB + 8 * PADDING]
    assert shim_column(steps) == [10 * MIB, 20 * MIB]


@pytest.mark.parametrize(("moved", "unused_mb", "reserved_mb"), [(False, 22, 42), (True, 0, 22)])
def test_the_system_allocator_still_pre_allocates(paddle, moved, unused_mb, reserved_mb):
    """Paddle never uses those chunks; under GROWPOOL_ names it does not take them."""
    flags, env = ({}, as_growpool(TWO_POOLS)) if moved else (TWO_POOLS, {})
    steps = paddle([small(1)], flags | {"use_system_allocator": 1}, env)
    assert shim_column(steps, "requested") == [(unused_mb + 0.5) * MIB + PADDING]
    assert shim_column(steps) == [reserved_mb * MIB]


def test_own_tensors_gives_the_shim_each_tensor_and_the_pre_allocation(paddle, sim):
    variables = sim.cli_json("env", "--own-tensors", flags=TWO_POOLS)
    del variables["LD_PRELOAD"]
    steps = paddle([small(1)], TWO_POOLS, variables)
    assert shim_column(steps, "requested") == [MIB // 2 + PADDING]
    assert shim_column(steps) == [22 * MIB]


def random_plan(seed, length=2000):
    """Sizes recur, so that there are ties and exact fits, and some lie around the class boundary."""
    rng = random.Random(seed)
    usual = [1, 256, 257, MIB // 2, MIB - 255, MIB, MIB + 1, 2 * MIB, 4 * MIB]
    plan, live, count = [INIT], [], 0
    while len(plan) < length:
        chance = rng.random()
        if chance < 0.01:
            plan.append(RELEASE)
        elif chance < 0.06:
            plan.append(BLOCK_INFO)
        elif rng.random() < len(live) / 100:
            plan.append({"op": "free", "index": live.pop(rng.randrange(len(live)))})
        else:
            size = rng.choice(usual) if rng.random() < 0.5 else int(2 ** rng.uniform(0, 25))
            plan.append({"op": "alloc", "bytes": size})
            live.append(count)
            count += 1
    return plan


def test_blocks_land_where_paddles_do(sim, paddle):
    plan = [{"op": "alloc", "bytes": MIB}] * 4 + [{"op": "free", "index": index} for index in (0, 2)]
    plan += [{"op": "alloc", "bytes": MIB // 2}, BLOCK_INFO]
    steps = paddle(plan, named(G=4), shim=False)
    assert steps[-1]["positions"] == [[4 * MIB, offset * MIB] for offset in (0, 1.5, 2)]
    assert_probe_agrees(sim, plan, named(G=4), steps)


RANDOM_FLAGS = {
    "default": {},
    "shared_chunks": named(G=16),
    "two_pools": TWO_POOLS,
    "exact_growth": named(T=1, G=10, Pl=64),
    "free_idle_chunk": TWO_POOLS | {"free_idle_chunk": 1},
    "free_when_no_cache_hit": TWO_POOLS | {"free_when_no_cache_hit": 1},
}


@pytest.mark.parametrize(("seed", "flags"), list(enumerate(RANDOM_FLAGS.values())), ids=RANDOM_FLAGS)
def test_a_random_plan_matches_paddle(sim, paddle, seed, flags):
    plan = random_plan(seed)
    assert_probe_agrees(sim, plan, flags, paddle(plan, flags, shim=False))


def test_no_flag_of_paddles_is_taken_for_a_typo(sim, package):
    """The libraries' symbols have the flags that Python cannot list; the sources, some of other builds."""
    libraries = [
        package / "base/libpaddle.so",
        *package.glob("libs/libphi*.so"),
        package / "libs/libcommon.so",
    ]
    texts = [output_of("nm", "--dynamic", "--demangle", *libraries)]
    texts += [path.read_text(errors="replace") for kind in ("h", "py") for path in package.rglob(f"*.{kind}")]
    names = {name for text in texts for name in re.findall(r"FLAGS_(\w+)", text)}
    assert len(names) > 300 and names >= set(NAMES.values())

    ours = sim.cli_json("flags")["flags"]
    flags = {name: ours[name]["default"] if name in ours else 1 for name in names}
    assert sim.cli("flags", flags=flags).stderr == ""


def test_after_run_paddle_reads_each_flag_as_the_shim_does(sim, package):
    meant = {
        "gpu_memory_limit_mb": ("10GB", "c_uint64", 10240),
        "auto_growth_chunk_size_in_mb": ("1e3", "c_uint64", 1000),
        "fraction_of_gpu_memory_to_use": ("25%", "c_double", 0.25),
        "free_idle_chunk": ("yes", "c_bool", True),
        "alloc_fill_value": ("1e2", "c_int32", 100),
    }
    source = f"""import ctypes, paddle
library = ctypes.CDLL({str(package / "base/libpaddle.so")!r})
for name, (_, kind, value) in {meant!r}.items():
    symbol = f"_ZN12paddle_flags{{6 + len(name)}}FLAGS_{{name}}E"
    assert getattr(ctypes, kind).in_dll(library, symbol).value == value, name
assert paddle.get_flags("FLAGS_small_pool_size_in_mb") == {{"FLAGS_small_pool_size_in_mb": 2}}
"""
    flags = {name: text for name, (text, _, _) in meant.items()}
    env = {"FLAGS_JSON": '{"FLAGS_small_pool_size_in_mb": 2}'}
    sim.cli("run", "--", PYTHON, "-c", source, flags=flags, env=env)


def test_the_shim_finds_each_pool_flag_that_paddle_has(sim, package):
    table = sim.cli("flags", "--markdown").stdout
    flags = dict(re.findall(r"^\| `(\w+)` \| ([^ ]+) \|.*\| yes \|$", table, re.MULTILINE))
    flags |= {"allocator_strategy": "auto_growth", "gpu_memory_limit_mb": "10GB"}
    job = [PYTHON, "-c", "import paddle; from cuda_calls import *; start(); alloc(1)"]
    (said,) = re.findall("growpool: .*", sim.run(job, flags).stderr)
    assert len(flags) > 15 and 'Paddle misreads FLAGS_gpu_memory_limit_mb="10GB"' in said


def test_the_launchers_ranks_are_known(sim, package):
    (sim.folder / "job.py").write_text(f"import os; os.execv({str(DEMO)!r}, ['demo'])")
    # The launcher would ask DNS for this machine's name. Given --ips, it opens no connection.
    source = "import socket; socket.getfqdn = lambda _: '127.0.0.1'; "
    source += "from paddle.distributed.launch.main import launch; launch()"
    launch = [PYTHON, "-c", source, "--ips", "127.0.0.1", "--start_port", 6070]
    sim.run(
        [CLI, "run", "--trace", "trace.%r.jsonl", "--", *launch, "--nproc_per_node", 2, "job.py"], shim=False
    )
    (attempt,) = sim.cli_json("merge", *sim.traces())["attempts"]
    assert [trace.name for trace in sim.traces()] == ["trace.0.jsonl", "trace.1.jsonl"]
    assert (attempt["world_size"], [row["rank"] for row in attempt["ranks"]]) == (2, [0, 1])


@pytest.mark.parametrize("flags", [{}, TWO_POOLS], ids=["default", "two_pools"])
@pytest.mark.parametrize("job", ["leak", "no_leak"])
def test_its_tensors_are_seen_and_its_leak_is_named(sim, plugin_folder, flags, job):
    env = {"CUSTOM_DEVICE_ROOT": plugin_folder, "ASAN_OPTIONS": "detect_leaks=0"}
    done = sim.run_checked([PYTHON, HERE / "train.py", job], flags | {"track_tensors": 1}, env)
    peak, reserved = map(int, done.stdout.split())

    assert sim.events("tensor_peak")[-1]["size"] == peak
    assert sum(event["size"] for event in sim.events("segment")) == reserved
    growing = sim.cli_json("report", *sim.traces())["devices"][0]["growing"]
    assert [site["name"] for site in growing] == ["train.py:16 (tensor_of)"] * (job == "leak")
    assert ("more  train.py:16 (tensor_of)" in done.stderr) == (job == "leak")
    sim.cli("check", "--growth", *sim.traces(), status=int(job == "leak"))


def real_and_replayed(sim, plugin_folder, option):
    """The device's figures under the option: from a run, and from a replay of the trace "seen"."""
    env = {"CUSTOM_DEVICE_ROOT": plugin_folder, "ASAN_OPTIONS": "detect_leaks=0"}
    for each, trace in [("--tensors", "seen"), (option, "real")]:
        sim.cli("run", each, "--trace", trace, "--", PYTHON, HERE / "train.py", "leak", env=env)
    (real,) = sim.cli_json("report", "real")["devices"]
    (replayed,) = sim.cli_json("replay", option, "seen")["devices"]
    return real, replayed


def test_a_replay_of_its_tensors_holds_what_own_tensors_does(sim, plugin_folder):
    real, replayed = real_and_replayed(sim, plugin_folder, "--own-tensors")
    assert replayed["allocations"] == real["allocations"]
    assert replayed["peak_requested"] == pytest.approx(
        real["peak_requested"], abs=PADDING * real["allocations"]
    )
    # The padding changes which holes fit, in a pool that this job fragments badly.
    assert replayed["peak_reserved"] == pytest.approx(real["peak_reserved"], rel=0.1)
    assert sim.cli_json("tune", "seen")["own_tensors"]["floor"] == replayed["peak_requested"]


@pytest.mark.parametrize(("mb", "verdict"), [(90, "fragmentation"), (99, "over_limit")])
@pytest.mark.parametrize("tracked", [0, 1])
def test_a_fragmented_pool_is_told_from_true_need(sim, plugin_folder, paddle, mb, verdict, tracked):
    plan = [
        {"op": "alloc", "bytes": 80 * MIB},
        {"op": "free", "index": 0},
        large(4),
        {"op": "try_alloc", "mb": mb},
    ]
    flags, limit = {"gpu_allocator_retry_time": 0}, {"GROWPOOL_GPU_MEMORY_LIMIT_MB": 100}
    assert not paddle(plan, flags | {"trace_file": "t", "track_tensors": tracked}, limit)[-1]["ok"]
    explained = sim.cli_json("explain", "t", status=1)
    last = explained["last_refusal"]
    assert not tracked or explained["own_tensors"]["served"] == (verdict == "fragmentation")
    assert (last["verdict"], last["tensors"], last["cached"]) == (verdict, 4 * MIB, 76 * MIB)
    assert "PYTORCH" not in last["advice"]

    env = limit | {"CUSTOM_DEVICE_ROOT": plugin_folder, "ASAN_OPTIONS": "detect_leaks=0"}
    advised = "--own-tensors --set allocator_strategy=caching"
    command = [CLI, "run", *advised.split(), "--", PYTHON, HERE / "run_plan.py"]
    steps = json.loads(sim.run(command, flags, env, shim=False, stdin=json.dumps(plan)).stdout)
    assert steps[-1]["ok"] == (advised in last["advice"]) == (verdict == "fragmentation")


def test_a_refusal_that_paddle_mends_leaves_no_fatal_dump(sim, paddle):
    plan = [{"op": "alloc", "bytes": 60 * MIB}, {"op": "free", "index": 0}, large(70)]
    paddle(plan, {"dump_file": "d", "gpu_allocator_retry_time": 0}, {"GROWPOOL_GPU_MEMORY_LIMIT_MB": 100})
    assert sim.cli_json("explain", "d")["last_refusal"]["recovered"]


GROWING = [
    step
    for index in range(10)
    for step in ({"op": "alloc", "bytes": (100 + 10 * index) * MIB}, {"op": "free", "index": index})
]


@pytest.mark.parametrize(("name", "is_ordered"), [("libplugin.so", False), ("libphi_plugin.so", True)])
def test_under_compact_it_keeps_its_pool_and_holds_little(sim, plugin_folder, name, is_ordered):
    """Only a free by one of Paddle's own libraries, as on a GPU, is ordered."""
    (sim.folder / "plugins").mkdir()
    shutil.copy(next(plugin_folder.glob("*.so")), sim.folder / "plugins" / name)
    env = {"CUSTOM_DEVICE_ROOT": sim.folder / "plugins", "ASAN_OPTIONS": "detect_leaks=0"}
    flags = {"compact": 1, "trace_file": "trace.jsonl"}
    done = sim.run([PYTHON, HERE / "run_plan.py"], flags, env, stdin=json.dumps(GROWING))
    last = json.loads(done.stdout)[-1]

    assert "growpool" not in done.stderr
    assert last["reserved"] // MIB == last["allocated"] // MIB == 190
    assert last["shim"]["peak_reserved"] == 192 * MIB
    assert {"lane" in event for event in sim.events("free")} == {is_ordered}
    sim.cli("check", "trace.jsonl")


def test_a_tensor_beyond_the_limit_spills(sim, plugin_folder):
    env = {"CUSTOM_DEVICE_ROOT": plugin_folder, "ASAN_OPTIONS": "detect_leaks=0"}
    flags = {"spill_mb": 64, "trace_file": "trace.jsonl"}
    env["GROWPOOL_GPU_MEMORY_LIMIT_MB"] = 160
    done = sim.run([PYTHON, HERE / "run_plan.py"], flags, env, stdin=json.dumps(GROWING))
    assert json.loads(done.stdout)[-1]["allocated"] // MIB == 190
    assert sim.cli_json("report", "trace.jsonl")["devices"][0]["spill"]["peak"] // MIB == 30
    sim.cli("check", "trace.jsonl")


def test_a_replay_of_its_tensors_holds_what_compact_does(sim, plugin_folder):
    real, replayed = real_and_replayed(sim, plugin_folder, "--compact")
    assert replayed["peak_reserved"] == pytest.approx(real["peak_reserved"], rel=0.1)


def test_a_quiet_paddle_process_gives_its_cache_back_to_its_group(group, plugin_folder):
    source = (HERE / "train.py").read_text().split("random.seed")[0]
    source += "kept = tensor_of(MIB); tensor_of(600 * MIB); print([1], flush=True); sys.stdin.read()"
    env = {"CUSTOM_DEVICE_ROOT": plugin_folder, "ASAN_OPTIONS": "detect_leaks=0"}
    idle = group.start([PYTHON, "-c", source], env)
    idle.hear()
    assert group.shown()[0]["held"] > 600 * MIB
    assert group.member(group_wait_ms=10_000)("take(600)")
    idle.end()
