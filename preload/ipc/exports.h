/* The exporter's table of tickets (ticket.h). Callers hold the lock of the block's GPU. */
#pragma once

#include "driver/abi.h"
#include "pool/types.h"

/* Replaces the handle of the block's chunk with the block's ticket. */
CUresult gp_exports_issue_ticket(struct gp_block *block, CUipcMemHandle *handle);
/* These revoke page tickets too. */
void gp_exports_remove(struct gp_block *block);
void gp_exports_revoke_all(const struct gp_pool *pool);

/* The block is being freed, so its ticket, if it has one, must open no more. */
static inline void gp_exports_revoke(struct gp_block *block)
{
    if (GP_UNLIKELY(block->export_slot))
        gp_exports_remove(block);
}
