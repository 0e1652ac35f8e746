/*
 * The importer's side of ipc.h. Each open and close of a block is one open and close of its chunk,
 * and the driver counts those, so the chunk stays mapped until its last block is closed.
 */
#include "driver/driver.h"
#include "ipc/ticket.h"
#include "startup.h"

#include <pthread.h>
#include <stdlib.h>

struct import {
    struct import *next;
    struct gp_extent extent;
    CUdeviceptr chunk;
    struct gp_ticket ticket;
    unsigned opens;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct import *imports; /* newest first */
static atomic_bool any_imported;

static bool read_listing(const struct gp_ticket *ticket, struct gp_listing *copy)
{
    struct gp_listing *directory = gp_shm_attach(ticket->directory, GP_DIRECTORY_BYTES);
    if (!directory) {
        GP_SAY_ONCE("cannot open an IPC handle: its exporter has exited, or is another user's, or "
                    "is in another IPC namespace; for those two, run the exporter with "
                    "GROWPOOL_ALLOCATOR_STRATEGY=passthrough");
        return false;
    }
    struct gp_listing *listing = &directory[ticket->slot % GP_DIRECTORY_SLOTS];
    bool valid = ticket->serial && listing->serial == ticket->serial;
    if (valid) {
        copy->chunk = listing->chunk;
        copy->offset = listing->offset;
        copy->size = listing->size;
        /* The exporter may have freed the block, and used its slot again, while we copied. */
        valid = atomic_fetch_add(&listing->serial, 0) == ticket->serial;
    }
    gp_shm_detach(directory);
    return valid;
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

static CUresult open_handle(CUresult (*open)(CUdeviceptr *, CUipcMemHandle, unsigned),
                            CUdeviceptr *out, CUipcMemHandle handle, unsigned flags)
{
    struct import opened = {0};
    struct gp_listing listing;

    /* The driver gets a stale ticket too, and answers as it does for any stale handle. */
    memcpy(&opened.ticket, &handle, sizeof handle);
    if (!out || gp_shim_state == GP_SHIM_OFF ||
        memcmp(opened.ticket.magic, GP_TICKET_MAGIC, sizeof opened.ticket.magic) != 0 ||
        !read_listing(&opened.ticket, &listing))
        return open(out, handle, flags);

    CUresult result = open(&opened.chunk, listing.chunk, flags);
    if (result != CUDA_SUCCESS)
        return result;
    opened.extent = (struct gp_extent){.base = opened.chunk + listing.offset, .size = listing.size};
    gp_driver()->cuCtxGetCurrent(&opened.extent.context);

    pthread_mutex_lock(&lock);
    bool remembered = remember(&opened);
    pthread_mutex_unlock(&lock);
    if (!remembered) {
        gp_driver()->cuIpcCloseMemHandle(opened.chunk);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *out = opened.extent.base;
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *out, CUipcMemHandle handle, unsigned flags)
{
    return open_handle(gp_driver()->cuIpcOpenMemHandle, out, handle, flags);
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *out, CUipcMemHandle handle, unsigned flags)
{
    return open_handle(gp_driver()->cuIpcOpenMemHandle_v2, out, handle, flags);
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

CUresult cuIpcCloseMemHandle(CUdeviceptr addr)
{
    if (!any_imported)
        return gp_driver()->cuIpcCloseMemHandle(addr);

    struct import closed = {0};
    pthread_mutex_lock(&lock);
    CUdeviceptr target = count_close(addr, &closed);
    pthread_mutex_unlock(&lock);

    /* Without the lock, since unmapping waits for the GPU. */
    CUresult result = target ? gp_driver()->cuIpcCloseMemHandle(target) : CUDA_ERROR_INVALID_VALUE;
    if (result != CUDA_SUCCESS && closed.chunk) {
        closed.opens = 0;
        pthread_mutex_lock(&lock);
        remember(&closed);
        pthread_mutex_unlock(&lock);
    }
    return result;
}

void gp_import_around(uint64_t addr, struct gp_extent *extent)
{
    if (!atomic_load_explicit(&any_imported, memory_order_acquire))
        return;

    pthread_mutex_lock(&lock);
    const struct import *import = imports;
    while (import && addr - import->extent.base >= import->extent.size)
        import = import->next;
    if (import)
        *extent = import->extent;
    pthread_mutex_unlock(&lock);
}

void gp_imports_forget(CUcontext context)
{
    pthread_mutex_lock(&lock);
    for (struct import **link = &imports; *link;) {
        if ((*link)->extent.context == context)
            drop(link);
        else
            link = &(*link)->next;
    }
    pthread_mutex_unlock(&lock);
}
