/* What the driver says of itself and its devices, and what it refuses. */
#include "sim.h"

#include <stdio.h>

CUresult cuDriverGetVersion(int *version)
{
    if (!version)
        return CUDA_ERROR_INVALID_VALUE;
    *version = sim_driver_version();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    SIM_ENTER(SIM_DRIVER);
    if (!count)
        return CUDA_ERROR_INVALID_VALUE;
    *count = sim_config.devices;
    return CUDA_SUCCESS;
}

static CUresult check(const void *out, CUdevice device)
{
    if (!out)
        return CUDA_ERROR_INVALID_VALUE;
    return sim_is_device(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    SIM_ENTER(SIM_DRIVER);
    CUresult result = check(device, ordinal);
    if (result == CUDA_SUCCESS)
        *device = ordinal;
    return result;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
    SIM_ENTER(SIM_DRIVER);
    CUresult result = check(length > 0 ? name : NULL, device);
    if (result == CUDA_SUCCESS)
        snprintf(name, length, "simgpu (simulated)");
    return result;
}

/* The simulated NVML gives the same. */
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    SIM_ENTER(SIM_DRIVER);
    CUresult result = check(uuid, device);
    if (result == CUDA_SUCCESS)
        *uuid = (CUuuid){{0x51, [15] = (char)sim_config.card_of[device]}};
    return result;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
    SIM_ENTER(SIM_DRIVER);
    CUresult result = check(bytes, device);
    if (result == CUDA_SUCCESS)
        *bytes = sim_config.capacity;
    return result;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    SIM_ENTER(SIM_DRIVER);
    CUresult result = check(can, sim_is_device(peer) ? device : peer);
    if (result == CUDA_SUCCESS)
        *can = device != peer;
    return result;
}

static int attribute_value(int attribute, CUdevice device)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return SIM_FIRST_BUS + sim_config.card_of[device];
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return 9;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
        return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return 1024;
    case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT:
        return 512;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        return sim_config.has_descriptors;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
        return 1;
    default:
        return 0;
    }
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    SIM_ENTER(SIM_DRIVER);
    CUresult result = check(value, device);
    if (result == CUDA_SUCCESS)
        *value = attribute_value(attribute, device);
    return result;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
#define NAME(code)                                                                                 \
    {                                                                                              \
        code, #code                                                                                \
    }
    static const struct {
        CUresult code;
        const char *name;
    } names[] = {
        NAME(CUDA_SUCCESS),
        NAME(CUDA_ERROR_INVALID_VALUE),
        NAME(CUDA_ERROR_OUT_OF_MEMORY),
        NAME(CUDA_ERROR_NOT_INITIALIZED),
        NAME(CUDA_ERROR_NO_DEVICE),
        NAME(CUDA_ERROR_INVALID_DEVICE),
        NAME(CUDA_ERROR_INVALID_CONTEXT),
        NAME(CUDA_ERROR_INVALID_HANDLE),
        NAME(CUDA_ERROR_ILLEGAL_STATE),
        NAME(CUDA_ERROR_NOT_FOUND),
        NAME(CUDA_ERROR_NOT_READY),
        NAME(CUDA_ERROR_CONTEXT_IS_DESTROYED),
        NAME(CUDA_ERROR_NOT_SUPPORTED),
        NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
        NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED),
    };

    *name = "CUDA_ERROR_UNKNOWN";
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (names[i].code == error)
            *name = names[i].name;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    return cuGetErrorName(error, text);
}

static CUresult refuse_kernels(void)
{
    sim_say("kernels cannot run on the simulated GPU; it has memory, copies, fills and streams");
    return CUDA_ERROR_NOT_SUPPORTED;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

CUresult cuModuleLoad(CUmodule *module, const char *path)
{
    return refuse_kernels();
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    return refuse_kernels();
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra)
{
    return refuse_kernels();
}

CUresult cuGetExportTable(const void **table, const CUuuid *id)
{
    sim_say("NVIDIA's own runtime needs a real driver; link the program with the shared one "
            "(nvcc -cudart shared), which simgpu can stand in for");
    return CUDA_ERROR_NOT_SUPPORTED;
}
