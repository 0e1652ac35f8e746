/*
 * usage: pairs plain|async|PEER.so BYTES PAIRS THREADS [FRAMES]
 * Prints the microseconds that one allocation and its free take, as the median of several rounds.
 * They are made FRAMES calls deeper than they would be.
 * An ordinary CUDA program: run it with and without the shim. A peer (see peers/) is another
 * stream-ordered allocator, behind the signatures of cudaMallocAsync and cudaFreeAsync.
 */
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

#define ROUNDS      9
#define MAX_THREADS 64

static bool stream_ordered;
static cudaError_t (*allocate)(void **, size_t, cudaStream_t) = cudaMallocAsync;
static cudaError_t (*release)(void *, cudaStream_t) = cudaFreeAsync;
static size_t bytes, pairs, frames;
static pthread_barrier_t barrier;
static double rounds[ROUNDS];

static void must(cudaError_t error)
{
    if (error != cudaSuccess) {
        fprintf(stderr, "pairs: %s\n", cudaGetErrorString(error));
        exit(EXIT_FAILURE);
    }
}

__attribute__((noinline)) static void run_pairs(cudaStream_t stream, size_t deeper)
{
    void *block;

    if (deeper > 0)
        run_pairs(stream, deeper - 1);
    __asm__ volatile(""); /* so that it is no tail call */
    for (size_t i = 0; i < pairs && deeper == 0; i++) {
        must(stream_ordered ? allocate(&block, bytes, stream) : cudaMalloc(&block, bytes));
        must(stream_ordered ? release(block, stream) : cudaFree(block));
    }
}

static void *work(void *is_timekeeper)
{
    cudaStream_t stream = NULL;

    must(cudaSetDevice(0));
    if (stream_ordered)
        must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&barrier);
        uint64_t start = gp_now_ns();
        run_pairs(stream, frames);
        pthread_barrier_wait(&barrier);
        if (is_timekeeper)
            rounds[round] = (double)(gp_now_ns() - start) / 1e3 / (double)pairs;
    }
    return NULL;
}

/* Otherwise the driver's pool releases its memory at each synchronise, and is unfairly slow. */
static void raise_release_threshold(void)
{
    cudaMemPool_t pool;
    uint64_t everything = UINT64_MAX;
    must(cudaDeviceGetDefaultMemPool(&pool, 0));
    must(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &everything));
}

static void use_peer(const char *path)
{
    void *peer = dlopen(path, RTLD_NOW);
    if (!peer || !(allocate = dlsym(peer, "peer_allocate")) ||
        !(release = dlsym(peer, "peer_free"))) {
        fprintf(stderr, "pairs: %s\n", dlerror());
        exit(EXIT_FAILURE);
    }
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv)
{
    pthread_t threads[MAX_THREADS];
    size_t count = argc == 5 || argc == 6 ? strtoul(argv[4], NULL, 10) : 0;
    if (count < 1 || count > MAX_THREADS) {
        fputs("usage: pairs plain|async|PEER.so BYTES PAIRS THREADS [FRAMES]\n", stderr);
        return 2;
    }
    stream_ordered = strcmp(argv[1], "plain") != 0;
    if (stream_ordered && strcmp(argv[1], "async") != 0)
        use_peer(argv[1]);
    bytes = strtoul(argv[2], NULL, 10);
    pairs = strtoul(argv[3], NULL, 10);
    frames = argv[5] ? strtoul(argv[5], NULL, 10) : 0;

    if (stream_ordered)
        raise_release_threshold();
    pthread_barrier_init(&barrier, NULL, count);
    for (size_t i = 1; i < count; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    work(&barrier);
    for (size_t i = 1; i < count; i++)
        pthread_join(threads[i], NULL);

    qsort(rounds, ROUNDS, sizeof *rounds, compare);
    printf("%.4f\n", rounds[ROUNDS / 2] / (double)count);
    return 0;
}
