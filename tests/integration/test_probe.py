"""The numbers of Paddle's own flag tests, through the real shim and cudaMalloc."""

import json

import pytest
from support import MIB, NAMES

INIT, BLOCK_INFO = {"op": "init"}, {"op": "all_block_info"}


def large(mb):
    return {"op": "alloc_large", "mb": mb}


def probe(machine, plan, *options, status=0, **flags):
    as_json = {f"FLAGS_{NAMES.get(name, name)}": value for name, value in flags.items()}
    env = {"FLAGS_JSON": json.dumps(as_json | {"FLAGS_alignment_size": 256})}
    out = machine.folder / "out.json"
    out.write_text("an older result, " * 1000)
    words = ["--simulate"] * machine.simulated + ["--plan", json.dumps(plan), "--out", out, *options]
    machine.cli("probe", *words, env=env, status=status)
    return json.loads(out.read_text())


@pytest.mark.parametrize(
    ("flags", "plan", "expected"),
    [
        (
            dict(T=1, G=10, Gs=2, Gl=16, Ps=2, Pl=20),
            [INIT, {"op": "alloc_small", "mb_per_block": 0.5, "blocks": 7}],
            [(23068672, 256), (25165824, 3670016)],
        ),
        (dict(T=1, Gs=0, Gl=16, Ps=0, Pl=6), [INIT, large(8)], [(6291712, 256), (23068928, 8388864)]),
        (
            dict(T=0, G=10, Gs=2, Gl=4, Ps=2, Pl=6),
            [INIT, {"op": "alloc_small", "blocks": 1, "mb": 99}, large(10)],
            [(10485760, 256), (10485760, 524288), (20971520, 11010048)],
        ),
        (dict(V2=True, Pl=6), [INIT, large(20)], [(256, 256), (20971776, 20971776)]),
    ],
)
def test_peaks_after_each_step(machine, flags, plan, expected):
    result = probe(machine, plan, **flags)
    assert list(zip(result["reserved"], result["allocated"], strict=True)) == expected
    assert (result["api"], "simulated" in result["device"]) == ("cudaMalloc", machine.simulated)


def test_block_info(machine):
    ((chunk,),) = probe(machine, [INIT, large(1), BLOCK_INFO], T=0, G=4)["all_block_info"]
    base = chunk[0][1]
    assert chunk == [[3145472, base, True], [1048576, base + 3145472, False], [256, base + 4194048, False]]


def test_the_limit(machine):
    result = probe(machine, [{"op": "try_alloc", "mb": 5}, {"op": "try_alloc", "mb": 20}], L=10)
    assert result["try_alloc_ok"] == [True, False]
    assert result["reserved"] == result["allocated"] == [5242880, 5242880]


def test_both_idle_rules(machine):
    flags = dict(free_idle_chunk=True, free_when_no_cache_hit=True, print_allocator_trace_info=True)
    result = probe(machine, [INIT, {"op": "alloc_small"}], T=1, Pl=5, **flags)
    assert (result["reserved"], result["allocated"]) == ([5242880, 5242880], [256, 2097152])
    assert result["current_reserved"] == [256, 2097152]


def test_our_own_steps(sim):
    def free(index):
        return {"op": "free", "index": index}

    plan = [{"op": "alloc", "bytes": MIB}] * 4 + [free(0), free(2), {"op": "alloc", "bytes": MIB // 2}]
    plan += [BLOCK_INFO, free(1), free(3), free(4), {"op": "release"}]
    result = probe(sim, plan, "--log", "log", G=4)
    ((chunk,),) = result["all_block_info"]
    assert [(address - chunk[0][1]) / MIB for size, address, _ in chunk if size == MIB // 2] == [1, 1.5]
    assert result["current_reserved"][-2:] == [4 * MIB, 0]
    assert len((sim.folder / "log").read_text().splitlines()) == len(plan)


def test_a_step_that_fails_keeps_the_results_before_it(sim):
    assert probe(sim, [INIT, large(20)], status=1, L=10)["allocated"] == [256]


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ("[{", "expected"),
        ("{}", "a JSON array"),
        ('[{"op":"aloc"}]', '"aloc"'),
        ('[{"op":"alloc"}]', '"bytes"'),
        ('[{"op":"alloc_large","mb":-1}]', '"mb"'),
        ('[{"op":"free","index":0}]', "no such alloc"),
        ('[{"op":"alloc","bytes":1},{"op":"free","index":0},{"op":"free","index":0}]', "freed already"),
    ],
)
def test_a_bad_plan_is_refused_before_anything_is_written(sim, plan, cause):
    assert cause in sim.cli("probe", "--simulate", "--plan", plan, "--out", "out", status=2).stderr
    assert not (sim.folder / "out").exists()


def test_a_mistyped_key_is_pointed_out(sim):
    done = sim.cli("probe", "--simulate", "--plan", '[{"op":"try_alloc","MB":9}]')
    assert 'ignoring the unknown key "MB"' in done.stderr
