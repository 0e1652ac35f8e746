/* Ordered frees, and the pool that serves stream-ordered calls. */
#include "harness.h"

#include <pthread.h>

/* With free_mode=ordered. */
CASE(ordered_free_neither_blocks_nor_waits_for_later_work)
{
    cudaStream_t writer = new_stream(), receiver = new_stream(), sender = new_stream();
    char *old = allocate(MIB);
    struct gate before, after;

    stall_until_opened(writer, &before);
    OK(cudaMemsetAsync(old, 1, MIB, writer));
    OK(cudaFree(old));
    stall_until_opened(receiver, &after); /* a receive that waits for this rank's send */

    char *fresh = allocate(MIB);
    CHECK(fresh == old);
    OK(cudaMemsetAsync(fresh, 2, MIB, sender));
    open_gate(writer, &before);
    OK(cudaStreamSynchronize(sender));
    open_gate(receiver, &after);
    CHECK(holds(fresh, MIB, 2));
}

/*
 * Each thread's blocks are written late, on its stream, and checked in stream order before a free.
 */
static void *stream_own_blocks(void *argument)
{
    unsigned seed = (uintptr_t)argument;
    unsigned char *seen = NULL;
    char *blocks[4] = {NULL};
    size_t sizes[4] = {0};

    OK(cudaMallocHost((void **)&seen, 200));
    for (int round = 0; round < 200 && seen; round += 20) {
        cudaStream_t stream = seed % 3 ? new_stream() : cudaStreamPerThread;
        for (int i = round; i < round + 20; i++) {
            char **block = &blocks[i % 4];
            if (*block) {
                OK(cudaMemcpyAsync(&seen[i - 4], *block + sizes[i % 4] - 1, 1, cudaMemcpyDefault,
                                   stream));
                OK(cudaFreeAsync(*block, stream));
            }
            sizes[i % 4] = 1 + rand_r(&seed) % (5 * MIB);
            OK(cudaMallocAsync((void **)block, sizes[i % 4], stream));
            OK(cudaMemsetAsync(*block, i, sizes[i % 4], stream));
        }
        OK(cudaStreamSynchronize(stream));
        if (stream != cudaStreamPerThread)
            OK(cudaStreamDestroy(stream));
    }
    for (int i = 0; i < 196 && seen; i++)
        EQUAL(seen[i], i);
    return NULL;
}

CASE(streams_never_share_a_byte)
{
    pthread_t threads[4];
    for (uintptr_t i = 0; i < 4; i++)
        OK(pthread_create(&threads[i], NULL, stream_own_blocks, (void *)i));
    for (int i = 0; i < 4; i++)
        OK(pthread_join(threads[i], NULL));
}

/* With serve_stream_ordered, and room for 64 MiB. */
CASE(stream_borrows_only_when_the_pool_cannot_grow)
{
    cudaStream_t slow = new_stream(), quick = new_stream();
    void *old, *grown, *borrowed;
    struct gate gate;

    OK(cudaMallocAsync(&old, 32 * MIB, slow));
    EQUAL(cudaMallocAsync(&grown, 65 * MIB, quick), 2); /* which makes two streams known */
    stall_until_opened(slow, &gate);
    OK(cudaMemsetAsync(old, 1, 32 * MIB, slow));
    OK(cudaFreeAsync(old, slow));

    OK(cudaMallocAsync(&grown, 32 * MIB, quick));
    OK(cudaMemsetAsync(grown, 2, 32 * MIB, quick));
    OK(cudaStreamSynchronize(quick));

    /* A request that fails must not have tied the streams together. */
    EQUAL(cudaMallocAsync(&borrowed, 128 * MIB, quick), 2);
    OK(cudaStreamSynchronize(quick));

    OK(cudaMallocAsync(&borrowed, 32 * MIB, quick));
    CHECK(borrowed == old);
    OK(cudaMemsetAsync(borrowed, 3, 32 * MIB, quick));
    EQUAL(cudaStreamQuery(quick), cudaErrorNotReady);
    open_gate(slow, &gate);
    OK(cudaStreamSynchronize(quick));
    CHECK(holds(borrowed, 32 * MIB, 3));

    /* And under pressure its idle pages go to a plain request. */
    stall_briefly(quick, &gate);
    OK(cudaFreeAsync(borrowed, quick));
    OK(cudaFreeAsync(grown, quick));
    OK(cudaFree(allocate(60 * MIB)));
    CHECK(gate.passed);
}

/* With serve_stream_ordered, and room for 64 MiB. Every page is left half to each stream. */
CASE(pages_split_between_streams_come_together)
{
    cudaStream_t streams[] = {new_stream(), new_stream()};
    void *blocks[16];

    for (int i = 0; i < 16; i++)
        OK(cudaMallocAsync(&blocks[i], 4 * MIB, streams[0]));
    for (int i = 0; i < 16; i++)
        OK(cudaFreeAsync(blocks[i], streams[i % 2]));
    OK(cudaMallocAsync(blocks, 64 * MIB, streams[0]));
}

static char *reuse_behind_a_slow_writer(cudaStream_t slow, struct gate *gate)
{
    char *old = allocate(MIB);
    stall_briefly(slow, gate);
    OK(cudaMemsetAsync(old, 1, MIB, slow));
    OK(cudaFree(old));
    return allocate(MIB);
}

/* With free_mode=ordered, and two devices. */
CASE(fence_is_drained_before_others_can_reach_a_block)
{
    cudaStream_t slow = new_stream();
    cudaIpcMemHandle_t handle;
    struct gate gate;

    OK(cudaIpcGetMemHandle(&handle, reuse_behind_a_slow_writer(slow, &gate)));
    CHECK(gate.passed);

    reuse_behind_a_slow_writer(slow, &gate);
    OK(cudaSetDevice(1));
    allocate(MIB);
    CHECK(gate.passed);
    OK(cudaSetDevice(0));
    reuse_behind_a_slow_writer(slow, &gate);
    CHECK(gate.passed);
}
