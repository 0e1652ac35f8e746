/*
 * The job's own cuMemCreate memory, which lives until its last handle and its last mapping are
 * gone. The driver may reuse a handle or an address as soon as it has released it. So each is
 * removed from our tables before the driver's call, and put back if that fails.
 *
 * A stitched pool is virtual memory too, but its pages hold several blocks each. The job gets the
 * error for its addresses that the driver gives for cuMemAlloc's and cuMemAllocAsync's.
 */
#include "hooks/vmm.h"

#include "alloc/pools.h"
#include "base/span.h"
#include "ipc/page_imports.h"
#include "process/state.h"

#include <stdlib.h>

struct memory {
    struct gp_direct_key key;
    unsigned handles;    /* the job's references to its handle; it is in `by_handle` if any */
    unsigned references; /* handles and mappings, including those that are being released */
};

struct mapping {
    struct gp_span span; /* first */
    struct memory *memory;
    struct mapping *next; /* among those being unmapped */
};

static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
static struct gp_map by_handle;
static struct gp_span *mappings;

bool gp_vmm_is_ours(uint64_t addr, uint64_t size)
{
    return gp_pools_stitched_overlaps(addr, size) || gp_page_imports_overlap(addr, size);
}

/* With the lock held. Memory that we lose track of stays charged, which errs on the safe side. */
static void add_handle(struct memory *memory, CUmemGenericAllocationHandle handle)
{
    if (memory->handles++ == 0 && !gp_map_get(&by_handle, handle) && gp_map_reserve(&by_handle))
        gp_map_add(&by_handle, handle, memory);
}

static void unreference(struct memory *memory, enum gp_api api)
{
    gp_lock(&lock);
    bool is_last = --memory->references == 0;
    gp_unlock(&lock);
    if (is_last) {
        gp_direct_end_free(memory->key, (struct gp_call){.api = api}, CUDA_SUCCESS);
        free(memory);
    }
}

struct creation {
    CUmemGenericAllocationHandle *out;
    size_t size;
    const CUmemAllocationProp *properties;
    unsigned long long flags;
};

static CUresult forward_creation(const void *arguments, uint64_t *id)
{
    const struct creation *call = arguments;
    CUresult result =
        gp_driver()->cuMemCreate(call->out, call->size, call->properties, call->flags);
    *id = result == CUDA_SUCCESS && call->out ? *call->out : 0;
    return result;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    struct gp_direct_request request = {
        .route = GP_VIRTUAL,
        .call.api = GP_API_MEM_CREATE,
        .size = size,
        .forward = forward_creation,
        .arguments = &(struct creation){out, size, properties, flags},
        .device = out && properties ? gp_location_device(&properties->location) : -1,
    };
    struct memory *memory = calloc(1, sizeof *memory);
    if (!memory)
        return CUDA_ERROR_OUT_OF_MEMORY;

    CUresult result = gp_direct_alloc(&request, &memory->key);
    if (!out || !memory->key.gpu) {
        free(memory);
        return result;
    }
    memory->references = 1;
    gp_lock(&lock);
    add_handle(memory, *out);
    gp_unlock(&lock); /* NOLINT(clang-analyzer-unix.Malloc): see add_handle() */
    return result;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *out, void *addr)
{
    if (gp_vmm_is_ours((uintptr_t)addr, 1))
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = gp_driver()->cuMemRetainAllocationHandle(out, addr);
    if (result != CUDA_SUCCESS || !gp_shim_active())
        return result;

    gp_lock(&lock);
    struct mapping *mapping = (struct mapping *)gp_spans_containing(mappings, (uintptr_t)addr);
    if (mapping) {
        mapping->memory->references++;
        add_handle(mapping->memory, *out);
    }
    gp_unlock(&lock);
    return result;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    if (!gp_shim_active())
        return gp_driver()->cuMemRelease(handle);

    gp_lock(&lock);
    struct memory *memory = gp_map_get(&by_handle, handle);
    if (memory && --memory->handles == 0)
        gp_map_remove(&by_handle, handle);
    gp_unlock(&lock);

    CUresult result = gp_driver()->cuMemRelease(handle);
    if (memory && result == CUDA_SUCCESS) {
        unreference(memory, GP_API_MEM_RELEASE);
    } else if (memory) {
        gp_lock(&lock);
        add_handle(memory, handle);
        gp_unlock(&lock);
    }
    return result;
}

CUresult cuMemMap(CUdeviceptr addr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    if (gp_vmm_is_ours(addr, size))
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = gp_driver()->cuMemMap(addr, size, offset, handle, flags);
    if (result != CUDA_SUCCESS || !gp_shim_active())
        return result;

    gp_lock(&lock);
    struct memory *memory = gp_map_get(&by_handle, handle);
    struct mapping *mapping = memory ? malloc(sizeof *mapping) : NULL;
    if (memory)
        memory->references++;
    if (mapping) {
        *mapping = (struct mapping){{.addr = addr, .size = size}, .memory = memory};
        gp_spans_insert_by_address(&mappings, &mapping->span);
    }
    gp_unlock(&lock);
    return result;
}

struct gp_direct_key gp_vmm_next_mapped(uint64_t *addr, uint64_t end)
{
    struct gp_direct_key key = {0};

    gp_lock(&lock);
    struct gp_span *span = gp_spans_containing(mappings, *addr);
    span = span ? span : gp_spans_from(mappings, *addr);
    if (span && gp_max(span->addr, *addr) < end) {
        key = ((struct mapping *)span)->memory->key;
        *addr = gp_span_end(span);
    }
    gp_unlock(&lock);
    return key;
}

/* One call may unmap many. */
static struct mapping *take_mappings(uint64_t addr, uint64_t size)
{
    struct mapping *taken = NULL;

    gp_lock(&lock);
    for (struct gp_span *span;
         (span = gp_spans_from(mappings, addr)) && span->addr - addr < size;) {
        gp_spans_remove(&mappings, span);
        ((struct mapping *)span)->next = taken;
        taken = (struct mapping *)span;
    }
    gp_unlock(&lock);
    return taken;
}

CUresult cuMemUnmap(CUdeviceptr addr, size_t size)
{
    if (gp_vmm_is_ours(addr, size))
        return CUDA_ERROR_INVALID_VALUE;
    struct mapping *taken = gp_shim_active() ? take_mappings(addr, size) : NULL;
    CUresult result = gp_driver()->cuMemUnmap(addr, size);

    for (struct mapping *mapping; (mapping = taken);) {
        taken = mapping->next;
        if (result == CUDA_SUCCESS) {
            unreference(mapping->memory, GP_API_MEM_UNMAP);
            free(mapping);
        } else {
            gp_lock(&lock);
            gp_spans_insert_by_address(&mappings, &mapping->span);
            gp_unlock(&lock);
        }
    }
    return result;
}

CUresult cuMemAddressFree(CUdeviceptr addr, size_t size)
{
    if (gp_vmm_is_ours(addr, size))
        return CUDA_ERROR_INVALID_VALUE;
    return gp_driver()->cuMemAddressFree(addr, size);
}

CUresult cuMemSetAccess(CUdeviceptr addr, size_t size, const CUmemAccessDesc *grants, size_t count)
{
    if (gp_vmm_is_ours(addr, size))
        return CUDA_ERROR_INVALID_VALUE;
    return gp_driver()->cuMemSetAccess(addr, size, grants, count);
}

/* For its own blocks the driver succeeds, and reports no access. */
CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location, CUdeviceptr addr)
{
    CUresult result = gp_driver()->cuMemGetAccess(flags, location, addr);
    if (result == CUDA_SUCCESS && gp_vmm_is_ours(addr, 1))
        *flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    return result;
}
