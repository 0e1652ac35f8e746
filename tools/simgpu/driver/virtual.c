/* Virtual memory. A mapping remaps pages of the window, so aliases share their bytes. */
#include "sim.h"

#include <sys/mman.h>

#define RESERVED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static bool is_granular(uint64_t size)
{
    return size > 0 && size % SIM_GRANULARITY == 0;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    (void)option;
    if (!granularity || !properties)
        return CUDA_ERROR_INVALID_VALUE;
    *granularity = SIM_GRANULARITY;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    SIM_ENTER(SIM_DRIVER);
    bool on_host = properties && properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE &&
                   properties->location.type != SIM_LOCALITY_DOMAIN;
    if (!handle || !is_granular(size) || !properties || flags ||
        !sim_is_device(sim_device_at(&properties->location)))
        return CUDA_ERROR_INVALID_VALUE;
    struct sim_range *physical = (on_host ? sim_heap_place : sim_heap_take)(
        SIM_PHYSICAL, sim_device_at(&properties->location), size);
    if (!physical)
        return CUDA_ERROR_OUT_OF_MEMORY;
    physical->references = physical->handles = 1;
    physical->rdma_capable = properties->allocFlags.gpuDirectRDMACapable;
    physical->properties = *properties;
    *handle = physical->addr;
    return CUDA_SUCCESS;
}

/* NULL unless the job still holds the handle. */
static struct sim_range *physical_of(CUmemGenericAllocationHandle handle)
{
    struct sim_range *range = sim_heap_overlapping(handle, 1);
    return range && range->kind == SIM_PHYSICAL && range->handles ? range : NULL;
}

static void unreference(struct sim_range *physical)
{
    if (--physical->references == 0)
        sim_heap_give(physical);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    SIM_ENTER(SIM_DRIVER);
    struct sim_range *physical = physical_of(handle);
    if (!physical)
        return CUDA_ERROR_INVALID_VALUE;
    physical->handles--;
    unreference(physical);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
    SIM_ENTER(SIM_DRIVER);
    const struct sim_range *mapping = sim_heap_around((uintptr_t)addr);
    if (!handle || !mapping || !mapping->physical)
        return CUDA_ERROR_INVALID_VALUE;
    mapping->physical->handles++;
    mapping->physical->references++;
    *handle = mapping->physical->addr;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemGenericAllocationHandle handle)
{
    SIM_ENTER(SIM_DRIVER);
    const struct sim_range *physical = physical_of(handle);
    if (!properties || !physical)
        return CUDA_ERROR_INVALID_VALUE;
    *properties = physical->properties;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    SIM_ENTER(SIM_DRIVER);
    (void)hint;
    if (!out || !is_granular(size) || flags)
        return CUDA_ERROR_INVALID_VALUE;
    alignment = alignment > SIM_GRANULARITY ? alignment : SIM_GRANULARITY;
    char *loose = mmap(NULL, size + alignment, PROT_NONE, RESERVED, -1, 0);
    if (loose == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;

    size_t lead = sim_round_up((uintptr_t)loose, alignment) - (uintptr_t)loose;
    if (lead)
        munmap(loose, lead);
    munmap(loose + lead + size, alignment - lead);
    *out = (uintptr_t)loose + lead;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr addr, size_t size)
{
    SIM_ENTER(SIM_DRIVER);
    if (!is_granular(addr) || !is_granular(size) || sim_heap_overlapping(addr, size))
        return CUDA_ERROR_INVALID_VALUE;
    munmap((void *)addr, size);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr addr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    SIM_ENTER(SIM_DRIVER);
    struct sim_range *physical = physical_of(handle);
    if (!physical || !is_granular(addr) || flags || sim_heap_overlapping(addr, size))
        return CUDA_ERROR_INVALID_VALUE;
    if (offset || size != physical->size)
        return CUDA_ERROR_NOT_SUPPORTED;
    /* With an old size of 0, mremap duplicates a shared mapping. */
    if (mremap((void *)physical->addr, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)addr) ==
        MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;

    struct sim_range *mapping = sim_heap_adopt(SIM_MAPPING, addr, size);
    mapping->device = physical->device;
    mapping->physical = physical;
    physical->references++;
    return CUDA_SUCCESS;
}

/* Whether whole mappings, end to end, make up the range. */
static bool is_mapped(uint64_t addr, size_t size)
{
    for (uint64_t end = addr + size; addr != end;) {
        const struct sim_range *range = sim_heap_around(addr);
        if (!range || range->kind != SIM_MAPPING || range->addr != addr || range->size > end - addr)
            return false;
        addr += range->size;
    }
    return size > 0;
}

/* Like the real one, it does not wait: work that still uses the range will fault. */
CUresult cuMemUnmap(CUdeviceptr addr, size_t size)
{
    SIM_ENTER(SIM_DRIVER);
    if (!is_mapped(addr, size))
        return CUDA_ERROR_INVALID_VALUE;
    if (mmap((void *)addr, size, PROT_NONE, RESERVED | MAP_FIXED, -1, 0) == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (struct sim_range *mapping; (mapping = sim_heap_overlapping(addr, size));) {
        unreference(mapping->physical);
        sim_heap_give(mapping);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr addr, size_t size, const CUmemAccessDesc *grants, size_t count)
{
    SIM_ENTER(SIM_DRIVER);
    CUresult result = grants && is_mapped(addr, size) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    for (uint64_t end = addr + size; addr < end && result == CUDA_SUCCESS;) {
        struct sim_range *mapping = sim_heap_around(addr);
        result = sim_grant(&mapping->access, grants, count);
        addr += mapping->size;
    }
    return result;
}

CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location, CUdeviceptr addr)
{
    SIM_ENTER(SIM_DRIVER);
    const struct sim_range *mapping = sim_heap_around(addr);
    if (!flags || !location || !sim_is_device(location->id) || !mapping)
        return CUDA_ERROR_INVALID_VALUE;
    *flags = mapping->access & 1u << location->id ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : 0;
    return CUDA_SUCCESS;
}
