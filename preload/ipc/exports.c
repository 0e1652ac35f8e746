#include "ipc/exports.h"

#include "base/lock.h"
#include "base/message.h"
#include "ipc/page_exports.h"

#include <errno.h>
#include <string.h>

static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
static struct gp_export_entry *table;
static struct gp_shm_name table_name;
static uint32_t slots_used = 1, first_free; /* slot 0 stands for none */
static uint64_t serials;

/* 0, having said why, if there is none. */
static uint32_t take_slot(void)
{
    if (!table && !(table = gp_shm_create(GP_EXPORT_TABLE_BYTES, &table_name))) {
        GP_SAY_ONCE("cannot export a block that shares its chunk, for want of System V shared "
                    "memory (%s); GROWPOOL_ALLOCATOR_STRATEGY=passthrough keeps blocks whole",
                    strerror(errno));
        return 0;
    }
    uint32_t slot = first_free;
    if (slot)
        first_free = table[slot].next_free;
    else if (slots_used < GP_EXPORT_TABLE_SLOTS)
        slot = slots_used++;
    else
        GP_SAY_ONCE("too many exported blocks share chunks; "
                    "GROWPOOL_ALLOCATOR_STRATEGY=passthrough keeps blocks whole");
    return slot;
}

static void add_entry(struct gp_block *block, const CUipcMemHandle *chunk)
{
    block->export_slot = take_slot();
    if (!block->export_slot)
        return;
    struct gp_export_entry *entry = &table[block->export_slot];
    entry->chunk = *chunk;
    entry->offset = block->span.addr - block->chunk->span.addr;
    entry->size = block->requested;
    entry->chunk_kib = block->chunk->span.size / GP_KIB;
    entry->serial = ++serials;
    GP_SAY_ONCE("an exported block shares its chunk, so its importer needs growpool too; "
                "GROWPOOL_ALLOCATOR_STRATEGY=passthrough keeps blocks whole");
}

CUresult gp_exports_issue_ticket(struct gp_block *block, CUipcMemHandle *handle)
{
    gp_lock(&lock);
    if (!block->export_slot)
        add_entry(block, handle);
    uint32_t slot = block->export_slot;
    if (slot) {
        struct gp_ticket ticket = {GP_TICKET_MAGIC, table_name, table[slot].serial, slot, ""};
        memcpy(handle, &ticket, sizeof ticket);
    }
    gp_unlock(&lock);
    return slot ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

void gp_exports_remove(struct gp_block *block)
{
    if (block->chunk->purpose == GP_BASE_RANGE || block->chunk->purpose == GP_VIEW) {
        gp_page_exports_remove(block);
        return;
    }
    gp_lock(&lock);
    struct gp_export_entry *entry = &table[block->export_slot];
    entry->serial = 0;
    entry->next_free = first_free;
    first_free = block->export_slot;
    block->export_slot = 0;
    gp_unlock(&lock);
}

void gp_exports_revoke_all(const struct gp_pool *pool)
{
    for (const struct gp_chunk *chunk = gp_arena_first_chunk(&pool->arena); chunk;
         chunk = gp_chunk_next(chunk))
        for (struct gp_block *block = chunk->first; block; block = block->next)
            if (block->state == GP_BLOCK_LIVE)
                gp_exports_revoke(block);
}
