"""With no flags, a job and its neighbours are no worse off than on the bare driver."""

import pytest
from support import MIB, NAMES, finish, python, records, told

# Blocks of every magnitude, some of which stay for good, as close to 80% of the card as they fit.
# Its arguments are a seed and the number of calls.
MAKE_PLAN = python("""
    import math, random
    start()
    rng, live, plan = random.Random(int(sys.argv[1])), {}, []
    largest = math.log2(0.75 * memory_info()[1] * MIB)
    while len(plan) < int(sys.argv[2]):
        size = int(2 ** rng.uniform(rng.choice([8, largest - 3.6]), largest))
        is_virtual = rng.random() < 0.1
        size = -(-size // (2 * MIB)) * 2 * MIB if is_virtual else size
        available, total = memory_info()
        if rng.random() < 0.55 and total - available + size / MIB + 2 <= 0.8 * total:
            block = try_create(size) if is_virtual else alloc(size)
            if size > MIB or rng.random() < 0.8:
                live[len(plan)] = is_virtual, block
            plan.append(["create" if is_virtual else "alloc", size])
        elif live:
            is_virtual, block = live.pop(number := rng.choice(list(live)))
            call("cuMemRelease" if is_virtual else "cuMemFree_v2", c_uint64(block))
            plan.append(["cuMemRelease" if is_virtual else "cuMemFree_v2", number])
    tell(*plan)
""")
FOLLOW_PLAN = python("""
    start()
    blocks, refused = {}, 0
    for number, (op, operand) in enumerate(json.load(sys.stdin)):
        if op in ("alloc", "create"):
            blocks[number] = (try_alloc if op == "alloc" else try_create)(operand)
            refused += not blocks[number]
        elif blocks[operand]:
            call(op, c_uint64(blocks[operand]))
    held = stats()["peak_reserved"]
    if hasattr(driver, "simgpu_peak"):
        driver.simgpu_peak.restype = c_uint64
        held = driver.simgpu_peak(0)
    tell(refused, stats()["peak_requested"], held)
""")
CARD = {"SIMGPU_MEMORY_MB": 1024, "SIMGPU_CARD": None}
QUICK = {"idle_timeout_ms": 40}


@pytest.mark.parametrize("seed", range(4))
def test_within_80_percent_nothing_is_refused_and_the_peak_is_bounded(sim, pytestconfig, seed):
    seed += 100 * pytestconfig.getoption("seed")
    plan = sim.run([*MAKE_PLAN, seed, 2000], env=CARD, shim=False).stdout

    for flags, card in (({}, 1024), ({"gpu_memory_limit_mb": 1024}, 8192), ({}, 8192)):
        env = CARD | {"SIMGPU_MEMORY_MB": card, "FLAGS_trace_file": "trace.%p.jsonl"}
        ((refused, live, held),) = told(sim.run(FOLLOW_PLAN, flags, env, stdin=plan))
        assert refused == 0 and 700 * MIB < live <= held <= 1.3 * live + 64 * MIB
    sim.cli("check", *sim.traces())
    ((refused, _, _),) = told(sim.run(FOLLOW_PLAN, {"allocator_strategy": "auto_growth"}, CARD, stdin=plan))
    assert refused > 0


@pytest.mark.alone
def test_within_80_percent_of_a_whole_card_nothing_is_refused(machine, pytestconfig):
    """The plan is short, since even so a real driver has to hand out terabytes."""
    plan = machine.run([*MAKE_PLAN, pytestconfig.getoption("seed"), 300], shim=False).stdout
    ((refused, live, held),) = told(machine.run(FOLLOW_PLAN, stdin=plan))
    assert refused == 0 and live <= held <= 1.3 * live + 64 * MIB


def test_a_tiny_block_pins_no_large_chunk(sim):
    job = python("""
        start(), free(alloc(900 * MIB)), alloc(4096)
        call("cuMemRelease", c_uint64(try_create(200 * MIB))), alloc(902 * MIB)
    """)
    sim.run_checked(job, env=CARD)


def test_growing_inputs_leave_the_card_to_a_neighbour(sim):
    card = {"SIMGPU_MEMORY_MB": 8192}
    job = sim.start(python("start(); [free(alloc(mib * MIB)) for mib in range(150, 191)]; pause()"), env=card)
    job.stdout.readline()
    sim.run(python("start(); alloc(7900 * MIB)"), env=card, shim=False)
    finish(job)


@pytest.mark.parametrize("then", ["alloc", "try_create"])
def test_a_block_that_was_freed_on_a_stream_makes_way_too(sim, then):
    job = python("""
        start()
        stream = new_stream()
        free_async(alloc(500 * MIB), stream), call("cuStreamSynchronize", stream)
        globals()[sys.argv[1]](510 * MIB), tell(stats()["peak_reserved"] // MIB)
    """)
    assert told(sim.run_checked([*job, then], {"idle_timeout_ms": 0})) == [[510]]


def test_idle_chunks_leave_room_for_what_no_hook_sees(sim):
    job = python("""
        start(), free(alloc(800 * MIB)), alloc(200 * MIB)
        call("cuCtxCreate_v2", byref(c_void_p()), 0, 0), tell(stats()["reserved"] // MIB)
    """)
    assert told(sim.run_checked(job, env=CARD | {"SIMGPU_CONTEXT_MB": 16})) == [[200]]


def test_a_repeated_pair_does_not_call_the_driver(sim):
    job = python("start(); [free(alloc(size)) for size in (1, MIB, 1 << 30, 950 * MIB) for _ in range(9)]")
    sim.run_checked(job)
    assert [event["size"] for event in sim.events("chunk_alloc")] == [512, MIB, 1 << 30]


@pytest.mark.parametrize(
    ("flags", "strategy"),
    [
        ({}, "caching"),
        (
            {"gpu_memory_limit_mb": 99, "max_idle_mb": 99, "alloc_fill_value": 0, "free_mode": "ordered"},
            "caching",
        ),
        ({"allocator_strategy": "auto_growth"}, "auto_growth"),
        ({"auto_growth_chunk_size_in_mb": 0}, "auto_growth"),
        ({"free_idle_chunk": "false"}, "auto_growth"),
        ({"alignment_size": 512}, "auto_growth"),
    ],
)
def test_a_flag_that_shapes_paddles_pool_asks_for_its_rules(sim, flags, strategy):
    sim.run_checked(python("start(); free(alloc(8 * MIB)); alloc(MIB)"), flags)
    assert records(sim.traces()[0])[0]["flags"]["allocator_strategy"] == strategy
    assert len(sim.events("chunk_alloc")) == (2 if strategy == "caching" else 1)


@pytest.mark.parametrize("flags", [{}, {"reserve_mb": 256}], ids=["default", "reserve"])
def test_large_blocks_are_aligned_as_the_drivers_are(machine, flags):
    job = python("""
        start(), alloc(1000), free(alloc(10 * MIB + 1000))
        tell(*(alloc(size) % (2 * MIB) for size in (10 * MIB, 2 * MIB + 1, 3 * MIB + 512)))
    """)
    assert told(machine.run_checked(job, flags)) == [[0, 0, 0]]


def test_a_reserve_beside_a_block_of_an_odd_size_keeps_blocks_aligned(sim):
    job = python("start(); call('cuMemAllocManaged', byref(c_uint64()), 1001, 1); tell(alloc(1) % 512)")
    assert told(sim.run_checked(job, {"reserve_mb": 8})) == [[0]]


@pytest.mark.threaded
@pytest.mark.parametrize("more", [{}, {"free_mode": "ordered"}, {"reserve_mb": 32}], ids=str)
def test_idle_memory_goes_back_while_the_job_makes_no_call(machine, more):
    job = python("""
        start(), free(alloc(64 * MIB)), free_async(alloc(48 * MIB))
        wait_until(lambda: stats()["reserved"] == int(sys.argv[1]) * MIB)
    """)
    machine.run_checked([*job, more.get("reserve_mb", 0)], QUICK | more)


@pytest.mark.parametrize("more", [{}, {"use_virtual_memory_auto_growth": 1}], ids=str)
def test_an_ordered_free_during_a_capture_goes_back_once_the_gpu_is_idle(machine, more):
    job = python("""
        start()
        busy, captured, block = new_stream(), new_stream(), alloc(64 * MIB)
        resume = stall(busy)
        call("cuStreamBeginCapture_v2", captured, 2), free(block)
        call("cuStreamEndCapture", captured, byref(c_void_p()))
        time.sleep(0.2)
        assert stats()["reserved"] >= 64 * MIB
        resume()
        wait_until(lambda: stats()["reserved"] == 0)
    """)
    machine.run_checked(job, QUICK | {"free_mode": "ordered"} | more)


@pytest.mark.parametrize("threshold", [0, 20])
def test_the_stream_ordered_pool_keeps_only_what_its_threshold_asks(machine, threshold):
    job = python("""
        start()
        pool, threshold = c_void_p(), int(sys.argv[1]) * MIB
        call("cuDeviceGetMemPool", byref(pool), 0)
        call("cuMemPoolSetAttribute", pool, 4, byref(c_uint64(threshold)))
        stream = new_stream()
        resume = stall(stream)
        free_async(alloc_async(64 * MIB, stream), stream), resume()
        wait_until(lambda: stats()["reserved"] <= threshold + 4 * MIB)
        time.sleep(0.1)
        tell(stats()["reserved"] // MIB)
    """)
    done = machine.run_checked([*job, threshold], QUICK | {"serve_stream_ordered": 1, "stitch_page_mb": 4})
    assert told(done) == [[threshold]]


def test_paddles_rules_keep_idle_memory_unless_a_timeout_is_given(sim):
    job = python("start(); free(alloc(MIB)); wait_until(lambda: stats()['reserved'] == 0)")
    for flags in ({"allocator_strategy": "auto_growth"}, {"use_virtual_memory_auto_growth": 1}):
        sim.run_checked(job, QUICK | flags)
    threads = python("start(); alloc(1); time.sleep(0.1); os.system('cat /proc/$PPID/task/*/comm')")
    assert "growpool-idle" in sim.run(threads).stdout
    assert "growpool-idle" not in sim.run(threads, {"allocator_strategy": "auto_growth"}).stdout


# The driver's free waits for the GPU, which may be waiting for the job's next launch.
@pytest.mark.parametrize("hindrance", ["busy", "capturing"])
def test_no_chunk_is_freed_unasked_until_the_gpu_is_idle(machine, hindrance):
    job = python("""
        start()
        stream, graph, block = new_stream(), c_void_p(), alloc(512)
        idle = alloc(200 * MIB)
        if sys.argv[1] == "busy":
            free(idle)
            resume = stall(stream)
        else:
            call("cuStreamBeginCapture_v2", stream, 2), free(idle)
            resume = lambda: call("cuStreamEndCapture", stream, byref(graph))
        alloc(100 * MIB), time.sleep(0.4)
        tell(stats()["reserved"] // MIB)
        resume(), free(block)
        tell(stats()["reserved"] // MIB)
    """)
    assert told(machine.run_checked([*job, hindrance], {"idle_timeout_ms": 300})) == [[300], [100]]


def test_an_eviction_that_was_put_off_is_made_at_the_next_free(sim):
    job = python("""
        start()
        stream = new_stream()
        free(alloc(500 * MIB))
        for mib in range(510, 560, 10):
            resume = stall(stream)
            block = alloc(mib * MIB)
            resume(), free(block)
            tell(stats()["reserved"] // MIB <= mib)
    """)
    # With this timeout the timer ticks while each request waits for the GPU.
    assert told(sim.run_checked(job, {"idle_timeout_ms": 800})) == [[True]] * 5


@pytest.mark.parametrize("bound", [{"max_idle_mb": 16}, {"free_idle_chunk": 1}], ids=str)
@pytest.mark.parametrize(
    "pool",
    ["serve_stream_ordered", "use_virtual_memory_auto_growth", "use_cuda_malloc_async_allocator", None],
)
def test_a_bound_on_idle_memory_holds_for_every_pool(machine, pool, bound):
    job = python("""
        start()
        stream = new_stream()
        if sys.argv[1] == "serve_stream_ordered":
            resume = stall(stream)
            [free_async(block, stream) for block in [alloc_async(64 * MIB, stream) for _ in range(4)]]
            resume()
        else:
            [free(block) for block in [alloc(64 * MIB) for _ in range(4)]]
        wait_until(lambda: stats()["reserved"] <= 16 * MIB)
    """)
    flags = (
        bound | {"allocator_strategy": "auto_growth", "free_mode": "ordered"} | ({pool: 1} if pool else {})
    )
    machine.run_checked([*job, pool], flags)


def test_a_replay_predicts_evictions_and_timeouts(sim):
    rows = [(0, "allocate", 100), (1, "free", 100), (2, "allocate", 100), (3, "free", 100)]
    rows += [(20, "allocate", 100), (21, "free", 100), (22, "allocate", 200)]
    lines = [f"1,00:00:{second:02}.000000,{action},0x1000,{mib * MIB},0" for second, action, mib in rows]
    (sim.folder / "log.csv").write_text("\n".join(["Thread,Time,Action,Pointer,Size,Stream", *lines, ""]))

    def replayed(*options):
        (device,) = sim.cli_json("replay", "log.csv", *options)["devices"]
        return device["driver_allocs"], device["peak_reserved"] // MIB

    assert replayed() == (3, 200)
    assert replayed("--set", "idle_timeout_ms=0") == (2, 200)
    assert replayed("--set", "auto_growth_chunk_size_in_mb=0") == (2, 300)


def test_tune_and_explain_offer_it_to_a_job_that_fragments(sim):
    job = python("start(); free(alloc(80 * MIB)); alloc(2 * MIB); try_alloc(90 * MIB)")
    sim.run(job, {"allocator_strategy": "auto_growth", "trace_file": "a.jsonl"}, {"SIMGPU_MEMORY_MB": 128})
    assert {"allocator_strategy": "caching"} in sim.cli_json("explain", "a.jsonl", status=1)["remedies"]

    # With growth steps ruled out, nothing else reaches the floor in as few calls.
    job = python("start(); free(alloc(800 * MIB)); alloc(MIB); alloc(900 * MIB)")
    sim.run(job, {"allocator_strategy": "auto_growth", "trace_file": "b.jsonl"}, {"SIMGPU_CARD": None})
    fixed = [f"--set={NAMES[symbol]}=0" for symbol in ("G", "T")]
    assert sim.cli_json("tune", "b.jsonl", *fixed)["flags"] == {"allocator_strategy": "caching"}
