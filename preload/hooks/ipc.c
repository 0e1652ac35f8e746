/* CUDA's legacy IPC calls. ipc/ticket.h tells how a block that shares its chunk is exported. */
#include "alloc/ordered_frees.h"
#include "alloc/stream_pool.h"
#include "base/cancel.h"
#include "ipc/exports.h"
#include "ipc/imports.h"
#include "process/state.h"

struct export_request {
    CUdeviceptr addr;
    CUipcMemHandle handle;
    CUresult result;
};

/* If not, the user is told what to change. */
static bool can_export(struct gp_cuda_pool *pool)
{
    if (gp_pool_is_stitched(&pool->core))
        GP_SAY_ONCE("the driver cannot export virtual memory by cudaIpcGetMemHandle; turn off %s",
                    gp_as_stream_pool(pool) ? "serve_stream_ordered and allocate by cudaMalloc"
                                            : "use_virtual_memory_auto_growth");
    else if (gp_shim_flags->async_backend)
        GP_SAY_ONCE("the driver cannot export stream-ordered memory by cudaIpcGetMemHandle; "
                    "turn off use_cuda_malloc_async_allocator");
    else
        return true;
    return false;
}

static void export_block(struct gp_cuda_pool *pool, struct gp_block *block, void *argument)
{
    struct export_request *request = argument;

    block = gp_block_holding(&pool->core.arena, request->addr);
    if (!block || !can_export(pool)) {
        request->result = CUDA_ERROR_INVALID_VALUE;
        return;
    }
    request->result = gp_driver()->cuIpcGetMemHandle(&request->handle, block->chunk->span.addr);
    if (request->result != CUDA_SUCCESS)
        return;
    if (gp_block_fills_chunk(block))
        gp_pool_export(&pool->core, block);
    else
        request->result = gp_exports_issue_ticket(block, &request->handle);
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr addr)
{
    GP_CANCEL_GUARD();
    struct export_request request = {.addr = addr};

    /* The driver's handle for an imported block, if it gave one, would open at the chunk. */
    if (gp_imports_find(addr, &(struct gp_extent){0}))
        return CUDA_ERROR_INVALID_VALUE;
    if (!handle || !gp_pools_visit_owner(addr, export_block, &request))
        return gp_driver()->cuIpcGetMemHandle(handle, addr);
    if (request.result == CUDA_SUCCESS)
        request.result = gp_ordered_frees_drain();
    if (request.result == CUDA_SUCCESS)
        *handle = request.handle;
    return request.result;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *out, CUipcMemHandle handle, unsigned flags)
{
    return gp_imports_open(gp_driver()->cuIpcOpenMemHandle, out, handle, flags);
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *out, CUipcMemHandle handle, unsigned flags)
{
    return gp_imports_open(gp_driver()->cuIpcOpenMemHandle_v2, out, handle, flags);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr addr)
{
    return gp_imports_close(addr);
}
