/* Pointer queries. */
#include "sim.h"

#define NO_ORDINAL (-2)

static void answer_flag(void *data, bool flag)
{
    *(unsigned *)data = flag;
}

/* With no range, gives the plural query's answer for an address that CUDA does not know. */
static CUresult answer(void *data, CUpointer_attribute attribute, const struct sim_range *range,
                       CUdeviceptr addr)
{
    const struct sim_range *known = range ? range : &(struct sim_range){.device = NO_ORDINAL};
    bool on_host = known->kind == SIM_HOST;

    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)data = known->context;
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)data = !range ? 0 : on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *(CUdeviceptr *)data = range ? addr : 0;
        break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        *(CUdeviceptr *)data = on_host || known->kind == SIM_MANAGED ? addr : 0;
        break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)data = known->id;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)data = known->device;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        if (range)
            *(uint64_t *)data =
                attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE ? range->size : range->addr;
        break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *(CUmemoryPool *)data = known->pool;
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        answer_flag(data, known->kind == SIM_MANAGED);
        break;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        answer_flag(data, range && range->kind == SIM_PLAIN);
        break;
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        answer_flag(data, range && (range->physical ? range->physical->rdma_capable
                                                    : range->kind == SIM_PLAIN));
        break;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr addr)
{
    SIM_ENTER(SIM_DRIVER);
    const struct sim_range *range = sim_heap_around(addr);
    return data && range ? answer(data, attribute, range, addr) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data,
                                CUdeviceptr addr)
{
    SIM_ENTER(SIM_DRIVER);
    CUresult result = attributes && data ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    for (unsigned i = 0; i < count && result == CUDA_SUCCESS; i++)
        result = answer(data[i], attributes[i], sim_heap_around(addr), addr);
    return result;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr addr)
{
    SIM_ENTER(SIM_CONTEXT);
    const struct sim_range *range = sim_heap_around(addr);
    if (!range)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = range->addr;
    if (size)
        *size = range->size;
    return CUDA_SUCCESS;
}
