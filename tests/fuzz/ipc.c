/*
 * The input flips bits of a sound IPC ticket, and of a sound request for a stitched block's pages.
 * Each must then get its own block or an error. The shared table and the driver are stand-ins, and
 * there is no socket, so a damaged name leads to no other process.
 */
#include "fuzz.h"

#include "driver/driver.h"
#include "ipc/imports.h"
#include "ipc/page_exports.h"
#include "ipc/ticket.h"

#include <sys/mman.h>

#define CHUNK    (UINT64_C(1) << 40)
#define OFFSET   4096
#define SLOT     5
#define PAGES    40
#define FIRST_FD (1 << 30) /* stands for the first page's descriptor; none is this high */

static const struct gp_ticket sound = {GP_TICKET_MAGIC, {1234, 56}, .serial = 78, .slot = SLOT};
static struct gp_export_entry *table;
static int opens;

void *gp_shm_attach(struct gp_shm_name name, size_t bytes)
{
    (void)bytes;
    return name.id == sound.table.id && name.nonce == sound.table.nonce ? table : NULL;
}

void gp_shm_detach(void *contents)
{
    must(contents == table);
}

void gp_page_batch_close(struct gp_page_batch *batch)
{
    batch->count = 0;
}

static CUresult open_chunk(CUdeviceptr *out, CUipcMemHandle handle, unsigned flags)
{
    (void)flags;
    if (memcmp(&handle, &table[SLOT].chunk, sizeof handle) != 0)
        return CUDA_ERROR_INVALID_VALUE;
    opens++;
    *out = CHUNK;
    return CUDA_SUCCESS;
}

static CUresult close_chunk(CUdeviceptr addr)
{
    must(addr == CHUNK);
    opens--;
    return CUDA_SUCCESS;
}

static CUresult get_context(CUcontext *context)
{
    *context = NULL;
    return CUDA_SUCCESS;
}

static CUresult export_page(void *fd, CUmemGenericAllocationHandle page,
                            CUmemAllocationHandleType type, unsigned long long flags)
{
    (void)type, (void)flags;
    *(int *)fd = FIRST_FD + (int)page;
    return CUDA_SUCCESS;
}

const struct gp_driver *_Atomic gp_bound_driver = &(const struct gp_driver){
    .cuIpcCloseMemHandle = close_chunk,
    .cuCtxGetCurrent = get_context,
    .cuMemExportToShareableHandle = export_page,
};

static void flip(void *object, size_t object_size, const uint8_t *data, size_t size)
{
    for (size_t i = 0; i < gp_min(object_size, size); i++)
        ((uint8_t *)object)[i] ^= data[i];
}

static void check_ticket(const uint8_t *data, size_t size)
{
    union {
        struct gp_ticket ticket;
        CUipcMemHandle handle;
    } damaged = {sound};
    CUdeviceptr addr;

    if (!table) {
        table = calloc(1, GP_EXPORT_TABLE_BYTES);
        must(table != NULL);
        table[SLOT] = (struct gp_export_entry){sound.serial, {"a chunk"}, OFFSET, .size = 512};
    }
    flip(&damaged, sizeof damaged, data, size);
    bool is_sound = memcmp(&damaged, &sound, offsetof(struct gp_ticket, slot)) == 0 &&
                    damaged.ticket.slot % GP_EXPORT_TABLE_SLOTS == SLOT;
    if (memcmp(&damaged, &table[SLOT].chunk, sizeof damaged) == 0)
        return; /* it has become the driver's own handle */
    must((gp_imports_open(open_chunk, &addr, damaged.handle, 1) == CUDA_SUCCESS) == is_sound);
    must(!is_sound || (addr == CHUNK + OFFSET && gp_imports_close(addr) == CUDA_SUCCESS));
    must(opens == 0);
}

static struct gp_page_ticket export_pages(struct gp_block *block)
{
    struct gp_block_pages *pages = malloc(sizeof *pages + PAGES * sizeof *pages->handles);
    struct gp_page_ticket ticket;
    CUipcMemHandle handle;

    must(pages != NULL);
    pages->layout = (struct gp_page_layout){2 * GP_MIB, .count = PAGES};
    for (int i = 0; i < PAGES; i++)
        pages->handles[i] = i;
    must(gp_page_exports_add(block, pages) == CUDA_SUCCESS);
    gp_page_exports_ticket(block, &handle);
    must(gp_as_page_ticket(&handle, &ticket));
    return ticket;
}

static void check_request(const uint8_t *data, size_t size)
{
    struct gp_block block = {0};
    struct gp_page_ticket ticket = export_pages(&block);
    struct gp_page_reply reply = {.request = {ticket, 0, PAGES}};
    const struct gp_page_request *request = &reply.request;
    struct gp_page_batch batch = {0};

    flip(&reply.request, sizeof reply.request, data, size);
    bool is_sound = memcmp(request->ticket.secret, ticket.secret, sizeof ticket.secret) == 0 &&
                    request->ticket.slot == ticket.slot &&
                    (request->count == 0 ||
                     (request->first < PAGES && request->count <= PAGES - request->first));
    gp_page_exports_answer(&reply, &batch);
    must((reply.result == CUDA_SUCCESS) == is_sound);
    must(batch.count == (is_sound ? gp_min(request->count, GP_PAGE_BATCH) : 0));
    for (size_t i = 0; i < batch.count; i++)
        must(batch.fds[i] == FIRST_FD + (int)(request->first + i));
    gp_page_exports_remove(&block);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_ticket(data, size);
    check_request(data, size);
    return 0;
}
