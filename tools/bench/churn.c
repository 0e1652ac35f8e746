/*
 * usage: churn CALLS
 * An ordinary CUDA program that makes a long trace: it replaces blocks of many sizes at random
 * among ten thousand live ones.
 */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#define LIVE 10000

int main(int argc, char **argv)
{
    static void *blocks[LIVE];
    unsigned seed = 1;

    if (argc != 2) {
        fputs("usage: churn CALLS\n", stderr);
        return 2;
    }
    for (unsigned long pairs = strtoul(argv[1], NULL, 10) / 2; pairs > 0; pairs--) {
        void **block = &blocks[rand_r(&seed) % LIVE];
        size_t size = 1 + rand_r(&seed) % (1024 << rand_r(&seed) % 12);
        if (cudaFree(*block) != cudaSuccess || cudaMalloc(block, size) != cudaSuccess) {
            fprintf(stderr, "churn: %s\n", cudaGetErrorString(cudaGetLastError()));
            return EXIT_FAILURE;
        }
    }
    return EXIT_SUCCESS;
}
