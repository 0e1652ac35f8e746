/*
 * The blocks that this process has opened by ticket (ticket.h). Each open or close of a block is
 * one open or close of its chunk. The driver counts those, so the chunk stays mapped until its last
 * block is closed.
 */
#pragma once

#include "ipc/extent.h"

/* These take the driver's own handles and pointers too. Call them with no lock held. */
CUresult gp_imports_open(__typeof__(cuIpcOpenMemHandle_v2) *open, CUdeviceptr *out,
                         CUipcMemHandle handle, unsigned flags);
CUresult gp_imports_close(CUdeviceptr addr);

/* The rest cover the blocks of page_imports.h too. */

/* Whether `addr` is in the chunk of one of the blocks. Fills `extent` if it is in the block too. */
bool gp_imports_find(uint64_t addr, struct gp_extent *extent);
/* Does nothing unless `addr` is in one of the blocks. */
void gp_imports_set_sync_memops(uint64_t addr, bool value);
/* The context is gone, and its mappings with it. */
void gp_imports_forget(CUcontext context);
