/*
 * Two threads use one of the shim's tables. The racer is paused just before it does, with no driver
 * call left to make, so that only the table's own lock orders the two.
 */
#include "racer.h"

#include <sys/wait.h>
#include <unistd.h>

CASE(two_threads_begin_captures)
{
    begin("");
    alloc(MIB);
    struct racer capturer = {call_begin_capture, .stream = create_stream()};
    CUstream stream = create_stream();

    pause_after(&capturer, "cuStreamBeginCapture_v2");
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(finish(&capturer));
    end_capture(stream);
    end_capture(capturer.stream);
}

static CUresult call_destroy_stream(struct racer *racer)
{
    return cuStreamDestroy(racer->stream);
}

/* The driver may give a destroyed stream's handle to the next one. */
CASE(a_destroyed_stream_is_forgotten_before_a_new_capture_is_noted)
{
    begin("");
    alloc(MIB);
    struct racer destroyer = {call_destroy_stream, .stream = create_stream()};
    struct racer capturer = {call_begin_capture, .stream = create_stream()};

    OK(cuStreamBeginCapture(destroyer.stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    pause_after(&destroyer, "cuStreamDestroy_v2");
    expect_blocked(&capturer);
    OK(finish(&destroyer));
    OK(finish(&capturer));
    end_capture(capturer.stream);
}

CASE(a_free_lists_peers_while_one_leaves)
{
    CUcontext owner = begin("SIMGPU_DEVICES=2");
    struct racer freer = {call_free, owner, alloc(MIB)};

    use_primary(1);
    OK(cuCtxEnablePeerAccess(owner, 0));
    pause_after(&freer, "cuCtxSynchronize");
    OK(cuCtxDisablePeerAccess(owner));
    OK(finish(&freer));
}

CASE(two_devices_release_chunks_and_write_events)
{
    CUcontext zero = begin("FLAGS_max_idle_mb=0 SIMGPU_DEVICES=2");
    struct racer freer = {call_free, zero, alloc(MIB)};

    use_primary(1);
    CUdeviceptr block = alloc(MIB);
    pause_after(&freer, "cuCtxSynchronize");
    OK(cuMemFree(block));
    OK(finish(&freer));
    EQUAL(stats(0).reserved + stats(1).reserved, 0);
}

CASE(two_threads_drop_references_to_a_context)
{
    begin("FLAGS_free_mode=ordered");
    OK(cuMemFree(alloc(MIB)));
    struct racer exporter = {call_export, .addr = alloc(MIB), .skip = 1};
    CUipcMemHandle handle;

    pause_after(&exporter, "cuThreadExchangeStreamCaptureMode");
    OK(cuIpcGetMemHandle(&handle, exporter.addr));
    OK(finish(&exporter));
}

CASE(two_devices_issue_tickets)
{
    CUcontext zero = begin("FLAGS_auto_growth_chunk_size_in_mb=8 SIMGPU_DEVICES=2");
    struct racer exporter = {call_export, zero, alloc(MIB)};
    CUipcMemHandle handle;

    use_primary(1);
    CUdeviceptr block = alloc(MIB);
    OK(cuMemGetAddressRange(NULL, NULL, block)); /* so that its next look-up starts on device 1 */
    pause_after(&exporter, "cuIpcGetMemHandle");
    OK(cuIpcGetMemHandle(&handle, block));
    OK(finish(&exporter));
    CHECK(memcmp(&handle, &exporter.handle, sizeof handle) != 0);
}

static const CUmemAllocationProp on_device = {
    .type = CU_MEM_ALLOCATION_TYPE_PINNED,
    .location.type = CU_MEM_LOCATION_TYPE_DEVICE,
};

static CUmemGenericAllocationHandle page;

static CUresult call_map(struct racer *racer)
{
    return cuMemMap(racer->addr, 2 * MIB, 0, page, 0);
}

CASE(two_threads_map_one_handle)
{
    struct racer mapper = {call_map};

    begin("");
    OK(cuMemCreate(&page, 2 * MIB, &on_device, 0));
    OK(cuMemAddressReserve(&mapper.addr, 4 * MIB, 0, 0, 0));
    pause_after(&mapper, "cuMemMap");
    OK(cuMemMap(mapper.addr + 2 * MIB, 2 * MIB, 0, page, 0));
    OK(finish(&mapper));
    OK(cuMemRelease(page));
    OK(cuMemUnmap(mapper.addr, 2 * MIB));
    EQUAL(stats(0).reserved, 2 * MIB);
    OK(cuMemUnmap(mapper.addr + 2 * MIB, 2 * MIB));
    EQUAL(stats(0).reserved, 0);
}

CASE(two_threads_describe_new_stacks)
{
    struct racer asker = {call_alloc, .size = MIB};

    begin("FLAGS_trace_stacks=native");
    alloc(MIB);
    pause_after(&asker, "cuCtxGetCurrent");
    alloc(MIB);
    OK(finish(&asker));
}

CASE(two_devices_dump_a_refusal)
{
    CUcontext zero =
        begin("FLAGS_gpu_memory_limit_mb=10 FLAGS_dump_file=dump.json SIMGPU_DEVICES=2");
    struct racer first = {call_alloc, zero, .size = 11 * MIB, .skip = 1};
    struct racer second = {call_alloc, use_primary(1), .size = 11 * MIB};

    pause_after(&first, "cuMemGetInfo_v2");
    expect_blocked(&second); /* its dump waits for the first device's lock */
    EQUAL(finish(&first), CUDA_ERROR_OUT_OF_MEMORY);
    EQUAL(finish(&second), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(access("dump.json", F_OK) == 0 && access("dump.1.json", F_OK) != 0);
}

static struct growpool_blocks *blocks_of_ids;

static CUresult call_take_id(struct racer *racer)
{
    int32_t id = -1;

    OK(cuCtxSynchronize());
    OK(growpool_blocks_take(blocks_of_ids, 1, &id));
    racer->addr = id;
    return CUDA_SUCCESS;
}

CASE(two_threads_take_block_ids)
{
    struct racer late = {call_take_id}, early = late;

    begin("");
    OK(growpool_blocks_create(2, 512, &blocks_of_ids));
    pause_after(&late, "cuCtxSynchronize");
    OK(call_take_id(&early));
    OK(finish(&late));
    CHECK(late.addr != early.addr);
    OK(growpool_blocks_destroy(blocks_of_ids));
}

/* With Python frames on, the process's first stack calls this, and so can be paused in it. */
const char *Py_GetVersion(void);
const char *Py_GetVersion(void)
{
    CUdevice device;
    OK(cuDeviceGet(&device, 0));
    return "2.7.18 ";
}

static void pause_while_taking_a_stack(struct racer *asker)
{
    begin("FLAGS_trace_stacks=python");
    *asker = (struct racer){call_alloc, .size = MIB};
    pause_after(asker, "cuDeviceGet");
}

CASE(one_thread_at_a_time_asks_for_the_python_version)
{
    struct racer first, second = {call_alloc, .size = MIB};

    pause_while_taking_a_stack(&first);
    expect_blocked(&second);
    OK(finish(&first));
    OK(finish(&second));
}

static CUresult call_fork(struct racer *racer)
{
    pid_t child = fork();
    (void)racer;

    if (child == 0)
        _exit(EXIT_SUCCESS);
    return waitpid(child, NULL, 0) == child ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}

CASE(a_fork_waits_for_a_thread_that_may_be_in_the_loader)
{
    struct racer asker, forker = {call_fork};

    pause_while_taking_a_stack(&asker);
    expect_blocked(&forker);
    OK(finish(&asker));
    OK(finish(&forker));
}
