/*
 * The conformance test: what a program can observe of the driver. It must pass on the real driver
 * and on simgpu, bare and under the shim. This file: arguments and error codes.
 */
#include "harness.h"

CASE(free_of_null_creates_a_context)
{
    CUcontext context = NULL;
    OK(cudaFree(NULL));
    OK(cuCtxGetCurrent(&context));
    CHECK(context);
}

CASE(zero_bytes)
{
    void *block = &block;
    CUdeviceptr raw;
    OK(cudaMalloc(&block, 0));
    CHECK(!block);
    EQUAL(cuMemAlloc(&raw, 0), 1);
    OK(cuMemFree(0));
}

CASE(null_output)
{
    EQUAL(cudaMalloc(NULL, 512), 1);
    EQUAL(cuMemAlloc(NULL, 512), 1);
}

CASE(huge_request_sets_the_last_error_once)
{
    const size_t sizes[] = {(size_t)1 << 50, SIZE_MAX};
    for (size_t i = 0; i < 2; i++) {
        void *block;
        EQUAL(cudaMalloc(&block, sizes[i]), 2);
        EQUAL(cudaGetLastError(), 2);
        OK(cudaGetLastError());
    }
    OK(cudaFree(allocate(MIB)));
}

static void *allocate_without_context(void *unused)
{
    CUdeviceptr raw;
    EQUAL(cuMemAlloc(&raw, 512), 201);
    return unused;
}

CASE(no_current_context)
{
    OK(cudaFree(allocate(512)));
    on_another_thread(allocate_without_context, NULL);
}

CASE(addresses_are_multiples_of_512)
{
    char *blocks[16];
    void *pitched;
    size_t pitch;

    for (size_t i = 0; i < 16; i++) {
        blocks[i] = allocate(1 + i * i * 997);
        EQUAL(address(blocks[i]) % 512, 0);
    }
    OK(cudaMallocPitch(&pitched, &pitch, 1000, 10));
    EQUAL(pitch, 1024);
    OK(cudaFree(pitched));
    for (size_t i = 0; i < 16; i++)
        OK(cudaFree(blocks[i]));
}

CASE(bad_frees_change_nothing)
{
    char *gone = allocate(4096), *kept = allocate_filled(4096, 7), on_host;

    OK(cudaFree(gone));
    EQUAL(cudaFree(gone), 1);
    EQUAL(cudaFree(kept + 512), 1);
    EQUAL(cudaFree(&on_host), 1);
    CHECK(holds(kept, 4096, 7));
    OK(cudaFree(kept));
}

/* Under a pool one of the two halves starts at its chunk's base, which the driver would free. */
CASE(stale_pointer_takes_no_neighbour_with_it)
{
    OK(cudaFree(allocate(8 * MIB)));
    for (int stale = 0; stale < 2; stale++) {
        char *halves[] = {allocate_filled(4 * MIB, 1), allocate_filled(4 * MIB, 1)};
        OK(cudaFree(halves[stale]));
        EQUAL(cudaFree(halves[stale]), 1);
        CHECK(holds(halves[!stale], 4096, 1));
        OK(cudaFree(halves[!stale]));
    }
}

CASE(any_free_takes_any_memory)
{
    cudaStream_t stream = new_stream();
    void *managed, *ordered;

    OK(cudaMallocManaged(&managed, 4096, cudaMemAttachGlobal));
    OK(cudaFree(managed));
    OK(cudaMallocAsync(&ordered, 4096, stream));
    OK(cudaStreamSynchronize(stream));
    OK(cudaFree(ordered));
    OK(cudaFreeAsync(allocate(4096), stream));
    OK(cudaStreamSynchronize(stream));
    OK(cudaStreamDestroy(stream));
}

static void *free_by_runtime(void *block)
{
    OK(cudaFree(block));
    return NULL;
}

static void *free_without_context(void *block)
{
    OK(cuMemFree(address(block)));
    return NULL;
}

CASE(free_on_another_thread)
{
    on_another_thread(free_by_runtime, allocate(MIB));
    on_another_thread(free_without_context, allocate(MIB));
}

CASE(memory_info_takes_null_outputs)
{
    size_t free_bytes = 0, total = 0;
    OK(cudaFree(NULL));
    OK(cuMemGetInfo(&free_bytes, NULL));
    OK(cuMemGetInfo(NULL, &total));
    CHECK(free_bytes > 0 && free_bytes <= total);
}

CASE(resolver_answers)
{
    CUdriverProcAddressQueryResult status;
    void *function = &function;

    OK(cuGetProcAddress("", &function, 12000, 0, NULL));
    CHECK(!function);
    OK(cuGetProcAddress("cuMemFreeAsync", &function, 3000, 0, &status));
    EQUAL(status, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
    CHECK(!function);
    EQUAL(cuGetProcAddress("cuMemAlloc", &function, 99990, 0, NULL), 1);
}
