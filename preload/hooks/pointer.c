/* Pointer queries. The driver answers for the chunk, and we narrow its answer to the block. */
#include "alloc/stream_pool.h"
#include "ipc/imports.h"

/* No allocation is ever here, so the driver answers for it as it does for a stale pointer. */
#define NOWHERE ((CUdeviceptr)512)

struct search {
    CUdeviceptr addr;
    struct gp_extent *extent;
};

static void describe_block(struct gp_cuda_pool *pool, struct gp_block *block, void *argument)
{
    const struct search *search = argument;
    const struct gp_stream_pool *stream_pool = gp_as_stream_pool(pool);

    block = block ? block : gp_block_holding(&pool->core.arena, search->addr);
    if (block)
        *search->extent = (struct gp_extent){
            .base = block->span.addr,
            .size = block->requested,
            .buffer_id = gp_buffer_id(gp_gpu_device(pool->gpu), block->serial),
            .context = pool->backend.context,
            .pool = stream_pool ? stream_pool->default_pool : NULL,
        };
}

/*
 * Returns the address to ask the driver about. `extent` is empty unless a block of ours is there.
 */
static CUdeviceptr locate(CUdeviceptr addr, struct gp_extent *extent)
{
    *extent = (struct gp_extent){0};
    if (gp_pools_visit_owner(addr, describe_block, &(struct search){addr, extent}))
        return extent->size ? addr : NOWHERE;
    gp_imports_find(addr, extent);
    return addr;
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
