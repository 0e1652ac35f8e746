/*
 * Stream-ordered allocation. A pool grows in steps, and keeps a freed block's memory until a
 * synchronise, a trim, or another request's need. That memory serves the stream that freed it at
 * once, and others when the stream has come to the free. Unlike the real one, it never fragments.
 */
#include "sim.h"

#define CHARGED_UNIT 512

struct CUmemPoolHandle_st {
    struct CUmemPoolHandle_st *next;
    CUdevice device;
    bool destroyed;
    cuuint64_t used, used_high, reserved, reserved_high, release_threshold;
    int reuse_policies[CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES + 1];
    uint32_t access;
    LIST_HEAD(, sim_range) queued_frees; /* that still count as used */
};

static CUmemoryPool pools, defaults[SIM_MAX_DEVICES], currents[SIM_MAX_DEVICES];

static CUmemoryPool new_pool(CUdevice device)
{
    CUmemoryPool pool = sim_new(sizeof *pool);
    *pool = (struct CUmemPoolHandle_st){
        .next = pools, .device = device, .reuse_policies = {0, 1, 1, 1}, .access = 1u << device};
    return pools = pool;
}

static CUmemoryPool default_pool(CUdevice device)
{
    return defaults[device] ? defaults[device] : (defaults[device] = new_pool(device));
}

static CUmemoryPool current_pool(CUdevice device)
{
    return currents[device] ? currents[device] : default_pool(device);
}

static void shrink(CUmemoryPool pool, uint64_t keep)
{
    keep = keep > pool->used ? keep : pool->used;
    if (keep >= pool->reserved)
        return;
    sim_card_give(pool->device, pool->reserved - sim_round_up(keep, SIM_POOL_STEP));
    pool->reserved = sim_round_up(keep, SIM_POOL_STEP);
}

void sim_pools_release(bool all)
{
    for (CUmemoryPool pool = pools; pool; pool = pool->next)
        shrink(pool, all ? 0 : pool->release_threshold);
    for (CUdevice device = 0; all && device < sim_config.devices; device++)
        sim_graph_memory_trim(device);
}

/* Takes from the card, if need be what the pools keep. */
static bool take_from_card(CUdevice device, uint64_t bytes)
{
    if (sim_card_take(device, bytes))
        return true;
    sim_pools_release(true);
    return sim_card_take(device, bytes);
}

struct sim_range *sim_heap_take(enum sim_kind kind, CUdevice device, uint64_t size)
{
    uint64_t charge = sim_round_up(size, CHARGED_UNIT);
    if (size > sim_config.capacity || !take_from_card(device, charge))
        return NULL;

    struct sim_range *range = sim_heap_place(kind, device, size);
    if (range)
        range->charge = charge;
    else
        sim_card_give(device, charge);
    return range;
}

/* The blocks keep their addresses until the stream has come to their frees, but not their charge.
 */
static void reuse_queued_frees(CUmemoryPool pool, CUstream stream)
{
    for (struct sim_range *next, *range = LIST_FIRST(&pool->queued_frees); range; range = next) {
        next = LIST_NEXT(range, queued_free);
        if (range->freed_on != stream)
            continue;
        LIST_REMOVE(range, queued_free);
        range->reused = true;
        pool->used -= range->size;
    }
}

void sim_pool_give(struct sim_range *range)
{
    CUmemoryPool pool = range->reused ? NULL : range->pool;
    if (pool && range->freed_on)
        LIST_REMOVE(range, queued_free);
    if (pool)
        pool->used -= range->size;
    if (pool && pool->destroyed)
        shrink(pool, 0);
    sim_heap_give(range);
}

static struct sim_range *take_from(CUmemoryPool pool, size_t size, CUstream stream)
{
    reuse_queued_frees(pool, stream);
    struct sim_range *range = sim_heap_place(SIM_ASYNC, pool->device, size);
    /* A job that runs far ahead of its stream can leave all the addresses to queued frees. */
    if (!range && size <= sim_config.capacity) {
        sim_wait(sim_tail(stream));
        range = sim_heap_place(SIM_ASYNC, pool->device, size);
    }
    if (!range)
        return NULL;
    range->pool = pool;
    pool->used += size;

    uint64_t growth =
        pool->used > pool->reserved ? sim_round_up(pool->used, SIM_POOL_STEP) - pool->reserved : 0;
    if (growth && !take_from_card(pool->device, growth)) {
        sim_pool_give(range);
        return NULL;
    }
    pool->reserved += growth;
    pool->used_high = pool->used > pool->used_high ? pool->used : pool->used_high;
    pool->reserved_high =
        pool->reserved > pool->reserved_high ? pool->reserved : pool->reserved_high;
    return range;
}

static CUresult capture_alloc(const struct sim_capture *capture, CUdevice device, size_t size,
                              CUdeviceptr *out)
{
    CUgraphNode node;
    CUresult result = capture->invalidated
                          ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                          : sim_graph_add_alloc(capture->graph, device, size, &node);
    if (result == CUDA_SUCCESS)
        *out = node->addr;
    return result;
}

static CUresult allocate(CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream handle)
{
    CUstream stream;
    CUresult result = out ? sim_stream_find(handle, &stream) : CUDA_ERROR_INVALID_VALUE;
    if (result == CUDA_SUCCESS && !stream->capture)
        result = sim_capture_check();
    if (result != CUDA_SUCCESS)
        return result;
    if (size == 0) {
        *out = 0;
        return CUDA_SUCCESS;
    }

    pool = pool ? pool : current_pool(stream->context->device);
    if (stream->capture) /* a graph's memory belongs to no pool */
        return capture_alloc(stream->capture, pool->device, size, out);
    struct sim_range *range = take_from(pool, size, stream);
    if (!range)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *out = range->addr;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *out, size_t size, CUstream stream)
{
    SIM_ENTER(SIM_DRIVER);
    return allocate(out, size, NULL, stream);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream stream)
{
    SIM_ENTER(SIM_DRIVER);
    return pool ? allocate(out, size, pool, stream) : CUDA_ERROR_INVALID_VALUE;
}

static void give_back(const struct sim_work *work)
{
    sim_lock();
    struct sim_range *range = sim_heap_around((uintptr_t)work->to);
    if (range && range->free_pending)
        sim_pool_give(range);
    sim_unlock();
}

CUresult cuMemFreeAsync(CUdeviceptr addr, CUstream handle)
{
    SIM_ENTER(SIM_DRIVER);
    CUstream stream;
    CUresult result = sim_stream_find(handle, &stream);
    if (result == CUDA_SUCCESS && !stream->capture)
        result = sim_capture_check();
    if (result != CUDA_SUCCESS || !addr)
        return result;

    if (stream->capture)
        return sim_graph_add_free(stream->capture->graph, addr, &(CUgraphNode){NULL});
    struct sim_range *range = sim_heap_around(addr);
    if (range && range->kind == SIM_GRAPH)
        return sim_graph_free(addr, stream);
    if (!range || range->addr != addr || range->free_pending ||
        (range->kind != SIM_PLAIN && range->kind != SIM_ASYNC))
        return CUDA_ERROR_INVALID_VALUE;
    range->free_pending = true;
    range->freed_on = stream;
    if (range->pool)
        LIST_INSERT_HEAD(&range->pool->queued_frees, range, queued_free);
    return sim_submit(stream, (struct sim_work){.run = give_back, .to = (void *)addr});
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
    SIM_ENTER(SIM_DRIVER);
    if (!pool || !sim_is_device(device))
        return CUDA_ERROR_INVALID_VALUE;
    *pool = default_pool(device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device)
{
    SIM_ENTER(SIM_DRIVER);
    if (!pool || !sim_is_device(device))
        return CUDA_ERROR_INVALID_VALUE;
    *pool = current_pool(device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool)
{
    SIM_ENTER(SIM_DRIVER);
    if (!pool || pool->device != device)
        return CUDA_ERROR_INVALID_VALUE;
    currents[device] = pool;
    return CUDA_SUCCESS;
}

/* Only a device has a current pool of its own, and only pinned memory has default pools. */
static CUresult pool_at(CUmemoryPool *pool, const CUmemLocation *location, CUmemAllocationType type,
                        CUmemoryPool (*of_device)(CUdevice))
{
    static CUmemoryPool of_domains[SIM_MAX_DEVICES][SIM_DOMAINS];

    if (!pool || !location || !sim_is_device(sim_device_at(location)))
        return CUDA_ERROR_INVALID_VALUE;
    CUdevice device = sim_device_at(location);
    int domain = location->id >> 8;
    if (type != CU_MEM_ALLOCATION_TYPE_PINNED)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (location->type == CU_MEM_LOCATION_TYPE_DEVICE) {
        *pool = of_device(device);
        return CUDA_SUCCESS;
    }
    if (location->type != SIM_LOCALITY_DOMAIN || domain < 0 || domain >= SIM_DOMAINS)
        return CUDA_ERROR_INVALID_VALUE;
    if (!of_domains[device][domain])
        of_domains[device][domain] = new_pool(device);
    *pool = of_domains[device][domain];
    return CUDA_SUCCESS;
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location,
                                CUmemAllocationType type)
{
    SIM_ENTER(SIM_DRIVER);
    return pool_at(pool, location, type, default_pool);
}

CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type)
{
    SIM_ENTER(SIM_DRIVER);
    return pool_at(pool, location, type, current_pool);
}

CUresult cuMemSetMemPool(CUmemLocation *location, CUmemAllocationType type, CUmemoryPool pool)
{
    if (!location)
        return CUDA_ERROR_INVALID_VALUE;
    if (location->type != CU_MEM_LOCATION_TYPE_DEVICE || type != CU_MEM_ALLOCATION_TYPE_PINNED)
        return CUDA_ERROR_NOT_SUPPORTED;
    return cuDeviceSetMemPool(location->id, pool);
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    SIM_ENTER(SIM_DRIVER);
    if (!pool || !properties || !sim_is_device(sim_device_at(&properties->location)))
        return CUDA_ERROR_INVALID_VALUE;
    *pool = new_pool(sim_device_at(&properties->location));
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    SIM_ENTER(SIM_DRIVER);
    if (!pool || pool == defaults[pool->device])
        return CUDA_ERROR_INVALID_VALUE;
    if (currents[pool->device] == pool)
        currents[pool->device] = NULL;
    pool->destroyed = true;
    shrink(pool, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep)
{
    SIM_ENTER(SIM_DRIVER);
    if (pool)
        shrink(pool, keep);
    return pool ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* NULL for the reuse policies, which are ints. */
static cuuint64_t *counter(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
        return &pool->release_threshold;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
        return &pool->reserved;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
        return &pool->used;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
        return &pool->reserved_high;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        return &pool->used_high;
    default:
        return NULL;
    }
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    SIM_ENTER(SIM_UNSAFE);
    if (!pool || !value || attribute < 1 || attribute > CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        return CUDA_ERROR_INVALID_VALUE;
    if (pool->destroyed) {
        sim_say("a destroyed pool was used");
        abort();
    }
    const cuuint64_t *field = counter(pool, attribute);
    if (field)
        *(cuuint64_t *)value = *field;
    else
        *(int *)value = pool->reuse_policies[attribute];
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    SIM_ENTER(SIM_DRIVER);
    if (!pool || !value || attribute < 1 || attribute > CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        return CUDA_ERROR_INVALID_VALUE;
    cuuint64_t *field = counter(pool, attribute);
    if (!field)
        pool->reuse_policies[attribute] = *(int *)value;
    else if (field == &pool->release_threshold)
        *field = *(cuuint64_t *)value;
    else if (field != &pool->used && field != &pool->reserved && *(cuuint64_t *)value == 0)
        /* A peak can only be reset. */
        *field = field == &pool->used_high ? pool->used : pool->reserved;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *grants, size_t count)
{
    SIM_ENTER(SIM_DRIVER);
    return pool ? sim_grant(&pool->access, grants, count) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags *flags, CUmemoryPool pool, CUmemLocation *location)
{
    SIM_ENTER(SIM_DRIVER);
    if (!flags || !pool || !location || !sim_is_device(location->id))
        return CUDA_ERROR_INVALID_VALUE;
    *flags = pool->access & 1u << location->id ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : 0;
    return CUDA_SUCCESS;
}
