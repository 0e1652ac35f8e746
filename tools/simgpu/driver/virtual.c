/* Virtual memory. A mapping remaps pages of the window, so aliases share their bytes. */
#include "sim.h"

#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#define RESERVED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

#define DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

/* Exported pages that this process has released. Each keeps its bytes while another holds it. */
static STAILQ_HEAD(, sim_range) orphans = STAILQ_HEAD_INITIALIZER(orphans);

static uint64_t host_bytes; /* in the host pages that this process has created and not released */

/* Stops at the first that is still held, and moves that to the back. */
static void drop_orphans(void)
{
    for (struct sim_range *page; (page = STAILQ_FIRST(&orphans));) {
        STAILQ_REMOVE_HEAD(&orphans, orphan);
        if (sim_pages_is_held(page->row)) {
            STAILQ_INSERT_TAIL(&orphans, page, orphan);
            return;
        }
        sim_heap_give(page);
    }
}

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

static CUresult check_host_page(const CUmemAllocationProp *properties, uint64_t size)
{
    bool is_on_node = (int)properties->location.type == SIM_ON_NUMA_NODE;

    if (properties->allocFlags.gpuDirectRDMACapable ||
        (is_on_node ? sim_driver_version() < 12020 || !sim_config.has_numa
                    : sim_driver_version() < 13000 || properties->requestedHandleTypes))
        return CUDA_ERROR_INVALID_VALUE;
    return size > sim_config.host_capacity - host_bytes ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    SIM_ENTER(SIM_DRIVER);
    bool on_host = properties && sim_is_host(&properties->location);
    if (!handle || !is_granular(size) || !properties || flags ||
        !sim_is_device(sim_device_at(&properties->location)))
        return CUDA_ERROR_INVALID_VALUE;
    if (properties->requestedHandleTypes & DESCRIPTOR && !sim_config.has_descriptors)
        return CUDA_ERROR_NOT_SUPPORTED;
    CUresult result = on_host ? check_host_page(properties, size) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        return result;
    drop_orphans();
    struct sim_range *physical = (on_host ? sim_heap_place : sim_heap_take)(
        SIM_PHYSICAL, sim_device_at(&properties->location), size);
    if (!physical)
        return CUDA_ERROR_OUT_OF_MEMORY;
    physical->references = physical->handles = 1;
    physical->rdma_capable = properties->allocFlags.gpuDirectRDMACapable;
    physical->properties = *properties;
    host_bytes += on_host ? size : 0;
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
    if (--physical->references > 0)
        return;
    if (sim_is_host(&physical->properties.location) && !physical->hold)
        host_bytes -= physical->size;
    if (!physical->is_exported) {
        sim_heap_give(physical);
        return;
    }
    sim_pages_disown(physical->row);
    sim_card_give(physical->device, physical->charge);
    physical->charge = 0;
    STAILQ_INSERT_HEAD(&orphans, physical, orphan);
    drop_orphans();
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

/* Unlike the real one, it does not export again what was imported. */
CUresult cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    SIM_ENTER(SIM_DRIVER);
    struct sim_range *physical = physical_of(handle);
    if (!out || !physical || flags || type != DESCRIPTOR || physical->hold ||
        !(physical->properties.requestedHandleTypes & DESCRIPTOR))
        return CUDA_ERROR_INVALID_VALUE;

    struct sim_shared_page page = {
        .window = sim_window.id,
        .creator = getpid(),
        .card = sim_config.card_of[physical->device],
        .offset = physical->addr - sim_window.start,
        .size = physical->size,
        .charge = physical->charge,
        .properties = physical->properties,
    };
    physical->is_exported = physical->is_exported || sim_pages_add(page, &physical->row);
    int fd = physical->is_exported ? sim_pages_hold(physical->row) : -1;
    if (fd < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    *(int *)out = fd;
    return CUDA_SUCCESS;
}

/* 0 if the window is gone, with its creator and all its importers. Its id may have recurred. */
static uint64_t attach(const struct sim_shared_page *page)
{
    struct shmid_ds about;
    bool is_same = shmctl(page->window, IPC_STAT, &about) == 0 && about.shm_cpid == page->creator;
    return is_same ? sim_heap_attach(page->window, page->offset, page->size) : 0;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shared,
                                        CUmemAllocationHandleType type)
{
    SIM_ENTER(SIM_DRIVER);
    struct sim_shared_page page;
    int fd = (int)(intptr_t)shared;
    CUdevice device = 0;

    if (!handle || type != DESCRIPTOR || !sim_pages_read(fd, &page))
        return CUDA_ERROR_INVALID_VALUE;
    while (sim_is_device(device) && sim_config.card_of[device] != page.card)
        device++;
    if (!sim_is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    uint64_t addr = attach(&page);
    if (!addr)
        return CUDA_ERROR_INVALID_VALUE;
    void *hold = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);
    if (hold == MAP_FAILED) {
        munmap((void *)addr, page.size);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    madvise(hold, 1, MADV_DONTFORK);

    struct sim_range *physical = sim_heap_adopt(SIM_PHYSICAL, addr, page.size);
    physical->device = device;
    physical->references = physical->handles = 1;
    physical->rdma_capable = page.properties.allocFlags.gpuDirectRDMACapable;
    physical->properties = page.properties;
    if (page.properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE)
        physical->properties.location.id = device;
    physical->hold = hold;
    *handle = addr;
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
    if (!sim_heap_alias(physical->addr, size, addr))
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
