/*
 * usage: churn CALLS LIVE
 * An ordinary CUDA program that makes a long trace: it replaces blocks of many sizes at random
 * among LIVE live ones.
 */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_LIVE 1000000

int main(int argc, char **argv)
{
    static void *blocks[MAX_LIVE];
    unsigned long live = argc == 3 ? strtoul(argv[2], NULL, 10) : 0;
    unsigned seed = 1;

    if (live == 0 || live > MAX_LIVE) {
        fputs("usage: churn CALLS LIVE\n", stderr);
        return 2;
    }
    for (unsigned long pairs = strtoul(argv[1], NULL, 10) / 2; pairs > 0; pairs--) {
        void **block = &blocks[rand_r(&seed) % live];
        size_t size = 1 + rand_r(&seed) % (1024 << rand_r(&seed) % 12);
        if (cudaFree(*block) != cudaSuccess || cudaMalloc(block, size) != cudaSuccess) {
            fprintf(stderr, "churn: %s\n", cudaGetErrorString(cudaGetLastError()));
            return EXIT_FAILURE;
        }
    }
    return EXIT_SUCCESS;
}
