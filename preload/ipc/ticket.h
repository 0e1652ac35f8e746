/*
 * CUDA IPC for pooled blocks. The driver's handle names a whole chunk, so it serves only a block
 * that fills one. For any other, the job gets a ticket: 64 bytes that the driver refuses to open,
 * and that lead an importer's shim to the chunk's handle and the block's place in it. Those are
 * kept in the exporter's directory, a shared segment (base/shm.h) that dies with it.
 */
#pragma once

#include "base/shm.h"
#include "ipc/extent.h"
#include "pool/pool.h"

#include <stdatomic.h>

#define GP_TICKET_MAGIC "growpl1"

struct gp_ticket {
    char magic[8];
    struct gp_shm_name directory;
    uint64_t serial;
    uint32_t slot;
    char zeros[28]; /* where the driver looks for its own object handles */
};
_Static_assert(sizeof(struct gp_ticket) == sizeof(CUipcMemHandle), "a ticket passes for a handle");

struct gp_listing {
    atomic_uint_fast64_t serial; /* 0 once the block is freed; never the same twice */
    CUipcMemHandle chunk;
    uint64_t offset, size;
    uint32_t next_vacant;
};

#define GP_DIRECTORY_SLOTS (1 << 20)
#define GP_DIRECTORY_BYTES (GP_DIRECTORY_SLOTS * sizeof(struct gp_listing))

/* export.c, with the GPU's lock held: the block's ticket will open no more. */
void gp_export_withdraw(struct gp_block *block);
void gp_exports_revoke_all(const struct gp_pool *pool);

static inline void gp_export_revoke(struct gp_block *block)
{
    if (GP_UNLIKELY(block->export_slot))
        gp_export_withdraw(block);
}

/* import.c: fills `extent` if `addr` is in a block that was opened by ticket. */
void gp_import_around(uint64_t addr, struct gp_extent *extent);
void gp_imports_forget(CUcontext context);
