// PyTorch's caching allocator, as a peer for `pairs`.
#include <c10/cuda/CUDACachingAllocator.h>

namespace allocator = c10::cuda::CUDACachingAllocator;

extern "C" cudaError_t peer_allocate(void **block, size_t size, cudaStream_t stream)
{
    static const bool started = (allocator::init(1), true);
    *block = allocator::raw_alloc_with_stream(size, stream);
    return started ? cudaSuccess : cudaErrorUnknown;
}

extern "C" cudaError_t peer_free(void *block, cudaStream_t)
{
    allocator::raw_delete(block);
    return cudaSuccess;
}
