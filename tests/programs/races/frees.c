/* A free, or a request that finds no room, waits with no lock held while others go on. */
#include "racer.h"

#include <time.h>
#include <unistd.h>

CASE(a_second_free_spares_the_blocks_next_owner)
{
    begin("");
    struct racer late = {call_free, .addr = alloc(MIB)};

    pause_after(&late, "cuCtxSynchronize");
    OK(cuMemFree(late.addr));
    EQUAL(alloc(MIB), late.addr);
    EQUAL(finish(&late), CUDA_ERROR_INVALID_VALUE);
    EQUAL(stats(0).requested, MIB);
}

CASE(an_address_that_recurs_before_its_free_is_noted_stays_counted)
{
    struct racer old = {call_alloc_pitched, .size = MIB}, fresh = old;

    begin("");
    OK(run(&old));
    struct racer freer = {call_free, .addr = old.addr};
    pause_after(&freer, "cuMemFree_v2");
    OK(run(&fresh));
    EQUAL(fresh.addr, old.addr);
    OK(finish(&freer));
    EQUAL(stats(0).requested, MIB);
}

CASE(a_request_waits_for_a_release_that_the_limit_needs)
{
    begin("FLAGS_max_idle_mb=0 FLAGS_gpu_memory_limit_mb=10");
    struct racer freer = {call_free, .addr = alloc(8 * MIB)}, asker = {call_alloc, .size = 8 * MIB};

    pause_before(&freer, "cuMemFree_v2");
    expect_blocked(&asker);
    OK(finish(&freer));
    OK(finish(&asker));
    EQUAL(simgpu_peak(0), 8 * MIB);
}

CASE(a_request_waits_for_a_release_that_the_card_needs)
{
    begin("FLAGS_max_idle_mb=0 SIMGPU_MEMORY_MB=10");
    struct racer freer = {call_free, .addr = alloc(8 * MIB)}, asker = {call_alloc, .size = 8 * MIB};

    pause_before(&freer, "cuMemFree_v2");
    expect_blocked(&asker);
    OK(finish(&freer));
    OK(finish(&asker));
}

/* The request needs an idle chunk's room, and the driver's free of that chunk waits for the GPU. */
static void expect_others_pass(const char *settings, CUresult (*call)(struct racer *))
{
    struct racer asker = {call, .size = 8 * MIB};

    begin(settings);
    OK(cuMemFree(alloc(4 * MIB)));
    pause_before(&asker, "cuMemFree_v2");
    OK(run(&(struct racer){call_alloc, .size = KIB}));
    OK(finish(&asker));
    CHECK(simgpu_peak(0) <= 10 * MIB);
    EQUAL(stats(0).failures, 0);
}

CASE(others_pass_a_request_that_makes_room_under_the_limit)
{
    expect_others_pass("FLAGS_gpu_memory_limit_mb=10", call_alloc);
}

CASE(others_pass_a_request_that_makes_room_on_the_card)
{
    expect_others_pass("SIMGPU_MEMORY_MB=10", call_alloc);
}

CASE(others_pass_a_direct_request_that_makes_room)
{
    expect_others_pass("FLAGS_gpu_memory_limit_mb=10", call_alloc_pitched);
}

/* The gate stands for a collective that cannot end until the request has. */
CASE(a_refused_request_does_not_wait_for_a_stream_for_ever)
{
    struct gate gate;
    CUdeviceptr block;

    begin("FLAGS_gpu_memory_limit_mb=10");
    CUstream stream = create_stream();
    stall_until_opened(stream, &gate);
    OK(cuMemFreeAsync(alloc(8 * MIB), stream));
    EQUAL(cuMemAlloc(&block, 8 * MIB), CUDA_ERROR_OUT_OF_MEMORY);
    open_gate(stream, &gate);
}

CASE(a_request_with_a_retry_time_goes_on_watching_streams)
{
    struct racer asker = {call_alloc, .size = 8 * MIB};
    struct gate gate;

    begin("FLAGS_gpu_memory_limit_mb=10 FLAGS_gpu_allocator_retry_time=600000");
    CUstream stream = create_stream();
    stall_until_opened(stream, &gate);
    OK(cuMemFreeAsync(alloc(8 * MIB), stream));
    expect_blocked(&asker);
    while (stats(0).failures < 2) /* its first wait for the stream has not run out */
        usleep(10000);
    open_gate(stream, &gate);
    OK(finish(&asker));
}

CASE(a_large_request_does_not_count_on_a_free_that_was_queued_during_its_wait)
{
    struct gate early_gate, late_gate;
    CUdeviceptr first, second;

    begin("FLAGS_gpu_memory_limit_mb=64");
    CUstream early = create_stream(), late = create_stream();
    struct racer asker = {call_alloc_async, .size = 64 * MIB, .stream = create_stream()};
    OK(cuMemAllocAsync(&first, 32 * MIB, early));
    OK(cuMemAllocAsync(&second, 32 * MIB, late));
    stall_until_opened(early, &early_gate);
    stall_until_opened(late, &late_gate);

    OK(cuMemFreeAsync(first, early));
    expect_blocked(&asker);
    OK(cuMemFreeAsync(second, late));
    open_gate(early, &early_gate);
    CUresult result = finish(&asker);
    CHECK(result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY);
    EQUAL(simgpu_peak(0), 64 * MIB);
    open_gate(late, &late_gate);
}

CASE(a_large_request_that_fits_is_served_though_a_small_free_was_queued_during_its_wait)
{
    struct gate early_gate, late_gate;
    CUdeviceptr kept, first, second;

    begin("FLAGS_gpu_memory_limit_mb=64");
    CUstream early = create_stream(), late = create_stream();
    struct racer asker = {call_alloc_async, .size = 48 * MIB, .stream = create_stream()};
    OK(cuMemAllocAsync(&first, 4096, early));
    OK(cuMemAllocAsync(&second, 4096, late));
    OK(cuMemAllocAsync(&kept, 8 * MIB, early));
    stall_until_opened(early, &early_gate);
    stall_until_opened(late, &late_gate);

    OK(cuMemFreeAsync(first, early));
    expect_blocked(&asker);
    OK(cuMemFreeAsync(second, late));
    open_gate(early, &early_gate);
    OK(finish(&asker));
    EQUAL(simgpu_peak(0), 64 * MIB);
    open_gate(late, &late_gate);
}

CASE(one_of_two_requests_gets_the_last_room)
{
    struct racer first = {call_alloc_pitched, .size = 8 * MIB}, second = first;

    begin("FLAGS_gpu_memory_limit_mb=10");
    pause_before(&first, "cuMemAllocPitch_v2");
    expect_blocked(&second);
    OK(finish(&first));
    EQUAL(finish(&second), CUDA_ERROR_OUT_OF_MEMORY);
}

/* The refused request gives its idle chunk back after it unlocks, and before it sleeps. */
CASE(a_free_just_before_the_retry_wait_is_not_missed)
{
    struct racer asker = {call_alloc, .size = 8 * MIB};

    begin("FLAGS_gpu_memory_limit_mb=12 FLAGS_gpu_allocator_retry_time=600000");
    CUdeviceptr block = alloc(8 * MIB);
    OK(cuMemFree(alloc(2 * MIB)));
    pause_after(&asker, "cuMemFree_v2");
    OK(cuMemFree(block));
    OK(finish(&asker));
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* A capture waits a quarter of a second at most, so a try that was slower than that is repeated. */
CASE(a_capture_waits_for_a_synchronize_that_would_break_it)
{
    begin("");
    for (bool is_in_time = false; !is_in_time;) {
        struct racer freer = {call_free, .addr = alloc(MIB)};
        struct racer capturer = {call_begin_capture, .stream = create_stream()};
        CUgraph graph = NULL;

        pause_before(&freer, "cuCtxSynchronize");
        double start = seconds();
        bool is_blocked = blocks(&capturer);
        CUresult freed = finish(&freer);
        is_in_time = seconds() - start < 0.2;
        OK(finish(&capturer));
        CUresult ended = cuStreamEndCapture(capturer.stream, &graph);
        CHECK(!is_in_time || (is_blocked && freed == CUDA_SUCCESS && ended == CUDA_SUCCESS));
        cuGraphDestroy(graph);
    }
}

CASE(a_capture_waits_for_a_fence_that_would_break_it)
{
    begin("FLAGS_free_mode=ordered");
    struct racer freer = {call_free, .addr = alloc(MIB)};
    struct racer capturer = {call_begin_capture, .stream = create_stream()};

    pause_before(&freer, "cuCtxRecordEvent");
    expect_blocked(&capturer);
    OK(finish(&freer));
    OK(finish(&capturer));
    alloc(MIB);
    end_capture(capturer.stream);
}

/* The gate stands for a collective that cannot end until the request has returned. */
CASE(an_eviction_does_not_wait_for_work_that_came_after_its_probe)
{
    struct racer asker = {call_alloc, .size = 200 * MIB};
    struct gate earlier, later;

    begin("");
    CUstream first = create_stream(), second = create_stream();
    OK(cuMemFree(alloc(100 * MIB)));
    stall_until_opened(first, &earlier);
    pause_after(&asker, "cuCtxRecordEvent");
    stall_until_opened(second, &later);
    usleep(5000);
    open_gate(first, &earlier);
    OK(finish(&asker));
    open_gate(second, &later);
}
