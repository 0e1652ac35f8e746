/* Threads that allocate, and the waits between them. Each scenario runs by name, under the shim. */
#include "harness.h"

#include <pthread.h>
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
CASE(refusal_is_final)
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
