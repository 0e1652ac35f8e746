/*
 * The stitched blocks that have a page ticket (ticket.h), each with a copy of its pages' handles.
 * So importers are answered without the GPU's lock. A block is removed before it is freed, and a
 * page is exported only under the table's lock, so no handle here is ever stale.
 */
#pragma once

#include "ipc/page_socket.h"
#include "pool/arena.h"

struct gp_block_pages {
    struct gp_page_layout layout;
    CUmemGenericAllocationHandle handles[];
};

/* With the lock of the block's GPU held: */

/* Sets the block's `export_slot`. It takes over `pages`, which is from malloc(), or NULL. */
CUresult gp_page_exports_add(struct gp_block *block, struct gp_block_pages *pages);
void gp_page_exports_ticket(const struct gp_block *block, CUipcMemHandle *handle);
void gp_page_exports_remove(struct gp_block *block);

/* With no lock held: */

bool gp_page_exports_is_own(const struct gp_page_ticket *ticket);
/* Fills in the reply to `reply->request`. The caller closes the batch, which starts empty. */
void gp_page_exports_answer(struct gp_page_reply *reply, struct gp_page_batch *batch);
/* The process is exiting. Every ticket is stale from now on, and the driver is called no more. */
void gp_page_exports_end(void);
