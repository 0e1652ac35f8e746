/* A library whose destructor, which runs after the shim's, frees a block. */
#include <cuda.h>
#include <stdint.h>
#include <unistd.h>

void free_at_unload(void *block);

static void *doomed;

void free_at_unload(void *block)
{
    doomed = block;
}

__attribute__((destructor)) static void unload(void)
{
    if (doomed && cuMemFree((uintptr_t)doomed) != CUDA_SUCCESS)
        _exit(9);
}
