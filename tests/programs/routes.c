#include "routes.h"

#include <pthread.h>

#define ROW (4 * KIB) /* elements, of 4 bytes each */

const CUmemAllocationProp on_device = {
    .type = CU_MEM_ALLOCATION_TYPE_PINNED,
    .location.type = CU_MEM_LOCATION_TYPE_DEVICE,
};

static const struct cudaChannelFormatDesc one_float = {32, .f = cudaChannelFormatKindFloat};

static int take_plain(size_t size, void **block)
{
    return cudaMalloc(block, size);
}

static int take_pitched(size_t size, void **block)
{
    size_t pitch;
    return cudaMallocPitch(block, &pitch, 4 * KIB - 24, size / (4 * KIB));
}

static int take_managed(size_t size, void **block)
{
    return cudaMallocManaged(block, size, cudaMemAttachGlobal);
}

static int take_async(size_t size, void **block)
{
    return cudaMallocAsync(block, size, NULL);
}

static cudaMemPool_t retaining_pool;

static void create_pool(void)
{
    struct cudaMemPoolProps properties = {
        .allocType = cudaMemAllocationTypePinned,
        .location.type = cudaMemLocationTypeDevice,
    };
    OK(cudaMemPoolCreate(&retaining_pool, &properties));
    OK(cudaMemPoolSetAttribute(retaining_pool, cudaMemPoolAttrReleaseThreshold,
                               &(uint64_t){UINT64_MAX}));
}

static int take_from_pool(size_t size, void **block)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_pool);
    return cudaMallocFromPoolAsync(block, size, retaining_pool, cudaStreamPerThread);
}

static int take_handle(size_t size, void **block)
{
    return cuMemCreate((CUmemGenericAllocationHandle *)block, size, &on_device, 0);
}

CUdeviceptr map_handle(CUmemGenericAllocationHandle handle, size_t size)
{
    CUdeviceptr addr = 0;
    OK(cuMemAddressReserve(&addr, size, 0, 0, 0));
    OK(cuMemMap(addr, size, 0, handle, 0));
    return addr;
}

/* Only the mapping keeps it alive. */
static int take_mapping(size_t size, void **block)
{
    CUmemGenericAllocationHandle handle;
    CUresult result = cuMemCreate(&handle, size, &on_device, 0);
    if (result != CUDA_SUCCESS)
        return result;
    *block = (void *)map_handle(handle, size);
    return cuMemRelease(handle);
}

static int take_array(size_t size, void **block)
{
    return cudaMallocArray((cudaArray_t *)block, &one_float, ROW, size / (4 * ROW), 0);
}

static int take_flat_array(size_t size, void **block)
{
    CUDA_ARRAY_DESCRIPTOR shape = {ROW, size / (4 * ROW), CU_AD_FORMAT_HALF, 2};
    return cuArrayCreate((CUarray *)block, &shape);
}

static int take_mipmap(size_t size, void **block)
{
    struct cudaExtent extent = {ROW, size / (4 * ROW), 0};
    return cudaMallocMipmappedArray((cudaMipmappedArray_t *)block, &one_float, extent, 1, 0);
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

static int give_now(void *block, size_t size)
{
    return cudaFree(block);
}

static int give_async(void *block, size_t size)
{
    return cudaFreeAsync(block, NULL);
}

static int give_on_own_stream(void *block, size_t size)
{
    return cudaFreeAsync(block, cudaStreamPerThread);
}

static int give_handle(void *block, size_t size)
{
    return cuMemRelease(address(block));
}

static int give_mapping(void *block, size_t size)
{
    OK(cuMemUnmap(address(block), size));
    return cuMemAddressFree(address(block), size);
}

static int give_array(void *block, size_t size)
{
    return cudaFreeArray(block);
}

static int give_flat_array(void *block, size_t size)
{
    return cuArrayDestroy(block);
}

static int give_mipmap(void *block, size_t size)
{
    return cudaFreeMipmappedArray(block);
}

const struct route routes[] = {
    {"plain", take_plain, give_now},
    {"plain, freed in stream order", take_plain, give_async},
    {"pitched", take_pitched, give_now},
    {"managed", take_managed, give_now},
    {"stream-ordered", take_async, give_async},
    {"stream-ordered, freed at once", take_async, give_now},
    {"explicit pool", take_from_pool, give_on_own_stream},
    {"handle", take_handle, give_handle},
    {"mapping", take_mapping, give_mapping},
    {"array", take_array, give_array},
    {"flat array", take_flat_array, give_flat_array},
    {"mipmap", take_mipmap, give_mipmap},
};

const size_t route_count = sizeof routes / sizeof *routes;
