/*
 * A handle names the exporter's window and a range in it. The window begins with the ids of the
 * ranges that are exported, so that a handle stops opening when its range is freed.
 */
#include "sim.h"

#include <sys/mman.h>

#define MAGIC "simgpu1"

struct handle {
    char magic[8];
    int64_t window;
    uint64_t offset, size;
    uint64_t id, slot;
};
_Static_assert(sizeof(struct handle) <= sizeof(CUipcMemHandle), "a handle has 64 bytes");

CUresult cuIpcGetMemHandle(CUipcMemHandle *out, CUdeviceptr addr)
{
    SIM_ENTER(SIM_CONTEXT);
    const struct sim_range *range = sim_heap_around(addr);
    if (!out || !range || range->kind != SIM_PLAIN)
        return CUDA_ERROR_INVALID_VALUE;

    size_t slot = sim_heap_export(range);
    if (slot == SIM_EXPORT_SLOTS)
        return CUDA_ERROR_OUT_OF_MEMORY;

    struct handle handle = {
        MAGIC, sim_window.id, range->addr - sim_window.start, range->size, range->id, slot,
    };
    memset(out, 0, sizeof *out);
    memcpy(out, &handle, sizeof handle);
    return CUDA_SUCCESS;
}

/* 0 if the handle is stale. */
static uint64_t map_range(const struct handle *handle)
{
    uint64_t start = sim_heap_attach((int)handle->window, 0, SIM_GRANULARITY);
    if (!start)
        return 0;
    bool is_live =
        handle->slot < SIM_EXPORT_SLOTS && sim_exported_ids(start)[handle->slot] == handle->id;
    munmap((void *)start, SIM_GRANULARITY);
    return is_live ? sim_heap_attach((int)handle->window, handle->offset, handle->size) : 0;
}

static struct sim_range *already_open(const CUipcMemHandle *handle)
{
    struct sim_range *range = sim_heap_all();
    while (range && (range->kind != SIM_IMPORT || range->context != sim_current() ||
                     memcmp(&range->handle, handle, sizeof *handle) != 0))
        range = range->next;
    return range;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *out, CUipcMemHandle given, unsigned flags)
{
    SIM_ENTER(SIM_CONTEXT);
    struct handle handle;
    memcpy(&handle, &given, sizeof handle);
    if (!out || flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS ||
        memcmp(handle.magic, MAGIC, sizeof handle.magic) != 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (handle.window == sim_window.id)
        return CUDA_ERROR_INVALID_CONTEXT;

    struct sim_range *range = already_open(&given);
    if (!range) {
        uint64_t addr = map_range(&handle);
        if (!addr)
            return CUDA_ERROR_INVALID_VALUE;
        range = sim_heap_adopt(SIM_IMPORT, addr, handle.size);
        range->context = sim_current();
        range->device = sim_current()->device;
        range->handle = given;
    }
    range->references++;
    *out = range->addr;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr addr)
{
    SIM_ENTER(SIM_CONTEXT);
    sim_wait_context(sim_current());
    struct sim_range *range = sim_heap_around(addr);
    if (!range || range->kind != SIM_IMPORT || range->addr != addr)
        return CUDA_ERROR_INVALID_VALUE;
    if (--range->references == 0)
        sim_heap_give(range);
    return CUDA_SUCCESS;
}
