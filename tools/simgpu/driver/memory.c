/* Plain, pitched, managed and host allocations. */
#include "sim.h"

#define PITCH_UNIT 512

static CUresult allocate(enum sim_kind kind, CUdeviceptr *out, size_t size)
{
    if (!out || size == 0)
        return CUDA_ERROR_INVALID_VALUE;
    struct sim_range *range = sim_heap_take(kind, sim_current()->device, size);
    if (!range)
        return CUDA_ERROR_OUT_OF_MEMORY;
    range->context = sim_current();
    *out = range->addr;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t size)
{
    SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE);
    return allocate(SIM_PLAIN, out, size);
}

CUresult cuMemAllocManaged(CUdeviceptr *out, size_t size, unsigned flags)
{
    SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE);
    (void)flags;
    return allocate(SIM_MANAGED, out, size);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *out, size_t *pitch, size_t width, size_t height,
                            unsigned element_size)
{
    SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE);
    size_t size;
    (void)element_size;
    if (!pitch)
        return CUDA_ERROR_INVALID_VALUE;
    *pitch = sim_round_up(width, PITCH_UNIT);
    if (__builtin_mul_overflow(*pitch, height, &size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return allocate(SIM_PLAIN, out, size);
}

CUresult sim_free_after_wait(struct sim_range *range)
{
    uint64_t addr = range->addr;
    unsigned long long id = range->id;

    range->free_pending = true;
    sim_wait_context(range->context);
    range = sim_heap_overlapping(addr, 1); /* its context may have died meanwhile */
    if (range && range->id == id)
        sim_heap_give(range);
    return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr addr)
{
    SIM_ENTER(SIM_UNSAFE);
    if (sim_current() && !sim_current()->alive)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (!addr)
        return CUDA_SUCCESS;

    struct sim_range *range = sim_heap_around(addr);
    if (range && range->kind == SIM_GRAPH)
        return sim_graph_free(addr, NULL);
    if (!range || range->addr != addr || range->kind > SIM_ASYNC || range->free_pending)
        return CUDA_ERROR_INVALID_VALUE;
    if (range->kind != SIM_ASYNC)
        return sim_free_after_wait(range);
    sim_pool_give(range);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total)
{
    SIM_ENTER(SIM_CONTEXT);
    if (free_bytes)
        *free_bytes = sim_card_free(sim_current()->device);
    if (total)
        *total = sim_config.capacity;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **out, size_t size, unsigned flags)
{
    SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE);
    (void)flags;
    if (!out || size == 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (posix_memalign(out, PITCH_UNIT, size) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct sim_range *range = sim_heap_adopt(SIM_HOST, (uintptr_t)*out, size);
    range->context = sim_current();
    range->device = sim_current()->device;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **out, size_t size)
{
    return cuMemHostAlloc(out, size, 0);
}

CUresult cuMemFreeHost(void *memory)
{
    SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE);
    struct sim_range *range = sim_heap_around((uintptr_t)memory);
    if (!memory)
        return CUDA_SUCCESS;
    if (!range || range->addr != (uintptr_t)memory || range->kind != SIM_HOST)
        return CUDA_ERROR_INVALID_VALUE;
    return sim_free_after_wait(range);
}
