#include "ipc/page_imports.h"

#include "base/lock.h"
#include "driver/driver.h"
#include "ipc/page_client.h"
#include "process/state.h"

#include <stdlib.h>

struct import {
    struct gp_span span; /* first; of its pages */
    struct gp_page_ticket ticket;
    struct gp_extent extent;
    CUdevice device;
    uint64_t peers; /* the devices that have been offered access, a bit each */
    unsigned opens; /* 0 while its last close waits for the GPU */
    struct import *next_forgotten;
};

static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
static struct gp_span *imports;
static atomic_bool any_imported;

#define EACH_IMPORT(import)                                                                        \
    for (struct import * (import) = (struct import *)gp_spans_first(imports); import;              \
         (import) = (struct import *)gp_spans_next(&(import)->span))

/* A forked child may have the lock from a thread that it lacks. */
static bool has_imports(void)
{
    return atomic_load_explicit(&any_imported, memory_order_acquire) && gp_shim_active();
}

/* With the lock held. */
static struct import *import_around(uint64_t addr)
{
    return (struct import *)gp_spans_containing(imports, addr);
}

static CUresult grant(const struct gp_span *span, CUdevice device)
{
    CUmemAccessDesc access = {
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
        .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    };
    return gp_driver()->cuMemSetAccess(span->addr, span->size, &access, 1);
}

static void unmap(const struct gp_span *span)
{
    CUstreamCaptureMode mode = gp_driver_relax();
    if (gp_driver_check_free(gp_driver()->cuMemUnmap(span->addr, span->size), span->size))
        gp_driver()->cuMemAddressFree(span->addr, span->size);
    gp_driver_restore_mode(mode);
}

static CUresult map(struct import *import, const struct gp_page_layout *layout)
{
    CUdeviceptr range;
    uint64_t size = layout->count * layout->page;

    CUresult result = gp_driver()->cuMemAddressReserve(&range, size, 0, 0, 0);
    if (result != CUDA_SUCCESS)
        return result;
    if ((result = gp_page_client_map(&import->ticket, layout, range)) != CUDA_SUCCESS) {
        gp_driver()->cuMemAddressFree(range, size);
        return result;
    }
    import->span = (struct gp_span){.addr = range, .size = size};
    import->extent.base = range + layout->offset;
    import->extent.size = layout->size;

    result = grant(&import->span, import->device);
    if (result != CUDA_SUCCESS)
        unmap(&import->span);
    /* The pages are on a device that this one cannot reach. */
    return result == CUDA_ERROR_INVALID_DEVICE ? CUDA_ERROR_PEER_ACCESS_UNSUPPORTED : result;
}

/* With the lock held. False unless the context has the block open. */
static bool open_again(const struct gp_page_ticket *ticket, CUcontext context, CUdeviceptr *out)
{
    EACH_IMPORT (import) {
        if (import->opens > 0 && import->extent.context == context &&
            memcmp(&import->ticket, ticket, sizeof *ticket) == 0) {
            import->opens++;
            *out = import->extent.base;
            return true;
        }
    }
    return false;
}

/* False if another thread has opened the block meanwhile, so that `import` is not needed. */
static bool remember(struct import *import, CUdeviceptr *out)
{
    static uint64_t serials;

    gp_lock(&lock);
    bool is_first = !open_again(&import->ticket, import->extent.context, out);
    if (is_first) {
        import->extent.buffer_id = gp_buffer_id(GP_MAX_DEVICES + 1, ++serials);
        gp_spans_insert_by_address(&imports, &import->span);
        any_imported = true;
        *out = import->extent.base;
    }
    gp_unlock(&lock);
    return is_first;
}

CUresult gp_page_imports_open(const struct gp_page_ticket *ticket, struct gp_importer importer,
                              CUdeviceptr *out)
{
    /* Also for a block that is open here: if it has been freed, its bytes are another's. */
    struct gp_page_layout layout;
    CUresult result = gp_page_client_describe(ticket, &layout);
    if (result != CUDA_SUCCESS)
        return result;

    gp_lock(&lock);
    bool is_open = open_again(ticket, importer.context, out);
    gp_unlock(&lock);
    if (is_open)
        return CUDA_SUCCESS;

    struct import *import = malloc(sizeof *import);
    if (!import)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *import = (struct import){
        .ticket = *ticket,
        .extent.context = importer.context,
        .device = importer.device,
        .opens = 1,
    };
    CUstreamCaptureMode mode = gp_driver_relax();
    result = map(import, &layout);
    gp_driver_restore_mode(mode);
    if (result == CUDA_SUCCESS && remember(import, out))
        return CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        unmap(&import->span);
    free(import);
    return result;
}

CUresult gp_page_imports_begin_close(CUdeviceptr addr, struct gp_closing *closing)
{
    gp_lock(&lock);
    struct import *import = import_around(addr);
    bool is_open = import && import->extent.base == addr && import->opens > 0;
    if (is_open) {
        import->opens--;
        *closing = (struct gp_closing){
            .is_last = import->opens == 0,
            .importer = {import->extent.context, import->device},
            .addr = addr,
            .buffer_id = import->extent.buffer_id,
        };
    }
    gp_unlock(&lock);
    return is_open ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* With the lock held. Once a context is gone, another block may have the address. */
static struct import *import_of(const struct gp_closing *closing)
{
    struct import *import = import_around(closing->addr);
    return import && import->extent.buffer_id == closing->buffer_id ? import : NULL;
}

bool gp_page_imports_is_mapped(const struct gp_closing *closing)
{
    gp_lock(&lock);
    bool is_mapped = import_of(closing) != NULL;
    gp_unlock(&lock);
    return is_mapped;
}

void gp_page_imports_end_close(const struct gp_closing *closing, bool has_waited)
{
    gp_lock(&lock);
    struct import *import = import_of(closing);
    if (import && has_waited)
        gp_spans_remove(&imports, &import->span);
    else if (import)
        import->opens = 1;
    gp_unlock(&lock);

    if (import && has_waited) {
        unmap(&import->span);
        free(import);
    }
}

CUresult gp_page_imports_share(CUcontext context, CUdevice peer)
{
    uint64_t device = UINT64_C(1) << peer;
    CUresult result = CUDA_SUCCESS;

    if (!has_imports())
        return CUDA_SUCCESS;
    CUstreamCaptureMode mode = gp_driver_relax();
    gp_lock(&lock);
    EACH_IMPORT (import) {
        if (import->extent.context != context || import->peers & device)
            continue;
        if (gp_is_transient_error(result = grant(&import->span, peer)))
            break;
        import->peers |= device;
    }
    gp_unlock(&lock);
    gp_driver_restore_mode(mode);
    return gp_is_transient_error(result) ? result : CUDA_SUCCESS;
}

bool gp_page_imports_overlap(uint64_t addr, uint64_t size)
{
    if (!has_imports())
        return false;

    gp_lock(&lock);
    const struct gp_span *next = gp_spans_from(imports, addr);
    bool overlaps = import_around(addr) || (next && next->addr - addr < size);
    gp_unlock(&lock);
    return overlaps;
}

bool gp_page_imports_find(uint64_t addr, struct gp_extent *extent)
{
    if (!has_imports())
        return false;

    gp_lock(&lock);
    const struct import *import = import_around(addr);
    if (import && addr - import->extent.base < import->extent.size) {
        *extent = import->extent;
        extent->may_be_spilled = true;
        extent->device = import->device;
    }
    gp_unlock(&lock);
    return import != NULL;
}

void gp_page_imports_set_sync_memops(uint64_t addr, bool value)
{
    if (!has_imports())
        return;

    gp_lock(&lock);
    struct import *import = import_around(addr);
    if (import)
        import->extent.sync_memops = value;
    gp_unlock(&lock);
}

static void *unmap_all(void *first)
{
    for (struct import *import = first, *next; import; import = next) {
        next = import->next_forgotten;
        unmap(&import->span);
        free(import);
    }
    return NULL;
}

/* Unlike the driver's imports, virtual memory does not go with its context. */
void gp_page_imports_forget(CUcontext context)
{
    struct import *forgotten = NULL;
    pthread_t thread;

    if (!has_imports())
        return;
    gp_lock(&lock);
    EACH_IMPORT (import) {
        if (import->extent.context == context) {
            import->next_forgotten = forgotten;
            forgotten = import;
        }
    }
    for (struct import *import = forgotten; import; import = import->next_forgotten)
        gp_spans_remove(&imports, &import->span);
    gp_unlock(&lock);

    /* This thread's current context may be the dead one, so a thread with none makes the calls. */
    if (forgotten && pthread_create(&thread, NULL, unmap_all, forgotten) == 0)
        pthread_join(thread, NULL);
    else
        unmap_all(forgotten);
}
