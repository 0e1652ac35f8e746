/*
 * The job's own cuMemCreate memory, which lives until its last reference and its last mapping are
 * gone. A handle or an address may recur as soon as the driver has let go of it, so each is struck
 * from our tables before the driver's call, and put back if that fails. No lock is held across one.
 */
#include "alloc/direct.h"
#include "base/span.h"
#include "driver/driver.h"
#include "startup.h"

#include <stdlib.h>

struct memory {
    struct gp_parting block;
    unsigned references; /* it is in `by_handle` while there are any */
    unsigned holds;      /* references and mappings, also those that are on their way out */
};

struct mapping {
    struct gp_span span; /* first */
    struct memory *memory;
    struct mapping *next; /* among those being unmapped */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct gp_map by_handle;
static struct gp_span *mappings;

/* With the lock held. Memory that we lose track of stays charged, which errs on the safe side. */
static void refer(struct memory *memory, CUmemGenericAllocationHandle handle)
{
    if (memory->references++ == 0 && !gp_map_get(&by_handle, handle) && gp_map_reserve(&by_handle))
        gp_map_add(&by_handle, handle, memory);
}

static void let_go(struct memory *memory, enum gp_api api)
{
    pthread_mutex_lock(&lock);
    bool is_last = --memory->holds == 0;
    pthread_mutex_unlock(&lock);
    if (is_last) {
        gp_parting_end(memory->block, (struct gp_call){.api = api}, CUDA_SUCCESS);
        free(memory);
    }
}

/* A released handle's number may recur while its memory is still mapped, and ids must differ. */
static struct gp_parting name_block(struct gp_gpu *gpu, uint64_t handle)
{
    uint64_t id = handle & INT64_MAX;
    while (gp_direct_find(&gpu->ledger, GP_VIRTUAL, id))
        id = (id + gp_hash(gpu->ledger.usage.allocations) % GP_GIB + 1) & INT64_MAX;
    return (struct gp_parting){gpu, GP_VIRTUAL, id, gpu->ledger.usage.allocations + 1};
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    bool on_device = out && properties && properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    struct memory *memory = calloc(1, sizeof *memory);
    if (!memory)
        return CUDA_ERROR_OUT_OF_MEMORY;

    struct gp_claim claim = gp_claim_on(on_device ? properties->location.id : -1, GP_VIRTUAL,
                                        (struct gp_call){.api = GP_API_MEM_CREATE}, size);
    while (gp_claim_attempt(&claim))
        claim.result = gp_driver()->cuMemCreate(out, size, properties, flags);
    if (!on_device || !claim.gpu || claim.result != CUDA_SUCCESS) {
        free(memory);
        return gp_claim_settle(&claim, 0);
    }

    struct gp_parting block = name_block(claim.gpu, *out);
    *memory = (struct memory){block, .holds = 1};
    pthread_mutex_lock(&lock);
    refer(memory, *out);
    pthread_mutex_unlock(&lock); /* NOLINT(clang-analyzer-unix.Malloc): see refer() */
    return gp_claim_settle(&claim, block.id);
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *out, void *addr)
{
    CUresult result = gp_driver()->cuMemRetainAllocationHandle(out, addr);
    if (result != CUDA_SUCCESS || !gp_shim_active())
        return result;

    pthread_mutex_lock(&lock);
    struct mapping *mapping = (struct mapping *)gp_spans_containing(mappings, (uintptr_t)addr);
    if (mapping) {
        mapping->memory->holds++;
        refer(mapping->memory, *out);
    }
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    if (!gp_shim_active())
        return gp_driver()->cuMemRelease(handle);

    pthread_mutex_lock(&lock);
    struct memory *memory = gp_map_get(&by_handle, handle);
    if (memory && --memory->references == 0)
        gp_map_remove(&by_handle, handle);
    pthread_mutex_unlock(&lock);

    CUresult result = gp_driver()->cuMemRelease(handle);
    if (memory && result == CUDA_SUCCESS) {
        let_go(memory, GP_API_MEM_RELEASE);
    } else if (memory) {
        pthread_mutex_lock(&lock);
        refer(memory, handle);
        pthread_mutex_unlock(&lock);
    }
    return result;
}

CUresult cuMemMap(CUdeviceptr addr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    CUresult result = gp_driver()->cuMemMap(addr, size, offset, handle, flags);
    if (result != CUDA_SUCCESS || !gp_shim_active())
        return result;

    pthread_mutex_lock(&lock);
    struct memory *memory = gp_map_get(&by_handle, handle);
    struct mapping *mapping = memory ? malloc(sizeof *mapping) : NULL;
    if (memory)
        memory->holds++;
    if (mapping) {
        *mapping = (struct mapping){{.addr = addr, .size = size}, .memory = memory};
        gp_spans_insert_by_address(&mappings, &mapping->span);
    }
    pthread_mutex_unlock(&lock);
    return result;
}

/* One call may unmap many. */
static struct mapping *take_mappings(uint64_t addr, uint64_t size)
{
    struct mapping *taken = NULL;

    pthread_mutex_lock(&lock);
    for (struct gp_span *span;
         (span = gp_spans_from(mappings, addr)) && span->addr - addr < size;) {
        gp_spans_remove(&mappings, span);
        ((struct mapping *)span)->next = taken;
        taken = (struct mapping *)span;
    }
    pthread_mutex_unlock(&lock);
    return taken;
}

CUresult cuMemUnmap(CUdeviceptr addr, size_t size)
{
    struct mapping *taken = gp_shim_active() ? take_mappings(addr, size) : NULL;
    CUresult result = gp_driver()->cuMemUnmap(addr, size);

    for (struct mapping *mapping; (mapping = taken);) {
        taken = mapping->next;
        if (result == CUDA_SUCCESS) {
            let_go(mapping->memory, GP_API_MEM_UNMAP);
            free(mapping);
        } else {
            pthread_mutex_lock(&lock);
            gp_spans_insert_by_address(&mappings, &mapping->span);
            pthread_mutex_unlock(&lock);
        }
    }
    return result;
}
