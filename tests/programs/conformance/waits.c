/* What a free waits for, and what nothing may wait for. */
#include "harness.h"

CASE(blocking_free_returns_when_a_busy_stream_is_done)
{
    cudaStream_t stream = new_stream();
    char *block = allocate(512);
    struct gate gate;

    stall_briefly(stream, &gate);
    OK(cudaFree(block));
    CHECK(gate.passed);
    OK(cudaStreamSynchronize(stream));
    OK(cudaStreamDestroy(stream));
}

static void fill_after_slow_writer(bool free_async)
{
    cudaStream_t slow = new_stream(), quick = new_stream();
    char *old = allocate(MIB);
    struct gate gate;

    stall_briefly(slow, &gate);
    OK(cudaMemsetAsync(old, 1, MIB, slow));
    OK(free_async ? cudaFreeAsync(old, slow) : cudaFree(old));

    char *fresh = allocate(MIB);
    OK(cudaMemsetAsync(fresh, 2, MIB, quick));
    OK(cudaDeviceSynchronize());
    CHECK(holds(fresh, MIB, 2));
    OK(cudaFree(fresh));
    OK(cudaStreamDestroy(slow));
    OK(cudaStreamDestroy(quick));
}

CASE(next_owner_outlives_a_slow_writer)
{
    fill_after_slow_writer(false);
}

CASE(free_async_keeps_stream_order)
{
    fill_after_slow_writer(true);
}

CASE(free_async_and_bad_frees_do_not_wait)
{
    cudaStream_t stream = new_stream();
    char *block = allocate(MIB), *kept = allocate(MIB);
    struct gate gate;

    stall_until_opened(stream, &gate);
    EQUAL(cudaFree(kept + 512), 1);
    EQUAL(cudaFreeAsync(kept + 512, stream), 1);
    OK(cudaFreeAsync(block, stream));
    open_gate(stream, &gate);
    OK(cudaFree(kept));
    OK(cudaStreamDestroy(stream));
}

CASE(blocking_free_waits_for_the_blocks_own_context)
{
    cudaStream_t stream = new_stream();
    char *block = allocate(512);
    CUcontext other;
    struct gate gate;

    OK(create_context(&other, 0));
    OK(cuCtxPopCurrent(NULL));
    stall_briefly(stream, &gate);
    OK(cuCtxPushCurrent(other));
    OK(cuMemFree(address(block)));
    CHECK(gate.passed);
    OK(cuCtxDestroy(other));
    OK(cudaStreamSynchronize(stream));
    OK(cudaStreamDestroy(stream));
}

CASE(streams_keep_the_order_that_events_and_the_legacy_stream_give)
{
    cudaStream_t first = new_stream(), blocking;
    char *block = allocate(4096);
    cudaEvent_t written;
    struct gate gate;

    OK(cudaStreamCreate(&blocking));
    OK(cudaEventCreateWithFlags(&written, cudaEventDisableTiming));
    stall_until_opened(first, &gate);
    OK(cudaMemsetAsync(block, 1, 4096, first));
    OK(cudaEventRecord(written, first));
    OK(cudaStreamWaitEvent(blocking, written, 0));
    OK(cudaMemsetAsync(block, 2, 4096, blocking));
    EQUAL(cudaEventQuery(written), cudaErrorNotReady);
    EQUAL(cudaStreamQuery(blocking), cudaErrorNotReady);
    gate.open = true;
    CHECK(holds(block, 4096, 2));
    OK(cudaFree(block));
    OK(cudaEventDestroy(written));
    OK(cudaStreamDestroy(first));
    OK(cudaStreamDestroy(blocking));
}

CASE(free_async_on_another_contexts_stream_keeps_its_order)
{
    char *old = allocate(MIB);
    CUcontext other;
    struct gate gate;

    OK(create_context(&other, 0));
    cudaStream_t foreign = new_stream();
    stall_until_opened(foreign, &gate);
    OK(cuMemFreeAsync(address(old), foreign));
    OK(cuCtxPopCurrent(NULL));

    char *fresh = allocate(MIB);
    CHECK(fresh != old);
    OK(cuCtxPushCurrent(other));
    open_gate(foreign, &gate);
    OK(cuCtxDestroy(other));
    OK(cudaFree(fresh));
}
