/* Pointer queries. The driver answers for the chunk, and we narrow its answer to the block. */
#include "ipc/extent.h"

#include "alloc/context_pool.h"
#include "driver/driver.h"
#include "ipc/ticket.h"

/* No allocation is ever here, so asking about it draws the driver's answer for a stale pointer. */
#define NOWHERE ((CUdeviceptr)512)

/* Returns the address to ask the driver about. `extent` stays empty unless a block of ours is
 * there. */
static CUdeviceptr locate(CUdeviceptr addr, struct gp_extent *extent)
{
    struct gp_block *block;
    struct gp_context *context = gp_context_owning(addr, &block);

    *extent = (struct gp_extent){0};
    if (!context) {
        gp_import_around(addr, extent);
        return addr;
    }
    block = block ? block : gp_block_holding(&context->pool.arena, addr);
    if (block)
        *extent = (struct gp_extent){
            .base = block->span.addr,
            .size = block->requested,
            .buffer_id = gp_buffer_id(context->gpu->ledger.device, block->serial),
            .context = context->backend.context,
            .pool = context->default_pool,
        };
    gp_context_unlock(context);
    return block ? addr : NOWHERE;
}

static void narrow(CUpointer_attribute attribute, void *data, const struct gp_extent *extent)
{
    if (!data || extent->size == 0)
        return;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)data = extent->base;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)data = extent->size;
        break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)data = extent->buffer_id;
        break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *(CUmemoryPool *)data = extent->pool;
        break;
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        /* Stream-ordered and virtual memory have none of their own. */
        *(CUcontext *)data = extent->context;
        break;
    default:
        break;
    }
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr addr)
{
    struct gp_extent extent;
    CUresult result = gp_driver()->cuPointerGetAttribute(data, attribute, locate(addr, &extent));
    if (result == CUDA_SUCCESS)
        narrow(attribute, data, &extent);
    return result;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data,
                                CUdeviceptr addr)
{
    struct gp_extent extent;
    CUresult result =
        gp_driver()->cuPointerGetAttributes(count, attributes, data, locate(addr, &extent));
    for (unsigned i = 0; result == CUDA_SUCCESS && i < count; i++)
        narrow(attributes[i], data[i], &extent);
    return result;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr addr)
{
    struct gp_extent extent;
    CUresult result = gp_driver()->cuMemGetAddressRange_v2(base, size, locate(addr, &extent));
    if (result == CUDA_SUCCESS) {
        narrow(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, base, &extent);
        narrow(CU_POINTER_ATTRIBUTE_RANGE_SIZE, size, &extent);
    }
    return result;
}
