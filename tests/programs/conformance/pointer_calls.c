/* What the calls that take a pointer answer for blocks of cuMemAlloc and of cuMemAllocAsync. */
#include "harness.h"

#include <unistd.h>

#define PAGE (2 * MIB)

static const CUmemLocation device = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0};

static unsigned long long attribute(CUpointer_attribute which, CUdeviceptr addr)
{
    unsigned long long value = 0;
    OK(cuPointerGetAttribute(&value, which, addr));
    return value;
}

static CUdeviceptr plain_block(size_t size)
{
    return address(allocate(size));
}

static CUdeviceptr ordered_block(size_t size)
{
    CUdeviceptr block;
    OK(cudaFree(NULL));
    OK(cuMemAllocAsync(&block, size, NULL));
    OK(cuStreamSynchronize(NULL));
    return block;
}

static void expect_attributes(CUdeviceptr block, size_t size)
{
    CUdeviceptr inside = block + 512, host;

    EQUAL(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, inside), CU_MEMORYTYPE_DEVICE);
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, inside), inside);
    EQUAL(cuPointerGetAttribute(&host, CU_POINTER_ATTRIBUTE_HOST_POINTER, inside), 1);
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_IS_MANAGED, inside), 0);
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, inside), 0);
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, inside), block);
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, inside), size);
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_MAPPED, inside), 1);
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, inside), 0);
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, inside), 3);
#if CUDA_VERSION >= 12000
    CUdeviceptr mapping = attribute(CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, inside);
    size_t mapped = attribute(CU_POINTER_ATTRIBUTE_MAPPING_SIZE, inside);
    CHECK(mapping <= block && block + size <= mapping + mapped && mapped % PAGE == 0);
#endif
}

static void expect_no_virtual_memory(CUdeviceptr block, size_t size)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = device};
    CUmemAccessDesc grant = {device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    CUmemPoolPtrExportData exported;
    unsigned long long access = 99;
    CUdeviceptr alias;

    EQUAL(cuMemRetainAllocationHandle(&handle, (void *)block), 1);
    OK(cuMemGetAccess(&access, &device, block));
    EQUAL(access, CU_MEM_ACCESS_FLAGS_PROT_NONE);
    EQUAL(cuMemSetAccess(block, size, &grant, 1), 1);
    EQUAL(cuMemPoolExportPointer(&exported, block), 1);
    EQUAL(cuMemHostGetDevicePointer(&alias, (void *)block, 0), 1);
    EQUAL(cuIpcCloseMemHandle(block), 1);
    EQUAL(cuMemFreeHost((void *)block), 1);
    OK(cuMemCreate(&handle, PAGE, &properties, 0));
    EQUAL(cuMemMap(block, PAGE, 0, handle, 0), 1);
    OK(cuMemRelease(handle));
    EQUAL(cuMemAddressFree(block, size), 1);
    EQUAL(cuMemUnmap(block, size), 1);
    OK(cuMemsetD8(block, 7, size));
    CHECK(holds((void *)block, size, 7));
}

static void expect_sync_memops_to_be_set(CUdeviceptr block)
{
    const unsigned on = 1;

    OK(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block), 1);
    EQUAL(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_IS_MANAGED, block), 1);
}

static void expect_device_block(CUdeviceptr block, size_t size)
{
    expect_attributes(block, size);
    expect_sync_memops_to_be_set(block);
    expect_no_virtual_memory(block, size);
}

CASE(pointer_calls_on_plain_blocks)
{
    const size_t sizes[] = {8 * MIB, 8 * KIB, 3 * MIB + 4 * KIB};
    CUdeviceptr blocks[3];

    for (int i = 0; i < 3; i++) {
        blocks[i] = plain_block(sizes[i]);
        expect_device_block(blocks[i], sizes[i]);
        EQUAL(attribute(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, blocks[i]), 0);
    }
#if CUDA_VERSION >= 12000
    CHECK(attribute(CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID, blocks[0]) !=
          attribute(CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID, blocks[2]));
#endif
    for (int i = 0; i < 3; i++)
        OK(cuMemFree(blocks[i]));
}

CASE(pointer_calls_on_stream_ordered_blocks)
{
    CUdeviceptr neighbour = ordered_block(PAGE), block = ordered_block(8 * MIB);
    CUipcMemHandle handle;

    expect_device_block(block, 8 * MIB);
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_CONTEXT, block), 0);
    CHECK(attribute(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, block));
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, block), 0);
    EQUAL(cuIpcGetMemHandle(&handle, block), 1);
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, block), 0);
#if CUDA_VERSION >= 11070
    int file, supported;
    OK(cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 0));
    if (supported)
        EQUAL(cuMemGetHandleForAddressRange(&file, block, 8 * MIB,
                                            CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
              1);
#endif
    OK(cuMemFreeAsync(block, NULL));
    OK(cuMemFreeAsync(neighbour, NULL));
    OK(cuStreamSynchronize(NULL));
}

CASE(sync_memops_is_each_blocks_own)
{
    CUDA_POINTER_ATTRIBUTE_P2P_TOKENS tokens;

    OK(cudaFree(allocate(MIB)));
    CUdeviceptr neighbour = plain_block(4 * KIB), block = plain_block(8 * KIB);
    OK(cuPointerGetAttribute(&tokens, CU_POINTER_ATTRIBUTE_P2P_TOKENS, block));
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block + 512), 1);
    expect_sync_memops_to_be_set(block);
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, neighbour), 0);
    OK(cuMemFree(block));
    OK(cuMemFree(neighbour));
}

CASE(rdma_takes_a_plain_block)
{
    CUdeviceptr block = plain_block(8 * MIB);
    int supported;

    OK(cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, 0));
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, block), supported);
#if CUDA_VERSION >= 11070
    CUdeviceptr host_page = (block + 4 * KIB - 1) / (4 * KIB) * (4 * KIB);
    int file;
    OK(cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 0));
    if (supported) {
        OK(cuMemGetHandleForAddressRange(&file, host_page, 4 * MIB,
                                         CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
        OK(close(file));
    }
#endif
    OK(cuMemFree(block));
}

CASE(pointer_calls_on_the_jobs_virtual_memory)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = device};
    CUmemAccessDesc grant = {device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr block = plain_block(MIB), start, alias;
    CUmemGenericAllocationHandle handle, retained;
    unsigned long long access;

    OK(cuMemCreate(&handle, PAGE, &properties, 0));
    OK(cuMemAddressReserve(&start, PAGE, 0, 0, 0));
    OK(cuMemMap(start, PAGE, 0, handle, 0));
    OK(cuMemSetAccess(start, PAGE, &grant, 1));

    expect_attributes(start, PAGE);
    EQUAL(cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, start), 801);
    OK(cuMemRetainAllocationHandle(&retained, (void *)start));
    OK(cuMemGetAccess(&access, &device, start));
    EQUAL(access, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    OK(cuMemHostGetDevicePointer(&alias, (void *)start, 0));
    EQUAL(cuMemAddressFree(start, PAGE), 1);

    OK(cuMemUnmap(start, PAGE));
    OK(cuMemAddressFree(start, PAGE));
    OK(cuMemRelease(retained));
    OK(cuMemRelease(handle));
    OK(cuMemFree(block));
}
