/*
 * Calls that take a pointer to a block. The driver answers for the chunk or the page, and we change
 * that into its answer for a block of its own, from cuMemAlloc or cuMemAllocAsync.
 */
#include "alloc/stream_pool.h"
#include "base/message.h"
#include "driver/context.h"
#include "hooks/vmm.h"
#include "ipc/imports.h"
#include "ipc/page_imports.h"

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
            .sync_memops = block->sync_memops,
            .has_exportable_pages =
                gp_pool_is_stitched(&pool->core) && gp_vmm_can_export(&pool->backend.vmm, block),
            .is_spilled = block->is_spilled,
            .may_be_spilled = block->is_spilled,
            .device = gp_gpu_device(pool->gpu),
        };
}

/*
 * Returns the address to ask the driver about. `extent` is empty unless a block of ours is there.
 */
static CUdeviceptr locate(CUdeviceptr addr, struct gp_extent *extent)
{
    *extent = (struct gp_extent){0};
    if (gp_pools_visit_owner(addr, describe_block, &(struct search){addr, extent}) ||
        gp_imports_find(addr, extent))
        return extent->size ? addr : NOWHERE;
    return addr;
}

static void mark_block(struct gp_cuda_pool *pool, struct gp_block *block, void *argument)
{
    const struct gp_extent *extent = argument;
    (void)pool;
    if (block)
        block->sync_memops = extent->sync_memops;
}

static void note_sync_memops(struct gp_extent *extent, bool value)
{
    extent->sync_memops = value;
    if (!gp_pools_visit_owner(extent->base, mark_block, extent))
        gp_imports_set_sync_memops(extent->base, value);
}

/* Virtual memory has no SYNC_MEMOPS attribute. Its context's flag gives the same guarantee. */
static CUresult set_context_sync_memops(CUcontext context)
{
    bool pushed;
    unsigned flags;
    CUresult result = gp_context_enter(context, &pushed);
    if (result != CUDA_SUCCESS)
        return result;

    result = gp_driver()->cuCtxGetFlags(&flags);
    if (result == CUDA_SUCCESS && !(flags & CU_CTX_SYNC_MEMOPS)) /* MAP_HOST is always on */
        result = gp_driver()->cuCtxSetFlags((flags & ~CU_CTX_MAP_HOST) | CU_CTX_SYNC_MEMOPS);
    gp_context_leave(pushed);
    if (result == CUDA_ERROR_NOT_SUPPORTED)
        GP_SAY_ONCE("SYNC_MEMOPS on a stitched block needs a CUDA 12.1 driver; turn off "
                    "use_virtual_memory_auto_growth and serve_stream_ordered");
    return result;
}

static CUresult enable_sync_memops(struct gp_extent *extent)
{
    CUresult result = gp_driver()->cuPointerSetAttribute(
        &(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, extent->base);
    if (result == CUDA_ERROR_NOT_SUPPORTED && gp_vmm_is_ours(extent->base, 1))
        result = set_context_sync_memops(extent->context);
    if (result == CUDA_SUCCESS)
        note_sync_memops(extent, true);
    return result;
}

static void narrow(CUpointer_attribute attribute, void *data, struct gp_extent *extent)
{
    /* The driver maps whole pages, however small the block. */
    uint64_t mapping = extent->base - extent->base % GP_DRIVER_PAGE;

    if (!data || extent->size == 0)
        return;
    switch ((int)attribute) {
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)data = extent->base;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)data = extent->size;
        break;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        *(CUdeviceptr *)data = mapping;
        break;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        *(size_t *)data = gp_round_up(extent->base + extent->size, GP_DRIVER_PAGE) - mapping;
        break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        *(unsigned long long *)data = extent->buffer_id;
        break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *(CUmemoryPool *)data = extent->pool;
        break;
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        /* Stream-ordered and virtual memory have none of their own. */
        *(CUcontext *)data = extent->context;
        break;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        *(unsigned *)data = CU_MEM_HANDLE_TYPE_NONE;
        break;
    /* Jobs pass a bool or an int for these three. The driver has cleared any byte but the first. */
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        *(bool *)data = extent->sync_memops;
        break;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        if (extent->has_exportable_pages)
            *(bool *)data = true;
        break;
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        if (extent->pool || extent->is_spilled)
            *(bool *)data = false;
        break;
    case CU_POINTER_ATTRIBUTE_P2P_TOKENS: /* asking for them sets SYNC_MEMOPS */
        enable_sync_memops(extent);
        break;
    default:
        break;
    }
}

static bool is_in_host_page(const struct gp_extent *extent, CUdeviceptr addr)
{
    unsigned type = 0;
    if (extent->may_be_spilled)
        gp_driver()->cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, addr);
    return type == CU_MEMORYTYPE_HOST;
}

/* Told that it is the host's, a library would read it with the CPU, which has no access. */
static void pass_as_device_memory(CUpointer_attribute attribute, void *data,
                                  const struct gp_extent *extent, CUdeviceptr addr)
{
    if (!data)
        return;
    if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        *(unsigned *)data = CU_MEMORYTYPE_DEVICE;
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *(int *)data = extent->device;
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
        *(CUdeviceptr *)data = addr;
    else if (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER)
        *(void **)data = NULL;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr addr)
{
    struct gp_extent extent;
    CUdeviceptr asked = locate(addr, &extent);
    bool is_on_host = is_in_host_page(&extent, addr);

    if (is_on_host && attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = gp_driver()->cuPointerGetAttribute(data, attribute, asked);
    if (result == CUDA_SUCCESS)
        narrow(attribute, data, &extent);
    if (result == CUDA_SUCCESS && is_on_host)
        pass_as_device_memory(attribute, data, &extent, addr);
    return result;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data,
                                CUdeviceptr addr)
{
    struct gp_extent extent;
    CUresult result =
        gp_driver()->cuPointerGetAttributes(count, attributes, data, locate(addr, &extent));
    bool is_on_host = is_in_host_page(&extent, addr);

    for (unsigned i = 0; result == CUDA_SUCCESS && i < count; i++) {
        narrow(attributes[i], data[i], &extent);
        if (is_on_host)
            pass_as_device_memory(attributes[i], data[i], &extent, addr);
    }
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

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr addr)
{
    struct gp_extent extent;
    addr = locate(addr, &extent);
    if (extent.size == 0)
        return gp_driver()->cuPointerSetAttribute(value, attribute, addr);
    if (!value || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return CUDA_ERROR_INVALID_VALUE;
    if (*(const unsigned char *)value)
        return enable_sync_memops(&extent);
    /* The driver's attribute stays set, since the chunk's other blocks may rely on it. */
    note_sync_memops(&extent, false);
    return CUDA_SUCCESS;
}

/* The driver takes any virtual memory for the host's in these two. */
CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *out, void *host, unsigned flags)
{
    if (gp_vmm_is_ours((uintptr_t)host, 1))
        return CUDA_ERROR_INVALID_VALUE;
    return gp_driver()->cuMemHostGetDevicePointer_v2(out, host, flags);
}

CUresult cuMemHostGetFlags(unsigned *flags, void *host)
{
    if (gp_vmm_is_ours((uintptr_t)host, 1))
        return CUDA_ERROR_INVALID_VALUE;
    return gp_driver()->cuMemHostGetFlags(flags, host);
}

static void note_if_stream_ordered(struct gp_cuda_pool *pool, struct gp_block *block, void *answer)
{
    (void)block;
    *(bool *)answer = gp_as_stream_pool(pool) != NULL;
}

/* Callers round `addr` down to a host page, so it may lie before their block, or in none. */
CUresult cuMemGetHandleForAddressRange(void *out, CUdeviceptr addr, size_t size,
                                       CUmemRangeHandleType type, unsigned long long flags)
{
    bool is_stream_ordered = false;
    gp_pools_visit_owner(addr, note_if_stream_ordered, &is_stream_ordered);
    if (is_stream_ordered)
        return CUDA_ERROR_INVALID_VALUE;
    return gp_driver()->cuMemGetHandleForAddressRange(out, addr, size, type, flags);
}

/*
 * Returns the address to bind. A binding is to physical pages, which go on to hold other blocks, so
 * none of ours is bound. The driver refuses cuMemAlloc's blocks too, but not cuMemAllocAsync's.
 */
static CUdeviceptr bindable(CUdeviceptr addr)
{
    bool is_stream_ordered = false;
    bool is_ours = gp_pools_visit_owner(addr, note_if_stream_ordered, &is_stream_ordered);
    if (is_stream_ordered)
        GP_SAY_ONCE("a stitched block cannot be bound to a multicast object or a logical endpoint; "
                    "turn off serve_stream_ordered");
    return is_ours || gp_page_imports_overlap(addr, 1) ? NOWHERE : addr;
}

CUresult cuMulticastBindAddr(CUmemGenericAllocationHandle multicast, size_t offset,
                             CUdeviceptr addr, size_t size, unsigned long long flags)
{
    return gp_driver()->cuMulticastBindAddr(multicast, offset, bindable(addr), size, flags);
}

CUresult cuMulticastBindAddr_v2(CUmemGenericAllocationHandle multicast, CUdevice device,
                                size_t offset, CUdeviceptr addr, size_t size,
                                unsigned long long flags)
{
    return gp_driver()->cuMulticastBindAddr_v2(multicast, device, offset, bindable(addr), size,
                                               flags);
}

CUresult cuLogicalEndpointBindAddr(CUlogicalEndpointId endpoint, CUdevice device, cuuint64_t offset,
                                   void *addr, cuuint64_t size, unsigned long long flags)
{
    return gp_driver()->cuLogicalEndpointBindAddr(endpoint, device, offset,
                                                  (void *)bindable((uintptr_t)addr), size, flags);
}
