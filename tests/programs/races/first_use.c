/* Two threads make a process's, a device's or a pool's first allocation at once. */
#include "racer.h"

/* The second waits for the first, which is paused at `symbol`; and nothing is opened twice. */
static void expect_one_opening(const char *symbol)
{
    struct racer first = {call_alloc, .size = MIB}, second = first;
    unsigned long calls = simgpu_calls(symbol);

    pause_before(&first, symbol);
    expect_blocked(&second);
    OK(finish(&first));
    OK(finish(&second));
    EQUAL(simgpu_calls(symbol), calls + 1);
    EQUAL(stats(0).requested, 2 * MIB);
}

CASE(the_shim_starts_once)
{
    begin("");
    expect_one_opening("cuDeviceGetCount");
}

/* A debug build asserts it. The loader's lock would deadlock with the start-up lock. */
CASE(the_driver_is_loaded_with_no_lock_held)
{
    OK(cuInit(0));
    OK(run(&(struct racer){call_alloc_async, use_new_context(0), .size = MIB}));
}

CASE(a_ledger_opens_once)
{
    begin("");
    expect_one_opening("cuDeviceTotalMem_v2");
}

CASE(a_contexts_pool_opens_once)
{
    begin("");
    expect_one_opening("cuMemGetInfo_v2");
}

/* Both blocks fit in one of the pool's steps of growth, which is counted once. */
static void expect_one_pool(const char *symbol)
{
    struct racer late = {call_alloc_async, .size = KIB}, early = late;

    pause_after(&late, symbol);
    OK(run(&early));
    uint64_t reserved = stats(0).reserved;
    OK(finish(&late));
    EQUAL(stats(0).reserved, reserved);
}

CASE(the_stream_ordered_pool_opens_once)
{
    begin("FLAGS_serve_stream_ordered=1");
    expect_one_pool("cuDeviceGetAttribute");
}

CASE(a_pool_of_the_drivers_is_counted_once)
{
    begin("");
    expect_one_pool("cuDeviceGetDefaultMemPool");
}

static CUresult call_set_threshold(struct racer *racer)
{
    CUmemoryPool pool;
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    return cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &racer->size);
}

CASE(a_threshold_that_is_set_while_the_pool_opens_holds)
{
    struct racer opener = {call_alloc_async, .size = 64 * MIB};
    struct racer setter = {call_set_threshold, .size = 1};

    begin("FLAGS_serve_stream_ordered=1");
    pause_after(&opener, "cuMemPoolGetAttribute");
    expect_blocked(&setter);
    OK(finish(&opener));
    OK(finish(&setter));
    OK(cuMemFree(opener.addr));
    EQUAL(stats(0).reserved, 0);
}

static void expect_that_a_free_waits(CUcontext context)
{
    struct gate gate;

    OK(cuCtxSetCurrent(context));
    CUdeviceptr block = alloc(MIB);
    stall_briefly(create_stream(), &gate);
    OK(cuMemFree(block));
    CHECK(gate.passed);
    OK(cuCtxSynchronize());
}

/* A fence orders only its own context, so with two of them every free has to wait. */
CASE(two_first_contexts_both_stop_ordered_frees)
{
    CUcontext zero = begin("FLAGS_free_mode=ordered SIMGPU_DEVICES=2"), one = use_primary(1);
    struct racer first = {call_alloc, zero, .size = MIB}, second = {call_alloc, one, .size = MIB};

    pause_before(&first, "cuMemGetInfo_v2");
    OK(run(&second));
    OK(finish(&first));
    expect_that_a_free_waits(zero);
    expect_that_a_free_waits(one);
}

CASE(a_second_context_on_any_route_stops_ordered_frees)
{
    CUcontext zero = begin("FLAGS_free_mode=ordered SIMGPU_DEVICES=2");

    alloc(MIB);
    OK(run(&(struct racer){call_alloc_pitched, use_primary(1), .size = MIB}));
    expect_that_a_free_waits(zero);
}

/* The stream's device has room, and the current one has none. */
CASE(a_pool_asks_its_own_device_for_free_memory)
{
    CUcontext zero = begin("FLAGS_serve_stream_ordered=1 SIMGPU_DEVICES=2 SIMGPU_MEMORY_MB=1024");
    CUdeviceptr block;

    use_primary(1);
    CUstream stream = create_stream();
    OK(cuCtxSetCurrent(zero));
    alloc(1000 * MIB);
    OK(cuMemAllocAsync(&block, 100 * MIB, stream));
    EQUAL(stats(1).requested, 100 * MIB);
}
