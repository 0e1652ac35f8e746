/* Contexts that die, in each ABI of each call that kills one. */
#include "harness.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static void *resolve(const char *name, int version)
{
    void *function = NULL;
    OK(cuGetProcAddress(name, &function, version, 0, NULL));
    return function;
}

/* Leaves one block live and one idle. */
static CUdeviceptr use_context(void)
{
    CUdeviceptr live, idle;
    unsigned char byte = 0;

    OK(cuMemAlloc(&live, 4 * MIB));
    OK(cuMemAlloc(&idle, 4 * MIB));
    OK(cuMemsetD8(live, 3, 4 * MIB));
    OK(cuMemsetD8(idle, 4, 4 * MIB));
    OK(cuMemcpyDtoH(&byte, live + 4 * MIB - 1, 1));
    EQUAL(byte, 3);
    OK(cuMemFree(idle));
    return live;
}

/* In the context that follows, the old block is unknown and new memory works. */
static void expect_fresh_start(CUdeviceptr old)
{
    EQUAL(cuMemFree(old), 1);
    OK(cuMemFree(use_context()));
}

CASE(context_destroy_takes_only_its_own_memory)
{
    char *bystander = allocate_filled(4096, 6);

    for (int version = 2000; version <= 4000; version += 2000) {
        CUresult (*destroy)(CUcontext) = resolve("cuCtxDestroy", version);
        CUcontext context;
        OK(create_context(&context, 0));
        CUdeviceptr old = use_context();
        OK(destroy(context));
        OK(create_context(&context, 0));
        expect_fresh_start(old);
        OK(destroy(context));
    }
    CHECK(holds(bystander, 4096, 6));
    OK(cudaFree(bystander));
}

CASE(context_detach_destroys_with_the_last_reference)
{
    CUcontext context, again;

    OK(cuInit(0));
    OK(create_context(&context, 0));
    OK(cuCtxAttach(&again, 0));
    CUdeviceptr kept = use_context(), old = use_context();
    OK(cuCtxDetach(context));
    OK(cuMemFree(kept));
    OK(cuCtxDetach(context));
    OK(create_context(&context, 0));
    expect_fresh_start(old);
    OK(cuCtxDestroy(context));
}

CASE(context_reset_by_the_runtime)
{
    char *old = allocate(64 * MIB);
    OK(cudaFree(allocate(MIB)));
    OK(cudaDeviceReset());
    EQUAL(cudaFree(old), 1);
    expect_fresh_start(address(old));
}

/* Needs the card to itself. */
CASE(alone_reset_gives_the_memory_back)
{
    size_t before, after, total;

    OK(cudaDeviceReset());
    OK(cudaMemGetInfo(&before, &total));
    allocate(1024 * MIB);
    OK(cudaDeviceReset());
    OK(cudaMemGetInfo(&after, &total));
    CHECK(after + 512 * MIB > before);
}

/* These two run where no runtime holds a reference to the primary context. */
CASE(role_reset)
{
    CUcontext primary;
    CUdeviceptr block;

    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuCtxSetCurrent(primary));
    for (int version = 7000; version <= 11000; version += 4000) {
        CUresult (*reset)(CUdevice) = resolve("cuDevicePrimaryCtxReset", version);
        CUdeviceptr old = use_context();
        OK(reset(0));
        EQUAL(cuMemAlloc(&block, 4 * MIB), CUDA_ERROR_CONTEXT_IS_DESTROYED);
        OK(cuDevicePrimaryCtxRetain(&primary, 0));
        expect_fresh_start(old);
    }
}

CASE(role_release)
{
    CUcontext primary;

    OK(cuInit(0));
    for (int version = 7000; version <= 11000; version += 4000) {
        CUresult (*release)(CUdevice) = resolve("cuDevicePrimaryCtxRelease", version);
        OK(cuDevicePrimaryCtxRetain(&primary, 0));
        OK(cuDevicePrimaryCtxRetain(&primary, 0));
        OK(cuCtxSetCurrent(primary));
        CUdeviceptr kept = use_context(), old = use_context();
        OK(release(0));
        OK(cuMemFree(kept));
        OK(release(0));
        OK(cuDevicePrimaryCtxRetain(&primary, 0));
        expect_fresh_start(old);
        OK(release(0));
    }
}

CASE(context_reset_and_last_release_by_the_driver)
{
    OK(run_role("role_reset", "", 0));
    OK(run_role("role_release", "", 0));
}

CASE(devices_free_credits_the_blocks_own)
{
    if (device_count() < 2)
        return;
    char *block = allocate(MIB);
    cudaStream_t stream = new_stream();
    struct gate gate;

    stall_briefly(stream, &gate);
    OK(cudaMemsetAsync(block, 1, MIB, stream));
    OK(cudaSetDevice(1));
    char *other = allocate_filled(MIB, 2);
    OK(cudaFree(block));
    CHECK(holds(other, MIB, 2));
    OK(cudaFree(other));
    OK(cudaSetDevice(0));
    block = allocate_filled(MIB, 3);
    OK(cudaDeviceSynchronize());
    CHECK(holds(block, MIB, 3));
    OK(cudaFree(block));
    OK(cudaStreamDestroy(stream));
}
