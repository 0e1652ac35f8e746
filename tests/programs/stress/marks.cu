// On a GPU, kernels write and verify every byte.
#include <cuda.h>

extern "C" {
#define _Noreturn [[noreturn]]
#include "stress.h"
}

static __device__ unsigned corrupted;

static __global__ void visit(unsigned char *bytes, size_t size, unsigned char mark, bool writes)
{
    for (size_t at = blockIdx.x * blockDim.x + threadIdx.x; at < size;
         at += gridDim.x * blockDim.x) {
        if (writes)
            bytes[at] = mark;
        else if (bytes[at] != mark)
            corrupted = 1;
    }
}

static CUresult launch(const struct block *block, CUstream stream, bool writes)
{
    visit<<<8, 256, 0, stream>>>(reinterpret_cast<unsigned char *>(block->addr), block->size,
                                 block->mark, writes);
    return static_cast<CUresult>(cudaGetLastError());
}

CUresult mark_block(const struct block *block, CUstream stream)
{
    return launch(block, stream, true);
}

CUresult verify_block(const struct block *block, CUstream stream)
{
    return launch(block, stream, false);
}

unsigned corrupted_blocks(void)
{
    unsigned count = 1;
    cudaMemcpyFromSymbol(&count, corrupted, sizeof count);
    return count;
}
