/* Importing blocks that a child process exports. */
#include "racer.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Exports a block of a shared chunk, and replaces it by another at each byte that it gets. */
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
