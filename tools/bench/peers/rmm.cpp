// One of RMM's memory resources, named by RESOURCE, as a peer for `pairs`.
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

static thread_local size_t last_size; // `pairs` frees each block before it asks for the next

static rmm::mr::RESOURCE &resource()
{
    static auto *made = new rmm::mr::RESOURCE(rmm::mr::cuda_memory_resource{}, size_t{4} << 30);
    return *made;
}

extern "C" cudaError_t peer_allocate(void **block, size_t size, cudaStream_t stream)
{
    *block = resource().allocate(cuda::stream_ref{stream}, last_size = size, 256);
    return cudaSuccess;
}

extern "C" cudaError_t peer_free(void *block, cudaStream_t stream)
{
    resource().deallocate(cuda::stream_ref{stream}, block, last_size, 256);
    return cudaSuccess;
}
