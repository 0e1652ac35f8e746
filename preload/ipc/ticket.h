/*
 * CUDA IPC for pooled blocks. The driver's handle names a whole chunk, so it serves only a block
 * that fills one. For any other block the job gets a ticket: 64 bytes that the driver refuses to
 * open. An importer's shim looks the ticket up in the exporter's table, which is in shared memory
 * (base/shm.h), and there finds the chunk's handle and the block's offset.
 *
 * The driver has no handle for virtual memory, so a stitched block gets a *page ticket*. With that
 * the importer asks the exporter for the descriptors of the block's pages (page_socket.h).
 */
#pragma once

#include "base/shm.h"
#include "driver/abi.h"

#include <stdatomic.h>
#include <string.h>

#define GP_TICKET_MAGIC "growpl1"

struct gp_ticket {
    char magic[8];
    struct gp_shm_name table;
    uint64_t serial;
    uint32_t slot;
    char zeros[28]; /* where the driver looks for its own object handles */
};
_Static_assert(sizeof(struct gp_ticket) == sizeof(CUipcMemHandle), "a ticket passes for a handle");

struct gp_export_entry {
    atomic_uint_fast64_t serial; /* 0 once the block is freed; never the same twice */
    CUipcMemHandle chunk;
    uint64_t offset, size;
    uint32_t next_free;
    uint32_t chunk_kib; /* rounded down; 0 from an older exporter */
};

#define GP_EXPORT_TABLE_SLOTS (1 << 20)
#define GP_EXPORT_TABLE_BYTES (GP_EXPORT_TABLE_SLOTS * sizeof(struct gp_export_entry))

#define GP_PAGE_TICKET_MAGIC "growpg1" /* it changes with the messages of page_socket.h */

struct gp_page_ticket {
    char magic[8];
    uint64_t exporter;  /* names its socket, which anyone can list */
    uint64_t secret[2]; /* random, and the block's own */
    uint32_t slot;
    char zeros[28];
};
_Static_assert(sizeof(struct gp_page_ticket) == sizeof(CUipcMemHandle), "it passes for a handle");

static inline bool gp_as_page_ticket(const CUipcMemHandle *handle, struct gp_page_ticket *ticket)
{
    memcpy(ticket, handle, sizeof *ticket);
    return memcmp(ticket->magic, GP_PAGE_TICKET_MAGIC, sizeof ticket->magic) == 0;
}
