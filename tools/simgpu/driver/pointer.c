/* Pointer attributes, and the other calls that ask what a pointer is. */
#include "sim.h"

#include <sys/mman.h>

#define NO_ORDINAL (-2)
#define PAGE       4096

static bool is_on_host(const struct sim_range *range)
{
    return range->physical ? sim_is_host(&range->physical->properties.location)
                           : range->kind == SIM_HOST;
}

static bool has_host_address(const struct sim_range *range)
{
    return is_on_host(range) || range->kind == SIM_MANAGED;
}

static bool is_rdma_capable(const struct sim_range *range)
{
    return range && (range->physical ? range->physical->rdma_capable : range->kind == SIM_PLAIN);
}

static void answer_flag(void *data, bool flag)
{
    *(unsigned *)data = flag;
}

static CUresult answer_about_mapping(void *data, int attribute, struct sim_range *range)
{
    struct sim_range *known = range ? range : &(struct sim_range){0};
    uint64_t start = known->addr - known->addr % SIM_GRANULARITY;

    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_P2P_TOKENS:
        memset(data, 0, sizeof(CUDA_POINTER_ATTRIBUTE_P2P_TOKENS));
        known->sync_memops = true;
        break;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        answer_flag(data, known->sync_memops);
        break;
    case CU_POINTER_ATTRIBUTE_MAPPED:
        answer_flag(data, range != NULL);
        break;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        *(unsigned *)data = known->physical ? known->physical->properties.requestedHandleTypes : 0;
        break;
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
        *(unsigned *)data = range && (range->kind != SIM_MAPPING || range->access)
                                ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE
                                : CU_POINTER_ATTRIBUTE_ACCESS_FLAG_NONE;
        break;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        *(CUdeviceptr *)data = start;
        break;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        *(size_t *)data = sim_round_up(known->addr + known->size, SIM_GRANULARITY) - start;
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        *(unsigned long long *)data = known->physical ? known->physical->id : known->id;
        break;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

/* With no range, gives the plural query's answer for an address that CUDA does not know. */
static CUresult answer(void *data, CUpointer_attribute attribute, struct sim_range *range,
                       CUdeviceptr addr)
{
    const struct sim_range *known = range ? range : &(struct sim_range){.device = NO_ORDINAL};
    bool on_host = is_on_host(known);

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
        *(CUdeviceptr *)data = has_host_address(known) ? addr : 0;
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
        answer_flag(data, is_rdma_capable(range));
        break;
    default:
        return answer_about_mapping(data, attribute, range);
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr addr)
{
    SIM_ENTER(SIM_DRIVER);
    struct sim_range *range = sim_heap_around(addr);
    if (!data || !range)
        return CUDA_ERROR_INVALID_VALUE;
    if (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER && !has_host_address(range))
        return CUDA_ERROR_INVALID_VALUE;
    return answer(data, attribute, range, addr);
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

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr addr)
{
    SIM_ENTER(SIM_DRIVER);
    struct sim_range *range = sim_heap_around(addr);
    if (range && range->kind == SIM_MAPPING)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!value || !range || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return CUDA_ERROR_INVALID_VALUE;
    range->sync_memops = *(const unsigned *)value;
    return CUDA_SUCCESS;
}

/* Like the real one, it takes virtual memory too. */
CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *out, void *host, unsigned flags)
{
    SIM_ENTER(SIM_CONTEXT);
    const struct sim_range *range = sim_heap_around((uintptr_t)host);
    if (!out || flags || !range || (!has_host_address(range) && range->kind != SIM_MAPPING))
        return CUDA_ERROR_INVALID_VALUE;
    *out = (uintptr_t)host;
    return CUDA_SUCCESS;
}

/* There is no network card to take the descriptor, so it is an empty file's. */
CUresult cuMemGetHandleForAddressRange(void *out, CUdeviceptr addr, size_t size,
                                       CUmemRangeHandleType type, unsigned long long flags)
{
    SIM_ENTER(SIM_CONTEXT);
    (void)type;
    (void)flags;
    if (!out || addr % PAGE || size % PAGE || !is_rdma_capable(sim_heap_around(addr)))
        return CUDA_ERROR_INVALID_VALUE;
    *(int *)out = memfd_create("dmabuf", MFD_CLOEXEC);
    return *(int *)out < 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

/* No simulated pool can be shared. */
CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData *out, CUdeviceptr addr)
{
    SIM_ENTER(SIM_DRIVER);
    (void)out;
    (void)addr;
    return CUDA_ERROR_INVALID_VALUE;
}
