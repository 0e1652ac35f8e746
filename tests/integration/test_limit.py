"""The limit holds on every route, and every query reports it."""

import ast
import re
import shutil
import sys

import pytest
from support import MIB, PROGRAMS, STRATEGIES, finish, python, records, told

LIMIT = "gpu_memory_limit_mb"
CARD = {"SIMGPU_MEMORY_MB": 8192, "SIMGPU_DEVICES": 2}


@pytest.mark.threaded
@pytest.mark.parametrize(
    "strategy", ["default", "passthrough", "stitched_ordered", "async_backend", "own_tensors"]
)
def test_every_route_is_limited(machine, strategy):
    machine.run_checked([PROGRAMS / "limit"], STRATEGIES[strategy] | {LIMIT: 256})
    routes = {event.get("route", "plain") for event in machine.events("alloc")}
    assert routes == {"plain", "pitched", "managed", "stream_ordered", "virtual", "array"}
    (device,) = machine.cli_json("replay", *machine.traces())["devices"]
    assert device["peak_reserved"] == device["recorded"]["peak_reserved"] == 256 * MIB


def test_idle_memory_makes_way_when_the_driver_refuses(sim):
    job = python("start(); free(alloc(60 * MIB)); tell(bool(try_create(80 * MIB)), try_create(40 * MIB))")
    assert told(sim.run_checked(job, env={"SIMGPU_MEMORY_MB": 100})) == [[True, None]]


def test_the_reserve_makes_way_and_is_taken_again(sim):
    job = python("""
        start()
        free(alloc(1))
        handle = try_create(80 * MIB)
        tell(stats()["reserved"] / MIB)
        call("cuMemRelease", c_uint64(handle))
        tell(try_create(120 * MIB), stats()["reserved"] / MIB)
    """)
    assert told(sim.run_checked(job, {"reserve_mb": 60, LIMIT: 100})) == [[80], [None, 60]]


def test_a_direct_request_waits_for_another_threads_free(sim):
    job = python("""
        import threading
        start()
        first = try_create(8 * MIB)
        threading.Timer(0.05, call, ["cuMemRelease", c_uint64(first)]).start()
        assert try_create(8 * MIB)
    """)
    sim.run_checked(job, {LIMIT: 10, "gpu_allocator_retry_time": 60000})


def test_a_driver_pools_last_step_shows_in_the_figures(sim):
    job = python("""
        start(), alloc(95 * MIB)
        call("cuMemAllocAsync", byref(c_uint64()), c_size_t(MIB), None)
        tell(stats()["reserved"] / MIB, memory_info()[0], try_alloc(512))
    """)
    assert told(sim.run_checked(job, {"gpu_memory_limit_mb": 100})) == [[127, 0, None]]
    sim.cli("check", "--max-peak", 101, *sim.traces(), status=1)
    sim.cli("replay", "--limit", 99, *sim.traces()), sim.cli("replay", "--limit", 95, *sim.traces(), status=1)


@pytest.mark.parametrize("strategy", ["default", "stitched"])
def test_a_driver_pools_rounding_is_not_blamed_on_our_flags(sim, strategy):
    job = python(
        "start(); call('cuMemAllocAsync', byref(c_uint64()), c_size_t(MIB), None); try_alloc(80 * MIB)"
    )
    said = sim.run_checked(job, STRATEGIES[strategy] | {LIMIT: 100}).stderr
    for text in said, sim.cli("explain", *sim.traces(), status=1).stdout:
        assert "31.00 MiB is held in pieces that cannot serve it, by the driver's own pools" in text
        assert "raise gpu_memory_limit_mb" in text and "joins free pieces" not in text


def test_the_options_that_the_message_at_exit_offers_serve_the_request(sim):
    job = python("start(); alloc(60 * MIB); tell(bool(try_alloc(70 * MIB)))")
    said = sim.cli("run", "--limit", "100", "--", *job).stderr
    spill = re.search(r"--spill \w+", said)[0].split()
    assert "(--limit)" in said and told(sim.cli("run", "--limit", "100", *spill, "--", *job)) == [[True]]


@pytest.mark.parametrize("page, advice", [(2, "raise gpu_memory_limit_mb"), (8, "stitch_page_mb=2")])
def test_advice_names_no_flag_that_is_set(sim, page, advice):
    job = python(f"""
        start()
        blocks = [alloc({page} * MIB // 2) for _ in range(2 * 32 // {page})]
        list(map(free, blocks[::2]))
        try_alloc(8 * MIB)
    """)
    said = sim.run(job, {"use_virtual_memory_auto_growth": 1, "stitch_page_mb": page, LIMIT: 32}).stderr
    assert "fragmentation" in said and advice in said and "use_virtual_memory_auto_growth" not in said


def test_managed_memory_can_be_left_out(sim):
    job = python("start(); tell(driver.cuMemAllocManaged(byref(c_uint64()), c_size_t(20 * MIB), 1))")
    assert [told(sim.run(job, {LIMIT: 10, "count_managed": on})) for on in (1, 0)] == [[[2]], [[0]]]


def test_imported_memory_does_not_count(sim):
    exporter = sim.start(python("start(); pause(export(alloc(20 * MIB)))"))
    handle = exporter.stdout.readline().strip()
    sim.run(python(f"start(); alloc(10 * MIB); assert try_import('{handle}')"), {LIMIT: 10})
    finish(exporter)


def test_each_device_has_its_own_budget(sim):
    job = python("""
        start(0)
        on_other = try_create(20 * MIB, device=1)
        tell(total_mib(0), total_mib(1), try_alloc(11 * MIB), memory_info(), stats(1)["reserved"] / MIB)
        call("cuMemRelease", c_uint64(on_other))
        tell(stats(0)["reserved"], stats(1)["reserved"])
    """)
    done = sim.cli("run", "--limit", "25%", "--limit", "0:10MB", "--trace", "trace.jsonl", *job, env=CARD)
    assert told(done) == [[10, 1024, None, [10, 10], 20], [0, 0]]
    sim.cli("check", "trace.jsonl")


def test_a_limit_for_a_device_that_is_not_there_is_pointed_out(sim):
    assert "names device 3" in sim.run(python("start(); alloc(1)"), {LIMIT: "3:1GB"}, CARD).stderr


@pytest.mark.parametrize("limit", ["4GB", "25%"])
def test_all_queries_agree_and_the_free_memory_can_be_had(machine, limit):
    job = python("""
        start()
        before = total_mib()
        kept = alloc(100 * MIB)
        free(alloc(200 * MIB))
        tell(before, total_mib(), memory_info(), *nvml_info())
        alloc(0.9 * memory_info()[0] * MIB)
    """)
    ((before, total, info, old, new),) = told(machine.run(job, {LIMIT: limit}))
    real = ast.literal_eval(machine.run(python("start(); print(total_mib())"), shim=False).stdout)
    budget = 4096 if limit == "4GB" else real // 4 - 1024
    assert (before, total, info) == (budget, budget, [budget - 100, budget])
    assert (old, new) == ([budget, budget - 100, 100], [budget, 0, budget - 100, 100])


def test_free_memory_is_no_more_than_the_driver_has_and_idle_chunks_count(sim):
    neighbour = sim.start(python("start(); alloc(7000 * MIB); pause()"), env=CARD, shim=False)
    neighbour.stdout.readline()
    job = python("start(); alloc(92 * MIB); free(alloc(500 * MIB)); tell(memory_info(), nvml_info()[1])")
    assert told(sim.run(job, {LIMIT: 4096}, CARD)) == [[[1100, 4096], [4096, 0, 1100, 2996]]]
    for flags in ({}, {LIMIT: "1TB"}):
        assert told(sim.run(job, flags, CARD)) == [[[1100, 8192], [8672, 480, 1100, 7092]]]
    finish(neighbour)


def test_a_query_does_not_freeze_the_flags_or_start_anything(sim):
    job = python(f"""
        start()
        tell(total_mib(), os.listdir("."))
        os.environ["FLAGS_{LIMIT}"] = "64"
        tell(total_mib(), try_alloc(65 * MIB))
    """)
    assert told(sim.run(job, {"trace_file": "t"}, CARD)) == [[8192, ["card"]], [64, None]]


def test_a_framework_that_asks_nvml_first_sees_its_budget_and_cuda_does_not_begin(sim):
    job = python("""
        ctypes.CDLL("libcudart.so.12")
        tell(nvml_info(0)[0][0], nvml_info(1)[0][0], driver.cuDeviceGetCount(byref(ctypes.c_int())))
    """)
    for visible, totals in [("1,0", [3072, 100]), ("GPU-51000000-0000-0000-0000-000000000001", [8672, 100])]:
        done = sim.run(job, {LIMIT: "0:100,1:50%"}, CARD | {"CUDA_VISIBLE_DEVICES": visible})
        assert told(done) == [[*totals, 3]]


def test_a_card_with_no_memory_query_in_nvml_still_gets_its_limit(sim):
    job = python("""
        start()
        nvml, device = ctypes.CDLL("libnvidia-ml.so.1"), c_void_p()
        old, new = (c_uint64 * 3)(), (c_uint64 * 5)(40 | 2 << 24)
        assert nvml.nvmlInit_v2() == nvml.nvmlDeviceGetHandleByIndex_v2(0, byref(device)) == 0
        tell(nvml.nvmlDeviceGetMemoryInfo(device, old), nvml.nvmlDeviceGetMemoryInfo_v2(device, new), *old)
        alloc(500 * MIB)
        tell(*memory_info(), try_alloc(100 * MIB))
    """)
    done = sim.run_checked(job, {LIMIT: "25%"}, {"SIMGPU_MEMORY_MB": 4096, "SIMGPU_NVML_MEMORY": 0})
    not_supported = 3
    assert told(done) == [[not_supported, not_supported, 0, 0, 0], [12, 512, None]]


def test_a_monitor_sees_the_real_card(sim):
    assert told(sim.run(python("tell(nvml_info()[0][0])"), {LIMIT: 100}, CARD)) == [[8672]]
    job = python("start(); tell(nvml_info()[0][0])")
    named = [shutil.which("bash"), "-c", 'exec -a nvidia-smi "$@"', "sh", *job]
    assert told(sim.run(named, {LIMIT: 100}, CARD | {"PYTHONHOME": sys.base_prefix})) == [[8672]]


def test_two_jobs_at_half_fill_their_budgets_side_by_side(sim):
    job = python("start(); pause(bool(try_alloc(total_mib() * MIB)))")
    card = CARD | {"SIMGPU_CONTEXT_MB": 530}

    def both(flags):
        jobs, answers = [], []
        for _ in range(2):
            jobs.append(sim.start(job, flags | {LIMIT: "50%"}, card))
            answers.append(jobs[-1].stdout.readline().strip())
        for each in jobs:
            finish(each)
        return answers

    assert both({}) == ["True", "True"]
    assert both({"overhead_mb": 0}) == ["True", "False"]


def test_replay_takes_a_percentage_and_counts_what_the_driver_served(sim):
    sim.run_checked(python("start(); free(alloc(600 * MIB)); try_create(800 * MIB)"), env=CARD)
    (trace,) = sim.traces()
    assert sim.cli_json("replay", trace, "--limit", "25%")["devices"][0]["peak_reserved"] == 800 * MIB
    failure = sim.cli_json("replay", trace, "--limit", "700", status=1)["first_failure"]
    assert (failure["size"], failure["reason"]) == (800 * MIB, "limit")


@pytest.mark.parametrize(
    ("op", "change", "finding"),
    [("alloc", {"size": 11 * MIB}, "over the limit"), ("free", {"addr": "0x1"}, "double or unknown free")],
)
def test_check_holds_direct_blocks_to_the_rules(sim, op, change, finding):
    sim.run_checked(python("start(); call('cuMemRelease', c_uint64(try_create(2 * MIB)))"), {LIMIT: 10})
    changed = [record | change if record.get("op") == op else record for record in records(*sim.traces())]
    assert finding in sim.cli("check", sim.write_records("t", changed), status=1).stdout


REQUESTS = python("""
    start()
    tell(*[n for n in range(1, 401) if not (try_alloc, try_create)[n % 2](2 * MIB)])
""")


def test_the_nth_request_can_be_made_to_fail_on_any_route(machine):
    assert told(machine.run_checked(REQUESTS, {"fail_nth": 7, "fail_count": 2})) == [[7, 8]]
    assert [event["reason"] for event in machine.events("refusal")] == ["injected"] * 2


def test_a_seed_repeats_its_failures(machine):
    runs = [
        told(machine.run(REQUESTS, {"fail_probability": "25%", "fail_seed": seed}))[0] for seed in (1, 1, 2)
    ]
    assert runs[0] == runs[1] != runs[2]
    assert all(60 < len(run) < 140 for run in runs)
