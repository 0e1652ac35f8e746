#include "ipc/imports.h"

#include "base/lock.h"
#include "driver/driver.h"
#include "ipc/page_imports.h"
#include "process/state.h"

#include <stdlib.h>

struct import {
    struct import *next;
    struct gp_extent extent;
    CUdeviceptr chunk;
    size_t chunk_size;
    struct gp_ticket ticket;
    unsigned opens;
};

static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
static struct import *imports; /* newest first */
static atomic_bool any_imported;

/* NULL if the ticket is no ticket, or its exporter cannot be reached. */
static struct gp_export_entry *attach_table(const struct gp_ticket *ticket)
{
    if (memcmp(ticket->magic, GP_TICKET_MAGIC, sizeof ticket->magic) != 0 || !ticket->serial)
        return NULL;
    struct gp_export_entry *table = gp_shm_attach(ticket->table, GP_EXPORT_TABLE_BYTES);
    if (!table)
        GP_SAY_ONCE("cannot open an IPC handle: its exporter has exited, or is another user's, or "
                    "is in another IPC namespace; for those two, run the exporter with "
                    "GROWPOOL_ALLOCATOR_STRATEGY=passthrough");
    return table;
}

/* False if the exporter has freed the block; else `*result` has the driver's answer. */
static bool open_chunk(__typeof__(cuIpcOpenMemHandle_v2) *open, struct gp_export_entry *entry,
                       unsigned flags, struct import *opened, CUresult *result)
{
    if (entry->serial != opened->ticket.serial)
        return false;
    uint64_t offset = entry->offset, size = entry->size;
    opened->chunk_size = entry->chunk_kib * GP_KIB;
    *result = open(&opened->chunk, entry->chunk, flags);

    /* The exporter may have freed the block meanwhile, and filled the entry for another. */
    if (atomic_fetch_add(&entry->serial, 0) != opened->ticket.serial) {
        if (*result == CUDA_SUCCESS)
            gp_driver()->cuIpcCloseMemHandle(opened->chunk);
        return false;
    }
    opened->extent = (struct gp_extent){.base = opened->chunk + offset, .size = size};
    return true;
}

/* With the lock held. */
static bool remember(const struct import *opened)
{
    static uint64_t serials;

    struct import *import = imports;
    while (import && (import->extent.base != opened->extent.base ||
                      memcmp(&import->ticket, &opened->ticket, sizeof opened->ticket) != 0))
        import = import->next;
    if (!import) {
        if (!(import = malloc(sizeof *import)))
            return false;
        *import = *opened;
        import->extent.buffer_id = gp_buffer_id(GP_MAX_DEVICES, ++serials);
        import->next = imports;
        imports = import;
        any_imported = true;
    }
    import->opens++;
    return true;
}

CUresult gp_imports_open(__typeof__(cuIpcOpenMemHandle_v2) *open, CUdeviceptr *out,
                         CUipcMemHandle handle, unsigned flags)
{
    struct import opened = {0};
    CUresult result;

    memcpy(&opened.ticket, &handle, sizeof handle);
    struct gp_export_entry *table =
        out && gp_shim_state != GP_SHIM_OFF ? attach_table(&opened.ticket) : NULL;
    bool is_live = table && open_chunk(open, &table[opened.ticket.slot % GP_EXPORT_TABLE_SLOTS],
                                       flags, &opened, &result);
    if (table)
        gp_shm_detach(table);
    /* The driver gets a stale ticket too, and answers as it does for any made-up handle. */
    if (!is_live)
        return open(out, handle, flags);
    if (result != CUDA_SUCCESS)
        return result;
    gp_driver()->cuCtxGetCurrent(&opened.extent.context);

    gp_lock(&lock);
    bool remembered = remember(&opened);
    gp_unlock(&lock);
    if (!remembered) {
        gp_driver()->cuIpcCloseMemHandle(opened.chunk);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *out = opened.extent.base;
    return CUDA_SUCCESS;
}

static void drop(struct import **link)
{
    struct import *import = *link;
    *link = import->next;
    free(import);
}

/* With the lock held. Counts one close, and returns what the driver should close, or 0. */
static CUdeviceptr count_close(CUdeviceptr addr, struct import *closed)
{
    bool is_chunk = false;

    for (struct import **link = &imports; *link; link = &(*link)->next) {
        is_chunk |= (*link)->chunk == addr;
        if ((*link)->extent.base == addr) {
            *closed = **link;
            if (--(*link)->opens == 0)
                drop(link);
            return closed->chunk;
        }
    }
    /* Closing a chunk's first block twice must not unmap its neighbours. */
    return is_chunk ? 0 : addr;
}

CUresult gp_imports_close(CUdeviceptr addr)
{
    if (!any_imported)
        return gp_driver()->cuIpcCloseMemHandle(addr);

    struct import closed = {0};
    gp_lock(&lock);
    CUdeviceptr target = count_close(addr, &closed);
    gp_unlock(&lock);

    /* Without the lock, since unmapping waits for the GPU. */
    CUresult result = target ? gp_driver()->cuIpcCloseMemHandle(target) : CUDA_ERROR_INVALID_VALUE;
    if (result != CUDA_SUCCESS && closed.chunk) {
        closed.opens = 0;
        gp_lock(&lock);
        remember(&closed);
        gp_unlock(&lock);
    }
    return result;
}

/* With the lock held. */
static struct import *import_around(uint64_t addr)
{
    struct import *import = imports;
    while (import && addr - import->extent.base >= import->extent.size)
        import = import->next;
    return import;
}

bool gp_imports_find(uint64_t addr, struct gp_extent *extent)
{
    if (gp_page_imports_find(addr, extent))
        return true;
    if (!atomic_load_explicit(&any_imported, memory_order_acquire))
        return false;

    gp_lock(&lock);
    const struct import *import = import_around(addr);
    bool found = import != NULL;
    if (import)
        *extent = import->extent;
    for (import = imports; import && !found; import = import->next)
        found = addr - import->chunk < import->chunk_size;
    gp_unlock(&lock);
    return found;
}

void gp_imports_set_sync_memops(uint64_t addr, bool value)
{
    gp_page_imports_set_sync_memops(addr, value);
    gp_lock(&lock);
    struct import *import = import_around(addr);
    if (import)
        import->extent.sync_memops = value;
    gp_unlock(&lock);
}

void gp_imports_forget(CUcontext context)
{
    gp_page_imports_forget(context);
    gp_lock(&lock);
    for (struct import **link = &imports; *link;) {
        if ((*link)->extent.context == context)
            drop(link);
        else
            link = &(*link)->next;
    }
    gp_unlock(&lock);
}
