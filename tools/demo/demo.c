/*
 * An ordinary CUDA program, which knows nothing of growpool. Like a training loop, it keeps some
 * weights and allocates buffers of varying size in every step; it checks every byte it reads back.
 */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#define MIB    ((size_t)1 << 20)
#define STEPS  50
#define LAYERS 6
#define SAMPLE 4096

#define MUST(call) must(call, #call)

static void must(cudaError_t error, const char *call)
{
    if (error != cudaSuccess) {
        fprintf(stderr, "demo: %s: %s\n", call, cudaGetErrorString(error));
        exit(EXIT_FAILURE);
    }
}

static void verify(const void *buffer, int byte)
{
    unsigned char sample[SAMPLE];
    MUST(cudaMemcpy(sample, buffer, sizeof sample, cudaMemcpyDeviceToHost));
    for (size_t i = 0; i < sizeof sample; i++) {
        if (sample[i] != byte) {
            fputs("demo: a buffer was overwritten\n", stderr);
            exit(EXIT_FAILURE);
        }
    }
}

static void step(int number)
{
    size_t batch = 1 + number * 7 % 12;
    void *activations[LAYERS];

    for (int layer = 0; layer < LAYERS; layer++) {
        MUST(cudaMalloc(&activations[layer], batch * (layer + 1) * MIB / 2));
        MUST(cudaMemset(activations[layer], number + layer, SAMPLE));
    }
    for (int layer = LAYERS - 1; layer >= 0; layer--) {
        verify(activations[layer], number + layer);
        MUST(cudaFree(activations[layer]));
    }
}

int main(void)
{
    struct cudaDeviceProp device;
    void *weights, *too_much;

    MUST(cudaGetDeviceProperties(&device, 0));
    MUST(cudaMalloc(&weights, 64 * MIB));
    MUST(cudaMemset(weights, 0xff, SAMPLE));
    for (int number = 0; number < STEPS; number++)
        step(number);
    verify(weights, 0xff);
    printf("demo: %d steps of %d buffers on %s; every buffer read back intact\n", STEPS, LAYERS,
           device.name);

    cudaError_t error = cudaMalloc(&too_much, 2048 * MIB);
    printf("demo: asking for 2 GiB more gives: %s\n", cudaGetErrorString(error));
    if (error != cudaSuccess)
        MUST(cudaMalloc(&too_much, MIB)); /* make do with less */
    MUST(cudaFree(too_much));
    MUST(cudaFree(weights));
    return EXIT_SUCCESS;
}
