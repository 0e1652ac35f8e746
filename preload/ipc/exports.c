/* The exporter's side of ipc.h. */
#include "alloc/context_pool.h"
#include "driver/driver.h"
#include "ipc/ticket.h"
#include "startup.h"

#include <errno.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct gp_listing *directory;
static struct gp_shm_name directory_name;
static uint32_t slots_used = 1, first_vacant; /* slot 0 stands for none */
static uint64_t serials;

/* 0, having said why, if there is none. */
static uint32_t take_slot(void)
{
    if (!directory && !(directory = gp_shm_create(GP_DIRECTORY_BYTES, &directory_name))) {
        GP_SAY_ONCE("cannot export a block that shares its chunk, for want of System V shared "
                    "memory (%s); GROWPOOL_ALLOCATOR_STRATEGY=passthrough keeps blocks whole",
                    strerror(errno));
        return 0;
    }
    uint32_t slot = first_vacant;
    if (slot)
        first_vacant = directory[slot].next_vacant;
    else if (slots_used < GP_DIRECTORY_SLOTS)
        slot = slots_used++;
    else
        GP_SAY_ONCE("too many exported blocks share chunks; "
                    "GROWPOOL_ALLOCATOR_STRATEGY=passthrough keeps blocks whole");
    return slot;
}

static void list(struct gp_block *block, const CUipcMemHandle *chunk)
{
    block->export_slot = take_slot();
    if (!block->export_slot)
        return;
    struct gp_listing *listing = &directory[block->export_slot];
    listing->chunk = *chunk;
    listing->offset = block->span.addr - block->chunk->span.addr;
    listing->size = block->requested;
    listing->serial = ++serials;
    GP_SAY_ONCE("an exported block shares its chunk, so its importer needs growpool too; "
                "GROWPOOL_ALLOCATOR_STRATEGY=passthrough keeps blocks whole");
}

/* Turns the chunk's handle into the block's ticket. */
static CUresult issue_ticket(struct gp_block *block, CUipcMemHandle *handle)
{
    pthread_mutex_lock(&lock);
    if (!block->export_slot)
        list(block, handle);
    uint32_t slot = block->export_slot;
    if (slot) {
        struct gp_ticket ticket = {GP_TICKET_MAGIC, directory_name, directory[slot].serial, slot,
                                   ""};
        memcpy(handle, &ticket, sizeof ticket);
    }
    pthread_mutex_unlock(&lock);
    return slot ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

void gp_export_withdraw(struct gp_block *block)
{
    pthread_mutex_lock(&lock);
    struct gp_listing *listing = &directory[block->export_slot];
    listing->serial = 0;
    listing->next_vacant = first_vacant;
    first_vacant = block->export_slot;
    block->export_slot = 0;
    pthread_mutex_unlock(&lock);
}

void gp_exports_revoke_all(const struct gp_pool *pool)
{
    for (const struct gp_chunk *chunk = gp_arena_first_chunk(&pool->arena); chunk;
         chunk = gp_chunk_next(chunk))
        for (struct gp_block *block = chunk->first; block; block = block->next)
            if (block->state == GP_BLOCK_LIVE)
                gp_export_revoke(block);
}

static CUresult export_block(struct gp_context *context, struct gp_block *block,
                             CUipcMemHandle *out)
{
    struct gp_pool *pool = &context->pool;
    if (gp_shim_flags.async_backend) {
        GP_SAY_ONCE("the driver cannot export stream-ordered memory by cudaIpcGetMemHandle; "
                    "turn off use_cuda_malloc_async_allocator");
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (gp_pool_is_stitched(pool)) {
        GP_SAY_ONCE("the driver cannot export virtual memory by cudaIpcGetMemHandle; turn off %s",
                    context->stream_ordered ? "serve_stream_ordered and allocate by cudaMalloc"
                                            : "use_virtual_memory_auto_growth");
        return CUDA_ERROR_INVALID_VALUE;
    }
    CUipcMemHandle handle = {0};
    CUresult result = gp_driver()->cuIpcGetMemHandle(&handle, block->chunk->span.addr);
    if (result != CUDA_SUCCESS)
        return result;

    if (gp_block_fills_chunk(block))
        gp_pool_export(pool, block);
    else
        result = issue_ticket(block, &handle);
    if (result == CUDA_SUCCESS)
        *out = handle;
    return result;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr addr)
{
    struct gp_block *block;
    struct gp_context *context = handle ? gp_context_owning(addr, &block) : NULL;
    if (!context)
        return gp_driver()->cuIpcGetMemHandle(handle, addr);

    block = gp_block_holding(&context->pool.arena, addr);
    CUresult result = block ? export_block(context, block, handle) : CUDA_ERROR_INVALID_VALUE;
    gp_context_unlock(context);
    if (result == CUDA_SUCCESS)
        gp_barriers_drain();
    return result;
}
