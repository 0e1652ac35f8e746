/* Sharing blocks with another process. */
#include "harness.h"

#include <unistd.h>

#define SIZE (MIB + 100)
#define PAGE (2 * MIB)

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

static unsigned long long attribute(CUpointer_attribute which, const char *pointer)
{
    unsigned long long value = 0;
    OK(cuPointerGetAttribute(&value, which, address(pointer)));
    return value;
}

static void expect_an_import(char *block)
{
    CUmemGenericAllocationHandle handle;
    CUdeviceptr alias;
    CUcontext context;

    OK(cuCtxGetCurrent(&context));
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_CONTEXT, block + 8), address(context));
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, block + 8), CU_MEMORYTYPE_DEVICE);
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, block + 8), 0);
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, block + 8), address(block));
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, block + 8), 0);
    EQUAL(cuMemRetainAllocationHandle(&handle, block), 1);
    EQUAL(cuMemHostGetDevicePointer(&alias, block, 0), 1);
    EQUAL(cuMemUnmap(address(block) / PAGE * PAGE, PAGE), 1);
}

/* Its last close has to wait for the fill, and a reset closes what is open. */
CASE(role_busy_importer)
{
    struct share share;
    struct gate gate = {0};

    read_input(&share, sizeof share);
    char *block = open_share(share);
    expect_an_import(block);
    OK(cudaDeviceReset());

    block = open_share(share);
    cudaStream_t stream = new_stream();
    stall_briefly(stream, &gate);
    OK(cudaMemsetAsync(block, share.byte, 20 * MIB, stream));
    OK(cudaIpcCloseMemHandle(block));
    CHECK(gate.passed);
    EQUAL(cudaIpcCloseMemHandle(block), 1);
}

CASE(ipc_close_waits_for_the_importers_work)
{
    char *block = allocate_filled(20 * MIB, 1);
    struct share share = share_of(block, 0, 2);

    EQUAL(attribute(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, block), 1);
    OK(run_role("role_busy_importer", &share, sizeof share));
    CHECK(holds(block, 20 * MIB, 2));
    OK(cudaFree(block));
}

CASE(role_reader)
{
    struct share share;

    read_input(&share, sizeof share);
    CHECK(holds(open_share(share), SIZE, share.byte));
}

CASE(ipc_import_leaves_the_exporters_capture_whole)
{
    char *block = allocate_filled(SIZE, 3);
    struct share share = share_of(block, 0, 3);
    cudaStream_t stream = new_stream();
    cudaGraph_t graph;

    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(run_role("role_reader", &share, sizeof share));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphDestroy(graph));
    OK(cudaStreamDestroy(stream));
    OK(cudaFree(block));
}

static void *export_page(void *page)
{
    CUmemGenericAllocationHandle *handle = page;
    int fd;

    OK(cuMemExportToShareableHandle(&fd, *handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    *handle = fd;
    return NULL;
}

static CUdeviceptr map_and_release(CUmemGenericAllocationHandle page)
{
    CUmemAccessDesc grant = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr start;

    OK(cuMemAddressReserve(&start, PAGE, 0, 0, 0));
    OK(cuMemMap(start, PAGE, 0, page, 0));
    OK(cuMemRelease(page));
    OK(cuMemSetAccess(start, PAGE, &grant, 1));
    return start;
}

static void unmap(CUdeviceptr start)
{
    OK(cuMemUnmap(start, PAGE));
    OK(cuMemAddressFree(start, PAGE));
}

/* What sharing a stitched block relies on. The exporting thread has no context. */
CASE(a_page_lives_as_long_as_a_descriptor_or_a_mapping_of_it)
{
    CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0},
    };
    CUmemGenericAllocationHandle page, fd;
    CUdeviceptr imports[2];

    OK(cudaFree(NULL));
    OK(cuMemCreate(&page, PAGE, &properties, 0));
    fd = page;
    on_another_thread(export_page, &fd);
    CUdeviceptr start = map_and_release(page);
    OK(cuMemsetD8(start, 6, PAGE));
    OK(cuCtxSynchronize());
    unmap(start);

    for (int i = 0; i < 2; i++) {
        OK(cuMemImportFromShareableHandle(&page, (void *)fd, properties.requestedHandleTypes));
        imports[i] = map_and_release(page);
    }
    OK(close((int)fd));
    for (int i = 0; i < 2; i++) {
        CHECK(holds((void *)imports[i], PAGE, 6));
        unmap(imports[i]);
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
