/* Sharing blocks with another process. */
#include "harness.h"

#define SIZE (MIB + 100)

struct share {
    cudaIpcMemHandle_t handle;
    size_t offset; /* from what the handle opens */
    int byte;
};

static struct share share_of(void *pointer, size_t offset, int byte)
{
    struct share share = {.offset = offset, .byte = byte};
    OK(cudaIpcGetMemHandle(&share.handle, pointer));
    return share;
}

static char *open_share(struct share share)
{
    void *block = NULL;
    OK(cudaIpcOpenMemHandle(&block, share.handle, cudaIpcMemLazyEnablePeerAccess));
    return block;
}

/* Opens four shares, sees each one's byte, and answers with the next byte. */
CASE(role_importer)
{
    struct share shares[4];
    char *blocks[4];

    read_input(shares, sizeof shares);
    for (int i = 0; i < 4; i++)
        blocks[i] = open_share(shares[i]);
    CHECK(open_share(shares[0]) == blocks[0]);
    OK(cudaIpcCloseMemHandle(blocks[0]));

    for (int i = 0; i < 4; i++) {
        CUdeviceptr base;
        size_t size;
        OK(cuMemGetAddressRange(&base, &size, address(blocks[i]) + 8));
        EQUAL(base, address(blocks[i]));
        CHECK(size >= SIZE && size <= 2 * MIB);
        CHECK(holds(blocks[i] + shares[i].offset, SIZE - shares[i].offset, shares[i].byte));
        OK(cudaMemset(blocks[i], shares[i].byte + 1, SIZE));
        OK(cudaDeviceSynchronize());
        EQUAL(cudaFree(blocks[i]), 1);
        OK(cudaIpcCloseMemHandle(blocks[i]));
        EQUAL(cudaIpcCloseMemHandle(blocks[i]), 1);
    }
}

CASE(ipc_importer_sees_each_blocks_own_bytes)
{
    struct share shares[4];
    char *blocks[4];
    CUdeviceptr base;

    OK(cudaFree(allocate(4 * (MIB + 512)))); /* a pool now has room for all four in one chunk */
    for (int i = 0; i < 4; i++)
        blocks[i] = allocate_filled(SIZE, 10 * (i + 1));

    /* The first to be closed lies lowest, and so at the base of such a chunk. */
    shares[0] = share_of(blocks[3], 0, 40);
    shares[1] = share_of(blocks[2], 0, 30);
    shares[2] = share_of(blocks[1] + 4096, 0, 20);
    OK(cuMemGetAddressRange(&base, NULL, address(blocks[0]) + 4096));
    shares[3] = share_of((void *)base, address(blocks[0]) + 4096 - base, 10);

    OK(run_role("role_importer", shares, sizeof shares));
    for (int i = 0; i < 4; i++) {
        CHECK(holds(blocks[i], SIZE, 10 * (i + 1) + 1));
        OK(cudaFree(blocks[i]));
    }
}

CASE(role_refused_importer)
{
    struct share shares[2];
    void *block;

    read_input(shares, sizeof shares);
    for (int i = 0; i < 2; i++)
        EQUAL(cudaIpcOpenMemHandle(&block, shares[i].handle, cudaIpcMemLazyEnablePeerAccess), 1);
}

CASE(ipc_handle_dies_with_its_block)
{
    const size_t sizes[] = {130 * MIB, 4 * MIB}; /* a chunk of its own, and a part of one */
    struct share stale[2];

    OK(cudaFree(allocate(8 * MIB)));
    char *neighbour = allocate(4 * MIB);
    for (int i = 0; i < 2; i++) {
        char *block = allocate(sizes[i]);
        stale[i] = share_of(block, 0, 0);
        OK(cudaFree(block));
    }
    OK(run_role("role_refused_importer", stale, sizeof stale));

    /* Importers cache by handle, so a later block's must differ. */
    for (int i = 0; i < 2; i++) {
        char *later = allocate(sizes[i]);
        struct share fresh = share_of(later, 0, 0);
        CHECK(memcmp(&fresh.handle, &stale[i].handle, sizeof fresh.handle) != 0);
        OK(cudaFree(later));
    }
    OK(cudaFree(neighbour));
}

CASE(ipc_refuses_made_up_handles_and_its_own)
{
    char *block = allocate(4096), *gone = allocate(4096);
    struct share own = share_of(block, 0, 0), again = share_of(block, 0, 0);
    cudaIpcMemHandle_t made_up;
    void *opened;

    OK(memcmp(&own.handle, &again.handle, sizeof own.handle));
    EQUAL(cudaIpcOpenMemHandle(&opened, own.handle, cudaIpcMemLazyEnablePeerAccess), 201);
    memset(&made_up, 0x5a, sizeof made_up);
    EQUAL(cudaIpcOpenMemHandle(&opened, made_up, cudaIpcMemLazyEnablePeerAccess), 1);
    OK(cudaFree(gone));
    EQUAL(cudaIpcGetMemHandle(&made_up, gone), 1);
    OK(cudaFree(block));
}
