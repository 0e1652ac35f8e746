/* Run with a limit of LIMIT, on simgpu or on a GPU. */
#include "routes.h"

#include <dlfcn.h>
#include <growpool/growpool.h>
#include <pthread.h>

#define LIMIT   (256 * MIB)
#define BLOCK   (32 * MIB)
#define BLOCKS  (LIMIT / BLOCK)
#define THREADS 16

static struct growpool_stats stats(void)
{
    struct growpool_stats now;
    OK(growpool_get_stats(0, &now, sizeof now));
    return now;
}

static size_t free_bytes(void)
{
    size_t bytes = 0, total = 0;
    OK(cudaMemGetInfo(&bytes, &total));
    EQUAL(total, LIMIT);
    return bytes;
}

/* simgpu knows the most that it ever gave this process. */
static void expect_driver_within(size_t bytes)
{
    uint64_t (*peak)(int) = dlsym(RTLD_DEFAULT, "simgpu_peak");
    CHECK(!peak || peak(0) <= bytes);
}

static void fill_and_empty(const struct route *route)
{
    void *blocks[BLOCKS], *extra;

    printf("%s; ", route->name);
    for (size_t i = 0; i < BLOCKS; i++)
        OK(route->take(BLOCK, &blocks[i]));
    EQUAL(stats().requested, LIMIT);
    EQUAL(free_bytes(), 0);
    for (size_t other = 0; other < route_count; other++)
        EQUAL(routes[other].take(2 * MIB, &extra), CUDA_ERROR_OUT_OF_MEMORY);

    OK(route->give(blocks[0], BLOCK));
    OK(route->take(BLOCK, &blocks[0]));
    for (size_t i = 0; i < BLOCKS; i++)
        OK(route->give(blocks[i], BLOCK));
    EQUAL(stats().requested, 0);
}

/* What each route leaves idle, in our pools or the driver's, has to make way for the next. */
CASE(every_route_reaches_the_limit_and_comes_back)
{
    OK(cudaFree(NULL));
    for (size_t i = 0; i < 2 * route_count; i++)
        fill_and_empty(&routes[i < route_count ? i : 2 * route_count - 1 - i]);
    OK(cudaFree(allocate(LIMIT)));
    EQUAL(free_bytes(), LIMIT);
    expect_driver_within(LIMIT);
}

CASE(a_driver_pool_is_charged_what_it_keeps)
{
    cudaMemPool_t pool;
    void *block;

    struct cudaMemPoolProps properties = {cudaMemAllocationTypePinned,
                                          .location.type = cudaMemLocationTypeDevice};
    OK(cudaMemPoolCreate(&pool, &properties));
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &(uint64_t){UINT64_MAX}));
    OK(cudaMallocFromPoolAsync(&block, 2 * BLOCK, pool, NULL));
    OK(cudaFreeAsync(block, NULL));
    OK(cudaDeviceSynchronize());
    EQUAL(free_bytes(), LIMIT - 2 * BLOCK);
    OK(cudaMemPoolTrimTo(pool, 0));
    EQUAL(free_bytes(), LIMIT);

    OK(cudaMallocFromPoolAsync(&block, BLOCK, pool, NULL));
    OK(cudaFree(block));
    OK(cudaFree(allocate(LIMIT)));

    OK(cudaMallocFromPoolAsync(&block, BLOCK, pool, NULL));
    OK(cudaMemPoolDestroy(pool));
    EQUAL(free_bytes(), LIMIT - BLOCK);
    OK(cudaFreeAsync(block, NULL));
    OK(cudaDeviceSynchronize());
    EQUAL(free_bytes(), LIMIT);
}

/* The pool holds 64, 128, 160, 224 and 256 MiB. */
CASE(a_driver_pool_fills_the_limit_as_it_would_a_card)
{
    cudaMemPool_t pool;
    void *blocks[6];

    struct cudaMemPoolProps properties = {cudaMemAllocationTypePinned,
                                          .location.type = cudaMemLocationTypeDevice};
    OK(cudaMemPoolCreate(&pool, &properties));
    for (size_t i = 0; i < 5; i++)
        OK(cudaMallocFromPoolAsync(&blocks[i], 50 * MIB, pool, NULL));
    EQUAL(cuMemAllocFromPoolAsync((CUdeviceptr *)&blocks[5], 33 * MIB, pool, NULL),
          CUDA_ERROR_OUT_OF_MEMORY);
    for (size_t i = 0; i < 5; i++)
        OK(cudaFree(blocks[i]));
    OK(cudaMemPoolDestroy(pool));
    expect_driver_within(LIMIT);
}

CASE(a_free_that_is_still_queued_is_waited_for)
{
    cudaStream_t stream = new_stream();
    struct gate gate;
    void *block;

    for (size_t i = 0; i < route_count; i++) {
        OK(cudaMallocAsync(&block, LIMIT, stream));
        stall_briefly(stream, &gate);
        OK(cudaFreeAsync(block, stream));
        OK(routes[i].take(BLOCK, &block));
        OK(routes[i].give(block, BLOCK));
        OK(cudaDeviceSynchronize());
    }
    OK(cudaStreamDestroy(stream));
    OK(cudaFree(allocate(LIMIT)));
    expect_driver_within(LIMIT);
}

CASE(no_other_work_is_waited_for)
{
    cudaStream_t stream = new_stream(), waiting_for_us = new_stream();
    struct gate gate;
    void *block;

    OK(cudaMallocAsync(&block, 6 * BLOCK, stream));
    stall_until_opened(waiting_for_us, &gate);
    OK(cudaFreeAsync(block, stream));
    OK(cudaMallocAsync(&block, 3 * BLOCK, stream));
    open_gate(waiting_for_us, &gate);
    OK(cudaFreeAsync(block, stream));
    OK(cudaStreamSynchronize(stream));
}

static void *take_two_blocks(void *unused)
{
    CUmemGenericAllocationHandle handle;
    OK(cudaFree(NULL));
    OK(cuMemCreate(&handle, 2 * BLOCK, &on_device, 0));
    OK(cuMemRelease(handle));
    return unused;
}

CASE(two_threads_wait_for_the_same_free)
{
    cudaStream_t stream = new_stream();
    struct gate gate;
    pthread_t thread;
    void *block;

    OK(cudaMallocAsync(&block, LIMIT, stream));
    stall_briefly(stream, &gate);
    OK(cudaFreeAsync(block, stream));
    OK(pthread_create(&thread, NULL, take_two_blocks, NULL));
    take_two_blocks(NULL);
    OK(pthread_join(thread, NULL));
}

static void yield_cpu(void *unused)
{
    (void)unused;
    sched_yield();
}

static void *cycle_small_blocks(void *unused)
{
    OK(cudaFree(NULL));
    cudaStream_t stream = new_stream();
    for (int turn = 0; turn < 300; turn++) {
        void *block = NULL;
        OK(cudaMallocAsync(&block, 64 * KIB, stream));
        OK(cudaLaunchHostFunc(stream, yield_cpu, NULL));
        OK(cudaFreeAsync(block, stream));
    }
    OK(cudaStreamSynchronize(stream));
    return unused;
}

CASE(a_pool_that_holds_the_whole_limit_still_serves_what_fits)
{
    pthread_t thread;
    void *block;

    OK(cudaMallocAsync(&block, LIMIT - 3 * BLOCK / 4, NULL));
    OK(pthread_create(&thread, NULL, cycle_small_blocks, NULL));
    cycle_small_blocks(NULL);
    OK(pthread_join(thread, NULL));
    OK(cudaFree(block));
}

static void *release_idle(void *unused)
{
    OK(growpool_release_idle(0, NULL));
    return unused;
}

CASE(a_chunk_counts_until_the_driver_has_it_back)
{
    cudaStream_t stream = new_stream();
    CUmemGenericAllocationHandle handle;
    struct gate gate;
    pthread_t thread;

    OK(cudaFree(allocate(LIMIT)));
    stall_briefly(stream, &gate);
    OK(pthread_create(&thread, NULL, release_idle, NULL));
    while (stats().reserved > 0 && !gate.passed)
        sched_yield();
    OK(cuMemCreate(&handle, BLOCK, &on_device, 0));
    expect_driver_within(LIMIT);
    OK(cuMemRelease(handle));
    OK(pthread_join(thread, NULL));
    OK(cudaStreamSynchronize(stream));
}

CASE(created_memory_counts_until_its_last_reference_and_mapping_go)
{
    CUmemGenericAllocationHandle handle, again, pair[2];
    CUdeviceptr range;

    OK(cuMemCreate(&handle, BLOCK, &on_device, 0));
    CUdeviceptr first = map_handle(handle, BLOCK), second = map_handle(handle, BLOCK);
    OK(cuMemRelease(handle));
    OK(cuMemUnmap(first, BLOCK));
    CHECK(cuMemUnmap(second, BLOCK / 2) != CUDA_SUCCESS);
    OK(cuMemRetainAllocationHandle(&again, (void *)(second + MIB)));
    OK(cuMemUnmap(second, BLOCK));
    EQUAL(free_bytes(), LIMIT - BLOCK);
    OK(cuMemRelease(again));
    EQUAL(free_bytes(), LIMIT);

    OK(cuMemAddressReserve(&range, 2 * BLOCK, 0, 0, 0));
    for (int i = 0; i < 2; i++) {
        OK(cuMemCreate(&pair[i], BLOCK, &on_device, 0));
        OK(cuMemMap(range + i * BLOCK, BLOCK, 0, pair[i], 0));
        OK(cuMemRelease(pair[i]));
    }
    EQUAL(free_bytes(), LIMIT - 2 * BLOCK);
    OK(cuMemUnmap(range, 2 * BLOCK));
    EQUAL(free_bytes(), LIMIT);
}

CASE(a_mipmap_counts_all_its_levels)
{
    struct cudaChannelFormatDesc rgba = {8, 8, 8, 8, cudaChannelFormatKindUnsigned};
    cudaMipmappedArray_t flat, layered;

    OK(cudaMallocMipmappedArray(&flat, &rgba, (struct cudaExtent){1024, 1024, 0}, 3, 0));
    EQUAL(stats().requested, 4 * MIB + MIB + MIB / 4);
    OK(cudaFreeMipmappedArray(flat));
    OK(cudaMallocMipmappedArray(&layered, &rgba, (struct cudaExtent){1024, 1024, 4}, 2,
                                cudaArrayLayered));
    EQUAL(stats().requested, 4 * (4 * MIB + MIB));
    OK(cudaFreeMipmappedArray(layered));
}

CASE(host_memory_does_not_count)
{
    CUmemAllocationProp on_host = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                   .location.type = 3 /* a NUMA node */};
    CUmemGenericAllocationHandle handle;
    void *pinned;

    OK(cudaMallocHost(&pinned, LIMIT + BLOCK));
    /* Some virtual machines have no NUMA node. */
    bool has_node =
        cuMemCreate(&handle, 2 * MIB, &on_host, 0) == CUDA_SUCCESS && !cuMemRelease(handle);
    if (has_node)
        OK(cuMemCreate(&handle, LIMIT + BLOCK, &on_host, 0));
    EQUAL(free_bytes(), LIMIT);
    if (has_node)
        OK(cuMemRelease(handle));
    OK(cudaFreeHost(pinned));
}

CASE(a_reset_takes_what_belongs_to_the_context)
{
    CUmemGenericAllocationHandle handle;
    struct cudaChannelFormatDesc byte = {8, .f = cudaChannelFormatKindUnsigned};
    cudaArray_t array;
    void *block;
    size_t pitch;

    for (int i = 0; i < 100; i++)
        OK(cudaMallocPitch(&block, &pitch, KIB, KIB));
    OK(cudaMallocManaged(&block, BLOCK, cudaMemAttachGlobal));
    OK(cudaMallocArray(&array, &byte, KIB, KIB, 0));
    OK(cuMemCreate(&handle, BLOCK, &on_device, 0));
    OK(cudaDeviceReset());
    EQUAL(free_bytes(), LIMIT - BLOCK);
    OK(cuMemRelease(handle));
    EQUAL(stats().requested, 0);
}

static atomic_size_t held, served, refused;

static void *race(void *argument)
{
    unsigned seed = (uintptr_t)argument;

    OK(cudaFree(NULL));
    for (int turn = 0; turn < 150; turn++) {
        const struct route *route = &routes[rand_r(&seed) % route_count];
        size_t size = BLOCK * (2 + rand_r(&seed) % 3);
        void *block;
        int result = route->take(size, &block);
        if (result != CUDA_SUCCESS) {
            EQUAL(result, CUDA_ERROR_OUT_OF_MEMORY);
            refused++;
            continue;
        }
        served++;
        CHECK(atomic_fetch_add(&held, size) + size <= LIMIT);
        sched_yield();
        held -= size;
        OK(route->give(block, size));
    }
    OK(cudaStreamSynchronize(cudaStreamPerThread));
    return NULL;
}

CASE(racing_threads_never_pass_the_limit)
{
    pthread_t threads[THREADS];
    void *ballast = allocate(LIMIT - 3 * BLOCK); /* so that some requests can never fit */

    held = LIMIT - 3 * BLOCK;
    for (uintptr_t i = 0; i < THREADS; i++)
        OK(pthread_create(&threads[i], NULL, race, (void *)i));
    for (int i = 0; i < THREADS; i++)
        OK(pthread_join(threads[i], NULL));
    CHECK(served > 0 && refused > 0);
    CHECK(stats().peak_reserved <= LIMIT);
    expect_driver_within(LIMIT);
    OK(cudaFree(ballast));
    OK(cudaFree(allocate(LIMIT)));
}
