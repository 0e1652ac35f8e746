/* CUDA's legacy IPC calls. ipc/ticket.h tells how the pools' blocks are exported. */
#include "alloc/ordered_frees.h"
#include "alloc/stream_pool.h"
#include "base/cancel.h"
#include "device/peers.h"
#include "driver/context.h"
#include "ipc/exports.h"
#include "ipc/imports.h"
#include "ipc/page_imports.h"
#include "ipc/page_server.h"
#include "startup.h"
#include "sync/wait.h"

struct export_request {
    CUdeviceptr addr;
    CUipcMemHandle handle;
    CUresult result;
};

/* If not, the user is told what to change. */
static bool can_export(struct gp_cuda_pool *pool, const struct gp_block *block)
{
    bool is_stitched = gp_pool_is_stitched(&pool->core);

    if (is_stitched && !gp_vmm_is_exportable(&pool->backend.vmm))
        GP_SAY_ONCE("the driver cannot export virtual memory by cudaIpcGetMemHandle; turn off %s",
                    gp_as_stream_pool(pool) ? "serve_stream_ordered and allocate by cudaMalloc"
                                            : "use_virtual_memory_auto_growth");
    else if (is_stitched && !gp_vmm_can_export(&pool->backend.vmm, block))
        GP_SAY_ONCE("cudaIpcGetMemHandle fails for a block that has spilled, since the driver "
                    "gives no host pages that it can export");
    else if (!is_stitched && gp_shim_flags->async_backend)
        GP_SAY_ONCE("the driver cannot export stream-ordered memory by cudaIpcGetMemHandle; "
                    "turn off use_cuda_malloc_async_allocator");
    else
        return true;
    return false;
}

static CUresult export_pages(struct gp_cuda_pool *pool, struct gp_block *block,
                             CUipcMemHandle *handle)
{
    CUresult result = CUDA_SUCCESS;

    if (!block->export_slot)
        result = gp_page_exports_add(block, gp_vmm_pages_of(&pool->backend.vmm, block));
    if (result == CUDA_SUCCESS)
        gp_page_exports_ticket(block, handle);
    return result;
}

static void export_block(struct gp_cuda_pool *pool, struct gp_block *block, void *argument)
{
    struct export_request *request = argument;

    block = gp_block_holding(&pool->core.arena, request->addr);
    if (!block || !can_export(pool, block)) {
        request->result = CUDA_ERROR_INVALID_VALUE;
        return;
    }
    if (gp_pool_is_stitched(&pool->core)) {
        request->result = export_pages(pool, block, &request->handle);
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
    struct gp_page_ticket ticket;

    /* The driver's handle for an imported block, if it gave one, would open at the chunk. */
    if (gp_imports_find(addr, &(struct gp_extent){0}))
        return CUDA_ERROR_INVALID_VALUE;
    if (!handle || !gp_pools_visit_owner(addr, export_block, &request))
        return gp_driver()->cuIpcGetMemHandle(handle, addr);
    if (request.result == CUDA_SUCCESS && gp_as_page_ticket(&request.handle, &ticket))
        request.result = gp_page_server_start(ticket.exporter);
    if (request.result == CUDA_SUCCESS)
        request.result = gp_ordered_frees_drain();
    if (request.result == CUDA_SUCCESS)
        *handle = request.handle;
    return request.result;
}

static CUresult find_importer(struct gp_importer *importer)
{
    CUcontext current = NULL;
    CUresult result = gp_driver()->cuCtxGetDevice(&importer->device);

    if (result == CUDA_SUCCESS)
        result = gp_driver()->cuCtxGetCurrent(&current);
    if (result != CUDA_SUCCESS)
        return result;
    if (importer->device >= GP_MAX_DEVICES)
        return CUDA_ERROR_NOT_SUPPORTED;

    gp_gpu_lock(&gp_gpus[importer->device]);
    importer->context = gp_context_owner(current, importer->device);
    gp_gpu_unlock(&gp_gpus[importer->device]);
    return CUDA_SUCCESS;
}

/* Unmapping does not wait, and work that still used the addresses would fault. */
static CUresult wait_for_users(const struct gp_closing *closing)
{
    struct gp_gpu *gpu = &gp_gpus[closing->importer.device];
    CUcontext context = closing->importer.context;
    struct gp_context_ref ref;

    gp_gpu_lock(gpu);
    bool is_alive = gp_page_imports_is_mapped(closing);
    if (is_alive)
        gp_context_ref(&ref, context);
    gp_gpu_unlock(gpu);
    if (!is_alive)
        return CUDA_SUCCESS;

    CUresult result = gp_wait_for_context(context, gpu);
    gp_context_unref(&ref);
    return result == CUDA_SUCCESS ? gp_wait_for_peers(context) : result;
}

static CUresult close_pages(CUdeviceptr addr)
{
    GP_CANCEL_GUARD();
    struct gp_closing closing;

    CUresult result = gp_page_imports_begin_close(addr, &closing);
    if (result == CUDA_SUCCESS && closing.is_last) {
        result = wait_for_users(&closing);
        gp_page_imports_end_close(&closing, result == CUDA_SUCCESS);
    }
    return result;
}

/* A peer that is enabled from now on finds the block in the table. */
static CUresult share_with_peers(CUcontext context)
{
    struct gp_peer peers[GP_PEERS_MAX];
    CUresult result = CUDA_SUCCESS;

    for (size_t i = gp_peers_of(context, peers); result == CUDA_SUCCESS && i-- > 0;)
        result = gp_page_imports_share(context, peers[i].device);
    return result;
}

static CUresult open_pages(const struct gp_page_ticket *ticket, CUdeviceptr *out)
{
    GP_CANCEL_GUARD();
    struct gp_importer importer;
    CUdeviceptr addr;

    if (gp_page_exports_is_own(ticket))
        return CUDA_ERROR_INVALID_CONTEXT;
    CUresult result = find_importer(&importer);
    if (result == CUDA_SUCCESS)
        result = gp_page_imports_open(ticket, importer, &addr);
    if (result != CUDA_SUCCESS)
        return result;

    result = share_with_peers(importer.context);
    if (result == CUDA_SUCCESS)
        *out = addr;
    else
        close_pages(addr);
    return result;
}

static CUresult open_handle(__typeof__(cuIpcOpenMemHandle_v2) *open, CUdeviceptr *out,
                            CUipcMemHandle handle, unsigned flags)
{
    struct gp_page_ticket ticket;
    CUcontext current = NULL;

    if (!gp_as_page_ticket(&handle, &ticket))
        return gp_imports_open(open, out, handle, flags);
    CUresult result = gp_driver()->cuCtxGetCurrent(&current);
    if (result != CUDA_SUCCESS)
        return result;
    /* The driver refuses the ticket, and knows which of its errors comes first. */
    if (!out || flags > CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS || !current || !gp_startup())
        return open(out, handle, flags);
    return open_pages(&ticket, out);
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *out, CUipcMemHandle handle, unsigned flags)
{
    return open_handle(gp_driver()->cuIpcOpenMemHandle, out, handle, flags);
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *out, CUipcMemHandle handle, unsigned flags)
{
    return open_handle(gp_driver()->cuIpcOpenMemHandle_v2, out, handle, flags);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr addr)
{
    return gp_page_imports_overlap(addr, 1) ? close_pages(addr) : gp_imports_close(addr);
}
