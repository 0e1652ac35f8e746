/*
 * Two threads use one of the shim's tables. The racer is paused just before it does, with no driver
 * call left to make, so that only the table's own lock orders the two.
 */
#include "racer.h"

#include <sys/socket.h>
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

/* Exports a block of a shared chunk. At each byte that it gets, it replaces the block by another.
 */
static _Noreturn void export_blocks(int importer)
{
    CUipcMemHandle handle;
    char byte;

    begin("FLAGS_auto_growth_chunk_size_in_mb=8");
    alloc(MIB);
    for (CUdeviceptr block = 0; !block || read(importer, &byte, 1) == 1;) {
        OK(cuMemFree(block));
        OK(cuIpcGetMemHandle(&handle, block = alloc(MIB)));
        EQUAL(write(importer, &handle, sizeof handle), sizeof handle);
    }
    _exit(EXIT_SUCCESS);
}

/* Returns the connection to the exporter, which ends when that is closed. */
static int start_exporter(CUipcMemHandle *handle)
{
    int ends[2];

    OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
    if (fork() == 0) {
        close(ends[0]);
        export_blocks(ends[1]);
    }
    close(ends[1]);
    EQUAL(read(ends[0], handle, sizeof *handle), sizeof *handle);
    return ends[0];
}

static void stop_exporter(int exporter)
{
    int status;
    close(exporter);
    CHECK(wait(&status) > 0 && status == 0);
}

static CUresult call_import(struct racer *racer)
{
    return cuIpcOpenMemHandle(&racer->addr, racer->handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

CASE(two_threads_import_one_block)
{
    struct racer late = {call_import};
    int exporter = start_exporter(&late.handle);
    struct racer early = late;

    begin("");
    pause_after(&late, "cuCtxGetCurrent");
    OK(call_import(&early));
    OK(finish(&late));
    OK(cuIpcCloseMemHandle(early.addr));
    OK(cuIpcCloseMemHandle(late.addr));
    EQUAL(cuIpcCloseMemHandle(late.addr), CUDA_ERROR_INVALID_VALUE);
    stop_exporter(exporter);
}

CASE(a_ticket_whose_block_is_replaced_during_the_import_does_not_open)
{
    struct racer importer = {call_import};
    int exporter = start_exporter(&importer.handle);
    CUipcMemHandle next;

    begin("");
    pause_before(&importer, "cuIpcOpenMemHandle_v2");
    EQUAL(write(exporter, "", 1), 1);
    EQUAL(read(exporter, &next, sizeof next), sizeof next);
    EQUAL(finish(&importer), CUDA_ERROR_INVALID_VALUE);
    stop_exporter(exporter);
}
