/* Pointer queries. */
#include "harness.h"

static unsigned long long attribute(CUpointer_attribute which, const void *pointer)
{
    unsigned long long value = 0;
    OK(cuPointerGetAttribute(&value, which, address(pointer)));
    return value;
}

static void expect_block(const char *pointer, const char *base, size_t size)
{
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                   CU_POINTER_ATTRIBUTE_RANGE_SIZE, CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                   CU_POINTER_ATTRIBUTE_CONTEXT};
    unsigned long long got[4] = {0};
    void *outputs[] = {&got[0], &got[1], &got[2], &got[3]};
    CUdeviceptr range_base;
    size_t range_size;
    CUcontext context;

    OK(cuMemGetAddressRange(&range_base, &range_size, address(pointer)));
    EQUAL(range_base, address(base));
    EQUAL(range_size, size);
    OK(cuMemGetAddressRange(NULL, NULL, address(pointer)));

    OK(cuCtxGetCurrent(&context));
    OK(cuPointerGetAttributes(4, asked, outputs, address(pointer)));
    EQUAL(got[0], address(base));
    EQUAL(got[1], size);
    EQUAL(got[2], attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, base));
    EQUAL(got[3], address(context));
    for (int i = 0; i < 4; i++)
        EQUAL(attribute(asked[i], pointer), got[i]);
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, pointer), address(pointer));
}

static void expect_unknown(const char *pointer)
{
    struct cudaPointerAttributes about;
    CUdeviceptr base;
    size_t size;

    EQUAL(cuMemGetAddressRange(&base, &size, address(pointer)), CUDA_ERROR_NOT_FOUND);
    EQUAL(cuPointerGetAttribute(&base, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address(pointer)), 1);
    OK(cudaPointerGetAttributes(&about, pointer));
    EQUAL(about.type, cudaMemoryTypeUnregistered);
}

CASE(queries_describe_the_block)
{
    OK(cudaFree(allocate(8 * MIB)));
    char *a = allocate(1000), *b = allocate(3 * MIB + 1);

    expect_block(a, a, 1000);
    expect_block(a + 999, a, 1000);
    expect_block(b + 2 * MIB, b, 3 * MIB + 1);
    expect_unknown(a + 1010);
    OK(cudaFree(b));
    expect_unknown(b);
    OK(cudaFree(a));
}

CASE(buffer_ids_never_repeat)
{
    char *a = allocate(4096), *b = allocate(4096);
    unsigned long long first = attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, a);

    CHECK(first != attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, b));
    OK(cudaFree(a));
    a = allocate(4096);
    CHECK(first != attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, a));
    OK(cudaFree(a));
    OK(cudaFree(b));
}

CASE(virtual_memory_stays_the_drivers)
{
    const size_t page = 2 * MIB;
    CUmemLocation device = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = device};
    CUmemAccessDesc access = {device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle physical;
    CUipcMemHandle handle;
    CUdeviceptr start, base;
    size_t size;

    OK(cudaFree(NULL));
    OK(cuMemAddressReserve(&start, 2 * page, 0, 0, 0));
    OK(cuMemCreate(&physical, page, &properties, 0));
    OK(cuMemMap(start, page, 0, physical, 0));
    OK(cuMemMap(start + page, page, 0, physical, 0));
    OK(cuMemRelease(physical));
    OK(cuMemSetAccess(start, 2 * page, &access, 1));

    OK(cuMemsetD8(start, 5, page));
    CHECK(holds((void *)(start + page), page, 5));
    EQUAL(cuIpcGetMemHandle(&handle, start), 1);
    EQUAL(cuMemFree(start), 1);
    EQUAL(attribute(CU_POINTER_ATTRIBUTE_CONTEXT, (void *)start), 0);
    OK(cuMemGetAddressRange(&base, &size, start + page + 8));
    EQUAL(base, start + page);
    EQUAL(size, page);
    OK(cuMemUnmap(start, 2 * page));
    OK(cuMemAddressFree(start, 2 * page));
}
