/* Copies and fills. Addresses are checked when the work is queued; the bytes move later. */
#include "sim.h"

/* Whether one allocation, or a run of accessible mappings, covers the bytes. */
static bool covers(uint64_t addr, size_t size)
{
    for (const struct sim_range *range; (range = sim_heap_around(addr));) {
        uint64_t within = range->addr + range->size - addr;
        if (range->kind == SIM_MAPPING && !(range->access & 1u << sim_current()->device))
            return false;
        if (size <= within)
            return true;
        if (range->kind != SIM_MAPPING)
            return false;
        addr += within;
        size -= within;
    }
    return false;
}

static bool is_pageable(uint64_t addr)
{
    return addr && !sim_heap_around(addr) && addr - sim_window.start >= sim_window.size;
}

static void move_bytes(const struct sim_work *work)
{
    memmove(work->to, work->from, work->size);
}

enum {
    TO_DEVICE = 1,
    FROM_DEVICE = 2,
    SYNCHRONOUS = 4
};

static CUresult copy(uint64_t to, uint64_t from, size_t size, CUstream handle, unsigned how)
{
    SIM_ENTER(SIM_CONTEXT);
    CUstream stream;
    CUresult result = sim_stream_find(handle, &stream);
    if (result != CUDA_SUCCESS || size == 0)
        return result;

    bool to_pageable = !(how & TO_DEVICE) && is_pageable(to);
    bool from_pageable = !(how & FROM_DEVICE) && is_pageable(from);
    if ((!to_pageable && !covers(to, size)) || (!from_pageable && !covers(from, size)))
        return CUDA_ERROR_INVALID_VALUE;

    /* As on the real driver, pageable memory is done with by the time the call returns. */
    bool waits = !stream->capture && (how & SYNCHRONOUS || to_pageable);
    struct sim_work work = {
        .run = move_bytes, .to = (void *)to, .from = (void *)from, .size = size};
    if (from_pageable && !waits && !stream->capture)
        work.from = work.owned = memcpy(sim_new(size), work.from, size);
    result = sim_submit(stream, work);
    if (waits)
        sim_wait(sim_tail(stream));
    return result;
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    return copy(to, from, size, NULL, SYNCHRONOUS);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    return copy(to, from, size, stream, 0);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size)
{
    return copy(to, (uintptr_t)from, size, NULL, TO_DEVICE | SYNCHRONOUS);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size)
{
    return copy((uintptr_t)to, from, size, NULL, FROM_DEVICE | SYNCHRONOUS);
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    return copy(to, from, size, NULL, TO_DEVICE | FROM_DEVICE);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
    return copy(to, (uintptr_t)from, size, stream, TO_DEVICE);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
    return copy((uintptr_t)to, from, size, stream, FROM_DEVICE);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    return copy(to, from, size, stream, TO_DEVICE | FROM_DEVICE);
}

static void set_bytes(const struct sim_work *work)
{
    memset(work->to, (int)work->value, work->size);
}

static void set_words(const struct sim_work *work)
{
    for (size_t at = 0; at < work->size; at += sizeof work->value)
        memcpy((char *)work->to + at, &work->value, sizeof work->value);
}

static CUresult fill(struct sim_work work, CUstream handle)
{
    SIM_ENTER(SIM_CONTEXT);
    CUstream stream;
    CUresult result = sim_stream_find(handle, &stream);
    if (result != CUDA_SUCCESS || work.size == 0)
        return result;
    return covers((uintptr_t)work.to, work.size) ? sim_submit(stream, work)
                                                 : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t count, CUstream stream)
{
    return fill((struct sim_work){.run = set_bytes, .to = (void *)to, .size = count, .value = byte},
                stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned word, size_t count, CUstream stream)
{
    size_t size = count * sizeof word;
    return fill((struct sim_work){.run = set_words, .to = (void *)to, .size = size, .value = word},
                stream);
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char byte, size_t count)
{
    return cuMemsetD8Async(to, byte, count, NULL);
}

CUresult cuMemsetD32_v2(CUdeviceptr to, unsigned word, size_t count)
{
    return cuMemsetD32Async(to, word, count, NULL);
}

CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr to, cuuint32_t word, unsigned flags)
{
    (void)flags; /* they only relax the order */
    return cuMemsetD32Async(to, word, 1, stream);
}
