/* Allocating and freeing while a graph is being captured. */
#include "harness.h"

#include <pthread.h>

#define GLOBAL       cudaStreamCaptureModeGlobal
#define THREAD_LOCAL cudaStreamCaptureModeThreadLocal
#define RELAXED      cudaStreamCaptureModeRelaxed

enum action {
    MALLOC,
    FREE,
    FREE_ASYNC,
    BAD_FREE,
    ACTIONS
};

struct attempt {
    enum action action;
    enum cudaStreamCaptureMode mode; /* of the calling thread */
    char *block;
    cudaStream_t other;
    cudaError_t result;
};

static void *make_attempt(void *argument)
{
    struct attempt *attempt = argument;
    enum cudaStreamCaptureMode mode = attempt->mode;

    OK(cudaSetDevice(0));
    OK(cudaThreadExchangeStreamCaptureMode(&mode));
    if (attempt->action == MALLOC)
        attempt->result = cudaMalloc((void **)&attempt->block, 4096);
    else if (attempt->action == FREE_ASYNC)
        attempt->result = cudaFreeAsync(attempt->block, attempt->other);
    else
        attempt->result = cudaFree(attempt->block + (attempt->action == BAD_FREE ? 512 : 0));
    OK(cudaThreadExchangeStreamCaptureMode(&mode));
    return NULL;
}

static cudaError_t end_capture(cudaStream_t stream)
{
    cudaGraph_t graph = NULL;
    cudaError_t result = cudaStreamEndCapture(stream, &graph);
    if (graph)
        OK(cudaGraphDestroy(graph));
    return result;
}

static void try_during_capture(cudaStream_t stream, enum cudaStreamCaptureMode capture_mode,
                               struct attempt attempt, bool same_thread)
{
    bool forbidden = same_thread ? capture_mode != RELAXED && attempt.mode != RELAXED
                                 : capture_mode == GLOBAL && attempt.mode == GLOBAL;

    OK(cudaFree(allocate(4096))); /* so that a pool could answer without the driver */
    attempt.block = attempt.action == MALLOC ? NULL : allocate(4096);
    OK(cudaStreamBeginCapture(stream, capture_mode));
    if (same_thread)
        make_attempt(&attempt);
    else
        on_another_thread(make_attempt, &attempt);
    EQUAL(attempt.result, forbidden ? 900 : attempt.action == BAD_FREE);
    EQUAL(end_capture(stream), forbidden ? 901 : 0);

    if ((attempt.action == MALLOC) == (attempt.result == cudaSuccess))
        OK(cudaFree(attempt.block));
}

CASE(capture_rules_hold_in_every_mode_on_either_thread)
{
    cudaStream_t stream = new_stream(), other = new_stream();

    for (int capture_mode = GLOBAL; capture_mode <= RELAXED; capture_mode++) {
        for (int thread_mode = GLOBAL; thread_mode <= RELAXED; thread_mode++) {
            for (int action = 0; action < ACTIONS; action++) {
                struct attempt attempt = {action, thread_mode, .other = other};
                try_during_capture(stream, capture_mode, attempt, true);
                try_during_capture(stream, capture_mode, attempt, false);
            }
        }
    }
    OK(cudaStreamDestroy(stream));
    OK(cudaStreamDestroy(other));
}

CASE(capture_refuses_to_free_a_plain_block_in_the_graph)
{
    cudaStream_t stream = new_stream();
    char *block = allocate(4096);

    OK(cudaStreamBeginCapture(stream, GLOBAL));
    EQUAL(cudaFreeAsync(block, stream), 1);
    OK(end_capture(stream));
    OK(cudaFree(block));
    OK(cudaStreamDestroy(stream));
}

CASE(blocking_free_during_a_capture_waits_for_other_streams)
{
    cudaStream_t capturing = new_stream(), busy = new_stream();
    char *block = allocate(512);
    struct gate gate;

    stall_briefly(busy, &gate);
    OK(cudaStreamBeginCapture(capturing, RELAXED));
    OK(cudaFree(block));
    CHECK(gate.passed);
    OK(end_capture(capturing));
    OK(cudaStreamSynchronize(busy));
    OK(cudaStreamDestroy(capturing));
    OK(cudaStreamDestroy(busy));
}

CASE(capture_uses_a_block_allocated_during_it)
{
    cudaStream_t stream = new_stream(), slow = new_stream();
    char *early = allocate(MIB), *late = allocate(MIB);
    cudaGraphExec_t exec;
    cudaGraph_t graph;
    struct gate gate;

    stall_briefly(slow, &gate);
    OK(cudaMemsetAsync(early, 1, MIB, slow));
    OK(cudaMemsetAsync(late, 1, MIB, slow));
    OK(cudaFree(early));
    OK(cudaStreamBeginCapture(stream, RELAXED));
    OK(cudaFree(late));
    char *block = allocate(MIB);
    OK(cudaMemsetAsync(block, 9, MIB, stream));
    OK(cudaStreamEndCapture(stream, &graph));

    OK(cudaGraphInstantiateWithFlags(&exec, graph, 0));
    OK(cudaGraphLaunch(exec, stream));
    OK(cudaDeviceSynchronize());
    CHECK(holds(block, MIB, 9));
    OK(cudaGraphExecDestroy(exec));
    OK(cudaGraphDestroy(graph));
    OK(cudaFree(block));
    OK(cudaStreamDestroy(stream));
    OK(cudaStreamDestroy(slow));
}

CASE(capture_on_the_per_thread_stream_survives_a_free)
{
    char *block = allocate(4096);
    OK(cudaStreamBeginCapture(cudaStreamPerThread, RELAXED));
    OK(cudaFree(block));
    OK(end_capture(cudaStreamPerThread));
}

static void *churn(void *stop)
{
    OK(cudaSetDevice(0));
    while (!*(atomic_bool *)stop)
        OK(cudaFree(allocate(4096)));
    return NULL;
}

CASE(capture_survives_another_threads_frees)
{
    cudaStream_t stream = new_stream();
    char *block = allocate(4096);
    atomic_bool stop = false;
    pthread_t thread;

    OK(pthread_create(&thread, NULL, churn, &stop));
    for (int round = 0; round < 2000; round++) {
        OK(cudaStreamBeginCapture(stream, THREAD_LOCAL));
        OK(cudaMemsetAsync(block, 1, 4096, stream));
        OK(end_capture(stream));
    }
    stop = true;
    OK(pthread_join(thread, NULL));
    OK(cudaFree(block));
    OK(cudaStreamDestroy(stream));
}
