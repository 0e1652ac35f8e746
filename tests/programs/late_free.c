/* A library whose destructor, which runs after the shim's, frees a block. */
#include <cuda.h>
#include <stdint.h>
#include <unistd.h>

void free_at_unload(void *block);

static void *block_to_free;

void free_at_unload(void *block)
{
    block_to_free = block;
}

__attribute__((destructor)) static void unload(void)
{
    if (block_to_free && cuMemFree((uintptr_t)block_to_free) != CUDA_SUCCESS)
        _exit(9);
}
