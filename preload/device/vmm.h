/*
 * A stitched pool's pages and views, on the driver's virtual memory. Callers hold the GPU's lock.
 */
#pragma once

#include "ipc/page_exports.h"
#include "pool/pool.h"

struct gp_vmm {
    CUmemAllocationProp properties;
    CUmemAllocationProp host_properties; /* zeroed until the driver has given a host page */
    uint64_t base, page;
    size_t slots;
    CUmemGenericAllocationHandle *pages; /* by their position in the base range; 0 where absent */
    uint64_t readers;                    /* the devices that have access, a bit each */
};

bool gp_vmm_is_supported(CUdevice device);
void gp_vmm_init(struct gp_vmm *memory, CUdevice device, uint64_t page, bool wants_export);

/* Whether each page can be exported as a descriptor. */
static inline bool gp_vmm_is_exportable(const struct gp_vmm *memory)
{
    return memory->properties.requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE;
}

static inline bool gp_vmm_can_export(const struct gp_vmm *memory, const struct gp_block *block)
{
    return gp_vmm_is_exportable(memory) &&
           (!block->is_spilled ||
            memory->host_properties.requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE);
}

/* The pages of a live block, from malloc(); NULL if the host has no memory. */
struct gp_block_pages *gp_vmm_pages_of(const struct gp_vmm *memory, const struct gp_block *block);

/* As the operations of pool/device.h. None of them waits for the GPU. */
CUresult gp_vmm_map(struct gp_vmm *memory, uint64_t size, const struct gp_run *runs, size_t count,
                    uint64_t *addr);
CUresult gp_vmm_commit(struct gp_vmm *memory, uint64_t addr, enum gp_side side);
void gp_vmm_unmap(uint64_t addr, uint64_t size);
void gp_vmm_decommit(struct gp_vmm *memory, uint64_t addr);

/* Gives or denies a device access to all that the pool has mapped, and will map. */
CUresult gp_vmm_share(struct gp_vmm *memory, const struct gp_pool *pool, CUdevice peer,
                      bool allowed);
/* Unmaps everything: unlike plain memory, it does not go with its context. */
void gp_vmm_close(struct gp_vmm *memory, const struct gp_pool *pool);
