/*
 * The stitched blocks that this process has opened by page ticket (ticket.h). Each has a range of
 * addresses to itself, with all the pages that it touches. As with the driver, a context maps a
 * block once, and counts its opens.
 */
#pragma once

#include "ipc/extent.h"
#include "ipc/ticket.h"

struct gp_importer {
    CUcontext context;
    CUdevice device;
};

/* Call with no lock held, and cancellation off. */
CUresult gp_page_imports_open(const struct gp_page_ticket *ticket, struct gp_importer importer,
                              CUdeviceptr *out);

struct gp_closing {
    bool is_last;
    struct gp_importer importer;
    uint64_t addr, buffer_id;
};

/* Counts a close. After the last, the caller waits for the GPU, and then ends the close. */
CUresult gp_page_imports_begin_close(CUdeviceptr addr, struct gp_closing *closing);
/* False if the block has gone with its context meanwhile. */
bool gp_page_imports_is_mapped(const struct gp_closing *closing);
/* Unmaps the block; or, unless `has_waited`, leaves it open. */
void gp_page_imports_end_close(const struct gp_closing *closing, bool has_waited);

/* Gives a peer's device access to the context's blocks, except those that it cannot reach. */
CUresult gp_page_imports_share(CUcontext context, CUdevice peer);
/* Whether any of the addresses is in a block's pages. */
bool gp_page_imports_overlap(uint64_t addr, uint64_t size);

/* For the calls of imports.h that have these names. */
bool gp_page_imports_find(uint64_t addr, struct gp_extent *extent);
void gp_page_imports_set_sync_memops(uint64_t addr, bool value);
void gp_page_imports_forget(CUcontext context);
