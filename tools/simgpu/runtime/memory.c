/* Allocation, pointer queries and IPC. What takes a stream is in stream.c. */
#include "runtime.h"

#include <string.h>

/* The runtime, unlike the driver, answers a request for no bytes with NULL. */
static CUresult return_null(void **out)
{
    if (!out)
        return CUDA_ERROR_INVALID_VALUE;
    *out = NULL;
    return CUDA_SUCCESS;
}

cudaError_t cudaMalloc(void **out, size_t size)
{
    return SIM_RUN(size ? sim_legacy.cuMemAlloc((CUdeviceptr *)out, size) : return_null(out));
}

cudaError_t cudaMallocManaged(void **out, size_t size, unsigned flags)
{
    return SIM_RUN(size ? sim_legacy.cuMemAllocManaged((CUdeviceptr *)out, size, flags)
                        : return_null(out));
}

cudaError_t cudaMallocPitch(void **out, size_t *pitch, size_t width, size_t height)
{
    return SIM_RUN(width && height
                       ? sim_legacy.cuMemAllocPitch((CUdeviceptr *)out, pitch, width, height, 4)
                       : return_null(out));
}

cudaError_t cudaMalloc3D(struct cudaPitchedPtr *out, struct cudaExtent extent)
{
    if (!out)
        return sim_report(CUDA_ERROR_INVALID_VALUE);
    *out = (struct cudaPitchedPtr){.xsize = extent.width, .ysize = extent.height};
    return cudaMallocPitch(&out->ptr, &out->pitch, extent.width, extent.height * extent.depth);
}

cudaError_t cudaFree(void *memory)
{
    return SIM_RUN(sim_legacy.cuMemFree((uintptr_t)memory));
}

cudaError_t cudaHostAlloc(void **out, size_t size, unsigned flags)
{
    return SIM_RUN(size ? sim_legacy.cuMemHostAlloc(out, size, flags) : return_null(out));
}

cudaError_t cudaMallocHost(void **out, size_t size)
{
    return cudaHostAlloc(out, size, 0);
}

cudaError_t cudaFreeHost(void *memory)
{
    return SIM_RUN(sim_legacy.cuMemFreeHost(memory));
}

/* Every host address is reachable here already. Copies treat such memory as pageable. */
cudaError_t cudaHostRegister(void *memory, size_t size, unsigned flags)
{
    (void)flags;
    return SIM_RUN(memory && size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
}

cudaError_t cudaHostUnregister(void *memory)
{
    return SIM_RUN(memory ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
}

cudaError_t cudaHostGetDevicePointer(void **out, void *memory, unsigned flags)
{
    if (!out || !memory || flags)
        return sim_report(CUDA_ERROR_INVALID_VALUE);
    *out = memory;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total)
{
    return SIM_RUN(sim_legacy.cuMemGetInfo(free_bytes, total));
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *out, const void *pointer)
{
    CUpointer_attribute asked[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        CU_POINTER_ATTRIBUTE_HOST_POINTER,
    };
    unsigned managed = 0;
    if (!out)
        return sim_report(CUDA_ERROR_INVALID_VALUE);

    void *answers[] = {&out->type, &managed, &out->device, &out->devicePointer, &out->hostPointer};
    cudaError_t error = SIM_RUN(sim_legacy.cuPointerGetAttributes(
        sizeof asked / sizeof *asked, asked, answers, (uintptr_t)pointer));
    if (managed)
        out->type = cudaMemoryTypeManaged;
    return error;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *memory)
{
    return SIM_RUN(sim_legacy.cuIpcGetMemHandle((CUipcMemHandle *)handle, (uintptr_t)memory));
}

cudaError_t cudaIpcOpenMemHandle(void **out, cudaIpcMemHandle_t handle, unsigned flags)
{
    CUipcMemHandle same;
    memcpy(&same, &handle, sizeof same);
    return SIM_RUN(sim_legacy.cuIpcOpenMemHandle((CUdeviceptr *)out, same, flags));
}

cudaError_t cudaIpcCloseMemHandle(void *memory)
{
    return SIM_RUN(sim_legacy.cuIpcCloseMemHandle((uintptr_t)memory));
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device)
{
    return SIM_RUN(sim_legacy.cuDeviceGetDefaultMemPool(pool, device));
}

cudaError_t cudaDeviceGetMemPool(cudaMemPool_t *pool, int device)
{
    return SIM_RUN(sim_legacy.cuDeviceGetMemPool(pool, device));
}

cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t pool)
{
    return SIM_RUN(sim_legacy.cuDeviceSetMemPool(device, pool));
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const struct cudaMemPoolProps *properties)
{
    return SIM_RUN(sim_legacy.cuMemPoolCreate(pool, (const CUmemPoolProps *)properties));
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool)
{
    return SIM_RUN(sim_legacy.cuMemPoolDestroy(pool));
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value)
{
    return SIM_RUN(sim_legacy.cuMemPoolGetAttribute(pool, (CUmemPool_attribute)attribute, value));
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value)
{
    return SIM_RUN(sim_legacy.cuMemPoolSetAttribute(pool, (CUmemPool_attribute)attribute, value));
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t pool, const struct cudaMemAccessDesc *grants,
                                 size_t count)
{
    return SIM_RUN(sim_legacy.cuMemPoolSetAccess(pool, (const CUmemAccessDesc *)grants, count));
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t keep)
{
    return SIM_RUN(sim_legacy.cuMemPoolTrimTo(pool, keep));
}
