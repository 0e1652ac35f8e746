/* Importing blocks that a child process exports. */
#include "racer.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct exports {
    const char *settings;
    size_t size;
};

static const struct exports in_a_chunk = {"FLAGS_auto_growth_chunk_size_in_mb=8", MIB};
/* It has more pages than one reply brings. */
static const struct exports stitched = {
    "FLAGS_use_virtual_memory_auto_growth=1 FLAGS_stitch_page_mb=2", 40 * MIB};

/* Exports a block, and replaces it by another at each byte that it gets. */
static _Noreturn void export_blocks(int importer, struct exports exports)
{
    CUipcMemHandle handle;
    char byte;

    begin(exports.settings);
    alloc(MIB);
    for (CUdeviceptr block = 0; !block || read(importer, &byte, 1) == 1;) {
        OK(cuMemFree(block));
        OK(cuIpcGetMemHandle(&handle, block = alloc(exports.size)));
        EQUAL(write(importer, &handle, sizeof handle), sizeof handle);
    }
    _exit(EXIT_SUCCESS);
}

/* Returns the connection to the exporter, which ends when that is closed. */
static int start_exporter(CUipcMemHandle *handle, struct exports exports)
{
    int ends[2];

    OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
    if (fork() == 0) {
        close(ends[0]);
        export_blocks(ends[1], exports);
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

static CUresult call_close(struct racer *racer)
{
    return cuIpcCloseMemHandle(racer->addr);
}

static void import_on_two_threads(struct exports exports, const char *symbol)
{
    struct racer late = {call_import};
    int exporter = start_exporter(&late.handle, exports);
    struct racer early = late;

    begin("");
    pause_after(&late, symbol);
    OK(call_import(&early));
    OK(finish(&late));
    EQUAL(early.addr, late.addr);
    OK(cuIpcCloseMemHandle(early.addr));
    OK(cuIpcCloseMemHandle(late.addr));
    EQUAL(cuIpcCloseMemHandle(late.addr), CUDA_ERROR_INVALID_VALUE);
    stop_exporter(exporter);
}

CASE(two_threads_import_one_block)
{
    import_on_two_threads(in_a_chunk, "cuCtxGetCurrent");
}

CASE(two_threads_import_one_stitched_block)
{
    import_on_two_threads(stitched, "cuMemSetAccess");
    EQUAL(simgpu_calls("cuMemAddressFree"), 2);
}

static void replace_during_import(struct exports exports, const char *symbol)
{
    struct racer importer = {call_import};
    int exporter = start_exporter(&importer.handle, exports);
    CUipcMemHandle next;

    begin("");
    pause_before(&importer, symbol);
    EQUAL(write(exporter, "", 1), 1);
    EQUAL(read(exporter, &next, sizeof next), sizeof next);
    EQUAL(finish(&importer), CUDA_ERROR_INVALID_VALUE);
    stop_exporter(exporter);
}

CASE(a_ticket_whose_block_is_replaced_during_the_import_does_not_open)
{
    replace_during_import(in_a_chunk, "cuIpcOpenMemHandle_v2");
}

CASE(a_stitched_block_that_is_replaced_between_two_batches_does_not_open)
{
    replace_during_import(stitched, "cuMemMap");
    EQUAL(simgpu_calls("cuMemAddressFree"), 1);
}

CASE(a_stitched_block_is_opened_during_its_last_close)
{
    struct racer importer = {call_import};
    int exporter = start_exporter(&importer.handle, stitched);

    begin("");
    OK(call_import(&importer));
    struct racer closer = {call_close, .addr = importer.addr};
    pause_after(&closer, "cuCtxSynchronize");
    EQUAL(call_close(&importer), CUDA_ERROR_INVALID_VALUE);
    OK(call_import(&importer));
    OK(finish(&closer));
    CHECK(holds((void *)importer.addr, MIB, 0));
    OK(call_close(&importer));
    stop_exporter(exporter);
}

CASE(a_destroy_waits_for_the_close_of_its_stitched_import)
{
    struct racer importer = {call_import};
    int exporter = start_exporter(&importer.handle, stitched);

    CUcontext primary = begin(""), doomed = use_new_context(0);
    OK(call_import(&importer));
    struct racer closer = {call_close, primary, importer.addr};
    struct racer destroyer = {call_destroy, doomed};
    pause_before(&closer, "cuCtxSynchronize");
    expect_blocked(&destroyer);
    OK(finish(&closer));
    OK(finish(&destroyer));
    EQUAL(simgpu_calls("cuMemUnmap"), 1);
    stop_exporter(exporter);
}
