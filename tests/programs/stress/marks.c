/* On simgpu, a device address is a host address, so host functions stand in for kernels. */
#include "stress.h"

#include <stdatomic.h>
#include <stdlib.h>

/* A byte in every so many is enough to show two owners of a page, and touches little memory. */
#define STRIDE (1 << 20)

static atomic_uint corrupted;

static void visit(struct block *block, bool writes)
{
    /* Atomic, since TSan cannot see the driver's ordering across two mappings of a page. */
    _Atomic unsigned char *bytes = (void *)block->addr;

    for (size_t at = 0; at < block->size + STRIDE; at += STRIDE) {
        size_t index = at < block->size ? at : block->size - 1;
        if (writes)
            bytes[index] = block->mark;
        else if (bytes[index] != block->mark)
            corrupted++;
    }
    free(block);
}

static void write_marks(void *block)
{
    visit(block, true);
}

static void read_marks(void *block)
{
    visit(block, false);
}

static CUresult queue(const struct block *block, CUstream stream, CUhostFn function)
{
    struct block *copy = malloc(sizeof *copy);
    if (!copy)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *copy = *block;
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): visit() frees it */
    return cuLaunchHostFunc(stream, function, copy);
}

CUresult mark_block(const struct block *block, CUstream stream)
{
    return queue(block, stream, write_marks);
}

CUresult verify_block(const struct block *block, CUstream stream)
{
    return queue(block, stream, read_marks);
}

unsigned corrupted_blocks(void)
{
    return corrupted;
}
