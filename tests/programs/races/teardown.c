/* A context is destroyed, reset or released while another thread has business with it. */
#include "racer.h"

/* `user` is paused at a call that needs the context. */
static void expect_teardown_waits_for(struct racer *user, struct racer destroyer)
{
    expect_blocked(&destroyer);
    OK(finish(user));
    OK(finish(&destroyer));
}

/* With max_idle_mb=0. */
static void pause_in_a_chunks_release(struct racer *freer)
{
    *freer = (struct racer){call_free, .addr = alloc(MIB)};
    pause_before(freer, "cuMemFree_v2");
}

/* With free_mode=ordered. */
static void pause_in_a_wait_for_the_fence(struct racer *exporter)
{
    OK(cuMemFree(alloc(MIB)));
    *exporter = (struct racer){call_export, .addr = alloc(MIB)};
    pause_before(exporter, "cuEventSynchronize");
}

static void expect_every_teardown_spares(void (*pause_user)(struct racer *))
{
    struct racer user;

    pause_user(&user);
    expect_teardown_waits_for(&user, (struct racer){.call = call_reset});
    OK(cuDevicePrimaryCtxRelease(0));

    use_primary(0);
    pause_user(&user);
    expect_teardown_waits_for(&user, (struct racer){.call = call_release});

    use_new_context(0);
    pause_user(&user);
    expect_teardown_waits_for(&user, (struct racer){.call = call_destroy});
}

CASE(a_context_outlives_the_release_of_its_chunk)
{
    begin("FLAGS_max_idle_mb=0");
    expect_every_teardown_spares(pause_in_a_chunks_release);
}

CASE(a_context_outlives_a_wait_for_its_fence)
{
    begin("FLAGS_free_mode=ordered");
    expect_every_teardown_spares(pause_in_a_wait_for_the_fence);
}

CASE(a_context_outlives_the_wait_of_a_free_from_another)
{
    CUcontext primary = begin("");

    use_new_context(0);
    struct racer freer = {call_free, primary, alloc(MIB)}, destroyer = {call_destroy};
    pause_before(&freer, "cuCtxPushCurrent_v2");
    expect_blocked(&destroyer);
    CUresult result = finish(&freer); /* which depends on who takes the lock next */
    CHECK(result == CUDA_SUCCESS || result == CUDA_ERROR_INVALID_VALUE);
    OK(finish(&destroyer));
}

CASE(no_event_outlives_another_devices_context)
{
    CUcontext zero = begin("FLAGS_gpu_memory_limit_mb=64 SIMGPU_DEVICES=2");
    CUdeviceptr block;

    OK(cuMemAllocAsync(&block, MIB, NULL));
    CUcontext other = use_new_context(1);
    OK(cuMemFreeAsync(block, NULL));
    OK(cuCtxDestroy(other));
    OK(cuCtxSetCurrent(zero));
    alloc(64 * MIB);
}

/* The gate stands for a collective that cannot end until this thread has gone on. */
CASE(a_release_that_destroys_nothing_does_not_wait_for_the_gpu)
{
    struct racer freer = {call_free};
    struct gate gate;

    begin("FLAGS_free_mode=ordered FLAGS_max_idle_mb=0");
    CUstream stream = create_stream();
    freer.addr = alloc(MIB);
    stall_until_opened(stream, &gate);
    expect_blocked(&freer);
    use_primary(0);
    OK(cuDevicePrimaryCtxRelease(0));
    open_gate(stream, &gate);
    OK(finish(&freer));
}

/* By its second request a thread knows its pool, and goes straight for the lock. */
static CUresult call_alloc_again(struct racer *racer)
{
    alloc(MIB);
    simgpu_intercept(
        (struct simgpu_hook){SIMGPU_AFTER, "cuCtxGetCurrent", 0, racer->hook.function, racer});
    return call_alloc(racer);
}

CASE(a_request_that_waited_for_a_destroy_fails)
{
    begin("");
    use_new_context(0);
    struct racer destroyer = {call_destroy}, asker = {call_alloc_again, .size = MIB};

    pause_after(&asker, "its second request");
    pause_before(&destroyer, "cuCtxDestroy_v2");
    CHECK(blocks_again(&asker));
    OK(finish(&destroyer));
    EQUAL(finish(&asker), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    EQUAL(stats(0).failures, 0); /* it never came to the closed pool */
}

CASE(a_context_with_a_dead_ones_handle_gets_a_new_pool)
{
    begin("");
    CUcontext old = use_new_context(0);
    struct racer destroyer = {call_destroy}, asker = {call_alloc, .size = 2 * MIB};

    OK(cuMemFree(alloc(2 * MIB)));
    pause_after(&destroyer, "cuCtxDestroy_v2");
    CHECK(use_new_context(0) == old);
    expect_blocked(&asker);
    OK(finish(&destroyer));
    OK(finish(&asker));
    OK(cuMemsetD8(asker.addr, 1, 2 * MIB));
}

CASE(a_primary_context_that_is_created_anew_gets_a_new_pool)
{
    struct racer releaser = {call_release, .skip = 1}; /* the shim retains and releases it first */

    begin("");
    OK(cuMemFree(alloc(2 * MIB)));
    pause_after(&releaser, "cuDevicePrimaryCtxRelease_v2");
    use_primary(0);
    OK(finish(&releaser));
    OK(cuMemsetD8(alloc(2 * MIB), 1, 2 * MIB));
}

static CUcontext new_peer_of(CUcontext owner, CUdevice device)
{
    CUcontext peer = use_new_context(device);
    OK(cuCtxEnablePeerAccess(owner, 0));
    return peer;
}

CASE(a_peer_outlives_a_wait_for_it)
{
    CUcontext owner = begin("SIMGPU_DEVICES=2");
    struct racer freer = {call_free, owner, alloc(MIB), .skip = 1};

    new_peer_of(owner, 1);
    pause_before(&freer, "cuCtxSynchronize");
    expect_teardown_waits_for(&freer, (struct racer){.call = call_destroy});
}

CASE(a_free_does_not_wait_for_a_stranger_with_a_dead_peers_handle)
{
    CUcontext owner = begin("SIMGPU_DEVICES=2");
    struct racer freer = {call_free, owner, alloc(MIB)};
    struct gate gate;

    new_peer_of(owner, 1);
    CUcontext second = new_peer_of(owner, 1);
    freer.skip = 1; /* its own context's; it has listed both peers by the first one's */
    pause_before(&freer, "cuCtxSynchronize");
    OK(cuCtxDestroy(second));
    CHECK(use_new_context(1) == second);
    CUstream stream = create_stream();
    stall_until_opened(stream, &gate);
    OK(finish(&freer));
    open_gate(stream, &gate);
}

static void fail_next_call(void *unused)
{
    (void)unused;
    simgpu_fail(1, CUDA_ERROR_OUT_OF_MEMORY, false);
}

/* A free whose wait fails for want of memory is deferred until the context is next waited for. */
static void free_without_waiting(CUdeviceptr addr)
{
    simgpu_intercept((struct simgpu_hook){SIMGPU_BEFORE, "cuCtxSynchronize", 0, fail_next_call, 0});
    OK(cuMemFree(addr));
}

CASE(a_context_outlives_a_wait_for_its_deferred_frees)
{
    struct racer asker = {call_alloc, begin("FLAGS_gpu_memory_limit_mb=10"), .size = 8 * MIB};

    use_new_context(0);
    free_without_waiting(alloc(8 * MIB));
    pause_before(&asker, "cuCtxSynchronize");
    expect_teardown_waits_for(&asker, (struct racer){.call = call_destroy});
}

CASE(a_wait_for_a_dead_context_completes_no_free_of_the_next)
{
    CUcontext primary = begin("FLAGS_gpu_memory_limit_mb=10 SIMGPU_DEVICES=2");
    struct racer asker = {call_alloc, primary, .size = 8 * MIB, .skip = 1};
    CUcontext old = use_new_context(0);

    free_without_waiting(alloc(8 * MIB));
    new_peer_of(old, 1);
    pause_before(&asker, "cuCtxSynchronize"); /* of the peer */
    OK(cuCtxDestroy(old));
    use_new_context(0);
    free_without_waiting(alloc(8 * MIB));
    EQUAL(finish(&asker), CUDA_ERROR_OUT_OF_MEMORY);
}

/* One thread has released a chunk of each context, and is held up at the busy one's. */
CASE(a_destroy_does_not_wait_for_another_contexts_work)
{
    CUcontext busy = begin("FLAGS_gpu_memory_limit_mb=64");
    struct racer asker = {call_alloc_pitched, busy, .size = 60 * MIB};
    CUstream stream = create_stream();
    struct gate gate;

    OK(cuMemFree(alloc(16 * MIB)));
    CUcontext idle = use_new_context(0);
    OK(cuMemFree(alloc(16 * MIB)));
    OK(cuCtxSetCurrent(busy));
    stall_until_opened(stream, &gate);
    pause_before(&asker, "cuMemFree_v2");
    CHECK(blocks_again(&asker));
    OK(run(&(struct racer){call_destroy, idle}));
    open_gate(stream, &gate);
    OK(finish(&asker));
    CHECK(simgpu_peak(0) <= 64 * MIB);
}
