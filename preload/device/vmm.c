#include "device/vmm.h"

#include "base/pages.h"
#include "driver/driver.h"
#include "pool/views.h"

#include <stdlib.h>

static bool device_has(CUdevice_attribute attribute, CUdevice device)
{
    int value = 0;
    /* After a transient error, assume that it has: the call that needs the feature will tell. */
    return gp_is_transient_error(gp_driver()->cuDeviceGetAttribute(&value, attribute, device)) ||
           value;
}

bool gp_vmm_is_supported(CUdevice device)
{
    return device_has(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device);
}

void gp_vmm_init(struct gp_vmm *memory, CUdevice device, uint64_t page, bool wants_export)
{
    *memory = (struct gp_vmm){
        .properties.type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .properties.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
        /* Plain memory can be registered with a network card, so this has to be. */
        .properties.allocFlags.gpuDirectRDMACapable =
            device_has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, device),
        .page = page,
        .readers = UINT64_C(1) << device,
    };
    if (wants_export &&
        device_has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, device))
        memory->properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
}

static CUmemGenericAllocationHandle *page_at(const struct gp_vmm *memory, uint64_t addr)
{
    return &memory->pages[(addr - memory->base) / memory->page];
}

struct gp_block_pages *gp_vmm_pages_of(const struct gp_vmm *memory, const struct gp_block *block)
{
    const struct gp_view *view =
        block->chunk->purpose == GP_VIEW ? (const struct gp_view *)block->chunk : NULL;
    uint64_t offset = view ? 0 : (block->span.addr - memory->base) % memory->page;
    struct gp_run whole = {block->span.addr - offset,
                           gp_round_up(offset + block->requested, memory->page)};
    const struct gp_run *runs = view ? view->runs : &whole;
    size_t run_count = view ? view->run_count : 1, count = whole.size / memory->page, listed = 0;

    struct gp_block_pages *pages = malloc(sizeof *pages + count * sizeof *pages->handles);
    if (!pages)
        return NULL;
    pages->layout = (struct gp_page_layout){memory->page, count, offset, block->requested};
    for (const struct gp_run *run = runs; run < runs + run_count; run++)
        for (uint64_t at = 0; at < run->size && listed < count; at += memory->page)
            pages->handles[listed++] = *page_at(memory, run->addr + at);
    assert(listed == count);
    return pages;
}

static CUresult set_access(uint64_t addr, uint64_t size, uint64_t devices, bool allowed)
{
    CUmemAccessDesc grants[GP_MAX_DEVICES];
    size_t count = 0;

    for (; devices; devices &= devices - 1)
        grants[count++] = (CUmemAccessDesc){
            .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = __builtin_ctzll(devices)},
            .flags = allowed ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE,
        };
    return gp_driver()->cuMemSetAccess(addr, size, grants, count);
}

/* Maps the runs' pages side by side from `addr`: all of them, or none. */
static CUresult map_runs(const struct gp_vmm *memory, uint64_t addr, const struct gp_run *runs,
                         size_t count)
{
    CUresult result = CUDA_SUCCESS;
    uint64_t mapped = 0;

    for (const struct gp_run *run = runs; run < runs + count; run++) {
        for (uint64_t at = 0; at < run->size && result == CUDA_SUCCESS; at += memory->page) {
            result = gp_driver()->cuMemMap(addr + mapped, memory->page, 0,
                                           *page_at(memory, run->addr + at), 0);
            mapped += result == CUDA_SUCCESS ? memory->page : 0;
        }
    }
    if (result == CUDA_SUCCESS)
        result = set_access(addr, mapped, memory->readers, true);
    if (result != CUDA_SUCCESS && mapped > 0)
        gp_driver()->cuMemUnmap(addr, mapped);
    return result;
}

static CUresult adopt_base_range(struct gp_vmm *memory, uint64_t addr, uint64_t size)
{
    memory->pages = gp_pages_get(size / memory->page * sizeof *memory->pages);
    if (!memory->pages)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memory->base = addr;
    memory->slots = size / memory->page;
    return CUDA_SUCCESS;
}

CUresult gp_vmm_map(struct gp_vmm *memory, uint64_t size, const struct gp_run *runs, size_t count,
                    uint64_t *addr)
{
    CUdeviceptr range;
    CUresult result = gp_driver()->cuMemAddressReserve(&range, size, 0, 0, 0);
    if (result != CUDA_SUCCESS)
        return result;

    result = count ? map_runs(memory, range, runs, count) : adopt_base_range(memory, range, size);
    if (result == CUDA_SUCCESS)
        *addr = range;
    else
        gp_driver()->cuMemAddressFree(range, size);
    return result;
}

/* A driver that refuses exportable pages, whatever it has claimed, costs the job only its IPC. */
static CUresult create_page(struct gp_vmm *memory, CUmemGenericAllocationHandle *page)
{
    CUmemAllocationProp properties = memory->properties;
    CUresult result = gp_driver()->cuMemCreate(page, memory->page, &properties, 0);
    if (result == CUDA_SUCCESS || gp_is_transient_error(result) || !gp_vmm_is_exportable(memory))
        return result;

    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_NONE;
    result = gp_driver()->cuMemCreate(page, memory->page, &properties, 0);
    if (result == CUDA_SUCCESS)
        memory->properties = properties;
    return result;
}

/*
 * Tries the kinds of host memory, the best first, and keeps to the first that the driver gives.
 * HOST_NUMA needs driver 12.2, and the right to set a memory policy, which Docker withholds. HOST
 * needs CUDA 13, and cannot be exported.
 */
static CUresult create_host_page(struct gp_vmm *memory, CUmemGenericAllocationHandle *page)
{
    if (memory->host_properties.type)
        return gp_driver()->cuMemCreate(page, memory->page, &memory->host_properties, 0);

    int node = 0;
    CUresult result = gp_driver()->cuDeviceGetAttribute(&node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID,
                                                        memory->properties.location.id);
    if (gp_is_transient_error(result))
        return result;

    CUmemLocation nearest = {.type = CU_MEM_LOCATION_TYPE_HOST_NUMA, .id = node < 0 ? 0 : node};
    CUmemAllocationProp kinds[] = {
        {.location = nearest, .requestedHandleTypes = memory->properties.requestedHandleTypes},
        {.location = nearest},
        {.location.type = CU_MEM_LOCATION_TYPE_HOST},
    };
    CUresult first_error = CUDA_SUCCESS;

    for (CUmemAllocationProp *kind = kinds; kind < kinds + GP_COUNT(kinds); kind++) {
        kind->type = CU_MEM_ALLOCATION_TYPE_PINNED;
        result = gp_driver()->cuMemCreate(page, memory->page, kind, 0);
        if (gp_is_transient_error(result)) /* retry, since a worse kind is kept for good */
            result = gp_driver()->cuMemCreate(page, memory->page, kind, 0);
        if (result == CUDA_SUCCESS) {
            memory->host_properties = *kind;
            return result;
        }
        first_error = first_error ? first_error : result;
    }
    return first_error;
}

CUresult gp_vmm_commit(struct gp_vmm *memory, uint64_t addr, enum gp_side side)
{
    CUmemGenericAllocationHandle *page = page_at(memory, addr);
    if (*page) /* one that could not be unmapped */
        return CUDA_SUCCESS;

    CUresult result = (side == GP_ON_HOST ? create_host_page : create_page)(memory, page);
    if (result == CUDA_SUCCESS) {
        result = map_runs(memory, addr, &(struct gp_run){addr, memory->page}, 1);
        if (result != CUDA_SUCCESS)
            gp_driver()->cuMemRelease(*page);
    }
    if (result != CUDA_SUCCESS)
        *page = 0;
    return result;
}

void gp_vmm_unmap(uint64_t addr, uint64_t size)
{
    if (gp_driver_check_free(gp_driver()->cuMemUnmap(addr, size), size))
        gp_driver()->cuMemAddressFree(addr, size);
}

void gp_vmm_decommit(struct gp_vmm *memory, uint64_t addr)
{
    CUmemGenericAllocationHandle *page = page_at(memory, addr);
    if (!gp_driver_check_free(gp_driver()->cuMemUnmap(addr, memory->page), memory->page))
        return;
    gp_driver_check_free(gp_driver()->cuMemRelease(*page), memory->page);
    *page = 0;
}

CUresult gp_vmm_share(struct gp_vmm *memory, const struct gp_pool *pool, CUdevice peer,
                      bool allowed)
{
    uint64_t device = UINT64_C(1) << peer;
    CUresult result = CUDA_SUCCESS;

    if (peer == memory->properties.location.id || allowed == ((memory->readers & device) != 0))
        return CUDA_SUCCESS;
    for (size_t slot = 0; slot < memory->slots && result == CUDA_SUCCESS; slot++)
        if (memory->pages[slot])
            result = set_access(memory->base + slot * memory->page, memory->page, device, allowed);
    for (const struct gp_chunk *chunk = gp_arena_first_chunk(&pool->arena);
         chunk && result == CUDA_SUCCESS; chunk = gp_chunk_next(chunk))
        if (chunk->purpose == GP_VIEW)
            result = set_access(chunk->span.addr, chunk->span.size, device, allowed);
    if (result == CUDA_SUCCESS)
        memory->readers ^= device;
    return result;
}

void gp_vmm_close(struct gp_vmm *memory, const struct gp_pool *pool)
{
    if (!memory->pages)
        return;
    for (const struct gp_chunk *chunk = gp_arena_first_chunk(&pool->arena); chunk;
         chunk = gp_chunk_next(chunk))
        if (chunk->purpose == GP_VIEW)
            gp_vmm_unmap(chunk->span.addr, chunk->span.size);
    for (size_t slot = 0; slot < memory->slots; slot++)
        if (memory->pages[slot])
            gp_vmm_decommit(memory, memory->base + slot * memory->page);
    gp_driver()->cuMemAddressFree(memory->base, memory->slots * memory->page);
    gp_pages_put(memory->pages, memory->slots * sizeof *memory->pages);
}
