/* Jobs with threads and processes, for the shim on simgpu. Each runs by name. */
#include "harness.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREADS 8
#define SLOTS   16

struct owned {
    char *block;
    size_t size;
    int byte;
};

static struct owned *_Atomic shared_slots[SLOTS];

static void check_and_free(struct owned *owned, cudaStream_t stream)
{
    if (!owned)
        return;
    CHECK(holds(owned->block, owned->size, owned->byte));
    OK(stream ? cudaFreeAsync(owned->block, stream) : cudaFree(owned->block));
    free(owned);
}

/* Blocks pass between threads and devices, each with its owner's byte in it. */
static void *trade(void *argument)
{
    unsigned seed = (uintptr_t)argument;

    OK(cudaSetDevice((int)seed % device_count()));
    cudaStream_t stream = new_stream();
    for (int round = 0; round < 300; round++) {
        struct owned *owned = malloc(sizeof *owned);
        if (!owned)
            abort();
        *owned =
            (struct owned){.size = 1 + rand_r(&seed) % (64 * KIB), .byte = rand_r(&seed) % 256};
        owned->block = allocate(owned->size);
        OK(cudaMemsetAsync(owned->block, owned->byte, owned->size, stream));
        OK(cudaStreamSynchronize(stream));
        check_and_free(atomic_exchange(&shared_slots[rand_r(&seed) % SLOTS], owned),
                       round % 4 ? NULL : stream);
    }
    OK(cudaStreamDestroy(stream));
    return NULL;
}

CASE(threads_trade_blocks)
{
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++)
        OK(pthread_create(&threads[i], NULL, trade, (void *)i));
    for (int i = 0; i < THREADS; i++)
        OK(pthread_join(threads[i], NULL));
    for (int i = 0; i < SLOTS; i++)
        check_and_free(shared_slots[i], NULL);
}

static void *free_block(void *block)
{
    OK(cudaFree(block));
    return NULL;
}

/* The stream stands for a collective that cannot end until this thread has allocated. */
CASE(allocation_passes_a_waiting_free)
{
    cudaStream_t stream = new_stream();
    char *block = allocate(MIB);
    struct gate gate;
    pthread_t thread;

    stall_until_opened(stream, &gate);
    OK(pthread_create(&thread, NULL, free_block, block));
    usleep(20000);
    char *other = allocate(2 * MIB);
    open_gate(stream, &gate);
    OK(pthread_join(thread, NULL));
    OK(cudaFree(other));
}

static void *free_soon(void *block)
{
    usleep(50000);
    return free_block(block);
}

/* With a limit of 10 MiB, and a retry time. */
CASE(refusal_waits_for_another_threads_free)
{
    pthread_t thread;
    OK(pthread_create(&thread, NULL, free_soon, allocate(8 * MIB)));
    OK(cudaFree(allocate(8 * MIB)));
    OK(pthread_join(thread, NULL));
}

/* With a limit of 10 MiB. */
CASE(refusal_stands)
{
    void *block;
    allocate(8 * MIB);
    EQUAL(cudaMalloc(&block, 8 * MIB), 2);
}

/* With a limit of 10 MiB. */
CASE(refusal_waits_for_held_blocks)
{
    cudaStream_t stream = new_stream();
    struct gate gate;

    char *block = allocate(8 * MIB);
    stall_briefly(stream, &gate);
    OK(cudaFreeAsync(block, stream));
    block = allocate(8 * MIB);
    CHECK(gate.passed);
    OK(cudaFree(block));
}

/* With a card of 8 MiB, which leaves a free no memory to wait with. */
CASE(full_card_during_a_capture)
{
    cudaStream_t capturing = new_stream(), slow = new_stream();
    char *first = allocate(4 * MIB), *second = allocate(4 * MIB);
    cudaGraph_t graph;
    struct gate gate;
    void *block;

    stall_until_opened(slow, &gate);
    OK(cudaMemsetAsync(first, 1, 4 * MIB, slow));
    OK(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeRelaxed));
    OK(cudaFree(first));
    EQUAL(cudaMalloc(&block, 4 * MIB), 2);
    OK(cudaStreamEndCapture(capturing, &graph));
    OK(cudaGraphDestroy(graph));
    open_gate(slow, &gate);
    OK(cudaFree(allocate(4 * MIB)));
    OK(cudaFree(second));
}

/* With two devices. */
CASE(free_waits_for_a_peer)
{
    char *block = allocate(MIB);
    struct gate gate;

    OK(cudaSetDevice(1));
    OK(cudaDeviceEnablePeerAccess(0, 0));
    cudaStream_t peer = new_stream();
    stall_briefly(peer, &gate);
    OK(cudaMemsetAsync(block, 1, MIB, peer));
    OK(cudaSetDevice(0));
    OK(cudaFree(block));

    block = allocate_filled(MIB, 2);
    OK(cudaStreamSynchronize(peer));
    CHECK(holds(block, MIB, 2));
}

static atomic_bool stop;

static void *churn(void *unused)
{
    while (!stop)
        OK(cudaFree(allocate(4096)));
    return unused;
}

CASE(fork_while_allocating)
{
    char *kept = allocate(MIB);
    pthread_t thread;

    OK(pthread_create(&thread, NULL, churn, NULL));
    for (int i = 0; i < 20; i++) {
        CUdeviceptr block;
        int status;
        pid_t child = fork();
        if (child == 0) /* CUDA does not survive a fork: the child gets errors, and no hang */
            _exit(cuMemAlloc(&block, 512) != 3 || cuMemFree(address(kept)) != 3);
        EQUAL(waitpid(child, &status, 0), child);
        OK(status);
    }
    stop = true;
    OK(pthread_join(thread, NULL));
    OK(cudaFree(kept));
}

/* Reports on stdout each allocation that has returned. */
CASE(allocate_until_killed)
{
    for (size_t count = 1;; count++) {
        OK(cudaFree(allocate(count % 1000 + 1)));
        printf("%zu\n", count);
    }
}

void free_at_unload(void *block);

static void *late_block;

static void free_at_exit(void)
{
    OK(cudaFree(late_block));
}

CASE(exit_with_late_frees)
{
    OK(atexit(free_at_exit));
    late_block = allocate(1000);
    free_at_unload(allocate(2000));
    allocate(3000);
}

CASE(exit_with_a_thread_still_allocating)
{
    pthread_t thread;

    exit_with_late_frees();
    OK(pthread_create(&thread, NULL, churn, NULL));
    OK(pthread_detach(thread));
}

CASE(launch_a_kernel)
{
    dim3 one = {1, 1, 1};
    EQUAL(cudaLaunchKernel(&one, one, one, NULL, 0, NULL), cudaErrorNotSupported);
}

extern atomic_long counted_mallocs __attribute__((weak)), counted_writes __attribute__((weak));

/* With count_calls preloaded, prints the calls that the second of two equal rounds made. */
CASE(steady_state)
{
    char *blocks[500];

    for (int round = 0; round < 2; round++) {
        counted_mallocs = counted_writes = 0;
        for (size_t i = 0; i < 500; i++)
            blocks[i] = allocate(1 + i * i);
        for (size_t i = 0; i < 500; i++)
            OK(cudaFree(blocks[i * 7 % 500]));
    }
    long mallocs = counted_mallocs, writes = counted_writes;
    printf("%ld %ld\n", mallocs, writes);
}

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

/* With max_idle_mb=0, under which a free gives its chunk back, and so waits. */
CASE(allocation_does_not_wait_for_an_earlier_free_async)
{
    cudaStream_t stream = new_stream();
    struct gate gate;

    OK(cudaFreeAsync(allocate(MIB), stream));
    OK(cudaStreamSynchronize(stream));
    stall_until_opened(stream, &gate);
    allocate(2 * MIB);
    open_gate(stream, &gate);
}

static void *churn_until_cancelled(void *unused)
{
    for (;;) {
        OK(cudaFree(allocate(4096)));
        pthread_testcancel();
    }
    return unused;
}

CASE(cancelled_thread_keeps_no_lock)
{
    pthread_t thread;
    OK(cudaFree(allocate(4096))); /* so that the thread meets only the shim, and not the card */
    OK(pthread_create(&thread, NULL, churn_until_cancelled, NULL));
    usleep(20000);
    OK(pthread_cancel(thread));
    OK(pthread_join(thread, NULL));
    OK(cudaFree(allocate(4096)));
}

/* Each thread's blocks are written late, on its stream, and checked in stream order before a free.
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

/* The gate stands for a collective that cannot end until this thread's capture has. */
CASE(capture_begins_beside_a_free_that_waits)
{
    cudaStream_t stream = new_stream(), busy = new_stream();
    char *block = allocate(4096);
    cudaGraph_t graph;
    struct gate gate;
    pthread_t thread;

    stall_until_opened(busy, &gate);
    OK(pthread_create(&thread, NULL, free_block, block));
    usleep(20000);
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    gate.open = true;
    OK(pthread_join(thread, NULL));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphDestroy(graph));
    open_gate(busy, &gate);
    OK(cudaStreamDestroy(stream));
    OK(cudaStreamDestroy(busy));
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
CASE(barrier_is_drained_before_others_can_reach_a_block)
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

static void note_call(cudaStream_t stream, cudaError_t status, void *called)
{
    *(bool *)called = !stream && status == cudaSuccess;
}

CASE(everyday_runtime_calls)
{
    char rows[2][4] = {"abc", "def"}, back[2][4] = {"", ""};
    bool called = false;
    void *pitched;
    size_t pitch;

    OK(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
    OK(cudaHostRegister(rows, sizeof rows, 0));
    OK(cudaMallocPitch(&pitched, &pitch, 4, 2));
    OK(cudaMemcpy2D(pitched, pitch, rows, 4, 4, 2, cudaMemcpyHostToDevice));
    OK(cudaStreamAddCallback(NULL, note_call, &called, 0));
    OK(cudaMemcpy2D(back, 4, pitched, pitch, 4, 2, cudaMemcpyDeviceToHost));
    CHECK(called && memcmp(rows, back, sizeof rows) == 0);
    CHECK(holds((char *)pitched + pitch, 1, 'd'));
    OK(cudaHostUnregister(rows));
}
