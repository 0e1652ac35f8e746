#include "ipc/page_exports.h"

#include "base/lock.h"
#include "base/message.h"
#include "driver/driver.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/random.h>

struct page_export {
    uint64_t secret[2];
    struct gp_block_pages *pages;
};

static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
static struct gp_map by_slot;
static uint32_t last_slot;
static _Atomic uint64_t own_name; /* 0 until the first export */
static atomic_bool has_ended;

static bool draw(void *bytes, size_t size)
{
    if (getrandom(bytes, size, 0) == (ssize_t)size)
        return true;
    GP_SAY_ONCE("cannot export a stitched block, for want of random bytes (%s); turn off "
                "use_virtual_memory_auto_growth",
                strerror(errno));
    return false;
}

static bool choose_name(void)
{
    uint64_t name;

    if (!own_name && draw(&name, sizeof name))
        atomic_compare_exchange_strong(&own_name, &(uint64_t){0}, name | 1);
    return own_name != 0;
}

static CUresult insert(struct gp_block *block, struct page_export *entry)
{
    if (!choose_name() || !draw(entry->secret, sizeof entry->secret))
        return CUDA_ERROR_MAP_FAILED;

    gp_lock(&lock);
    bool has_room = gp_map_reserve(&by_slot);
    if (has_room) {
        while (++last_slot == 0 || gp_map_get(&by_slot, last_slot))
            continue;
        gp_map_add(&by_slot, last_slot, entry);
        block->export_slot = last_slot;
    }
    gp_unlock(&lock);
    return has_room ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult gp_page_exports_add(struct gp_block *block, struct gp_block_pages *pages)
{
    struct page_export *entry = pages ? malloc(sizeof *entry) : NULL;
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;

    if (entry) {
        entry->pages = pages;
        result = insert(block, entry);
    }
    if (result != CUDA_SUCCESS) {
        free(pages);
        free(entry);
    }
    return result;
}

void gp_page_exports_ticket(const struct gp_block *block, CUipcMemHandle *handle)
{
    struct gp_page_ticket ticket = {GP_PAGE_TICKET_MAGIC, own_name, .slot = block->export_slot};

    gp_lock(&lock);
    const struct page_export *entry = gp_map_get(&by_slot, block->export_slot);
    memcpy(ticket.secret, entry->secret, sizeof ticket.secret);
    gp_unlock(&lock);
    memcpy(handle, &ticket, sizeof ticket);
}

void gp_page_exports_remove(struct gp_block *block)
{
    gp_lock(&lock);
    struct page_export *entry = gp_map_remove(&by_slot, block->export_slot);
    gp_unlock(&lock);
    block->export_slot = 0;
    free(entry->pages);
    free(entry);
}

bool gp_page_exports_is_own(const struct gp_page_ticket *ticket)
{
    return own_name && ticket->exporter == own_name;
}

/* With the lock held. NULL if the ticket is stale, or made up. */
static const struct gp_block_pages *pages_of(const struct gp_page_ticket *ticket)
{
    const struct page_export *entry = has_ended ? NULL : gp_map_get(&by_slot, ticket->slot);
    if (!entry || ((entry->secret[0] ^ ticket->secret[0]) | (entry->secret[1] ^ ticket->secret[1])))
        return NULL;
    return entry->pages;
}

/* With the lock held. Adds the next page that the request wants, if there is one. */
static CUresult answer_in_part(struct gp_page_reply *reply, struct gp_page_batch *batch)
{
    const struct gp_page_request *request = &reply->request;
    const struct gp_block_pages *pages = pages_of(&request->ticket);
    int fd = -1;

    if (!pages || request->count > gp_excess(pages->layout.count, request->first))
        return CUDA_ERROR_INVALID_VALUE;
    reply->layout = pages->layout;
    if (request->count == 0)
        return CUDA_SUCCESS;

    CUresult result = gp_driver()->cuMemExportToShareableHandle(
        &fd, pages->handles[request->first + batch->count],
        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    if (result == CUDA_SUCCESS) {
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        batch->fds[batch->count++] = fd;
        return CUDA_SUCCESS;
    }
    if (batch->count == 0)
        GP_SAY_ONCE("the driver cannot export a page for another process (CUDA error %d); this "
                    "process may be out of descriptors",
                    result);
    return CUDA_ERROR_MAP_FAILED;
}

/* The lock is taken for each page, since a free waits for it with the GPU's lock held. */
void gp_page_exports_answer(struct gp_page_reply *reply, struct gp_page_batch *batch)
{
    CUresult result;

    do {
        gp_lock(&lock);
        result = answer_in_part(reply, batch);
        gp_unlock(&lock);
    } while (result == CUDA_SUCCESS && batch->count < gp_min(reply->request.count, GP_PAGE_BATCH));

    if (result == CUDA_ERROR_INVALID_VALUE)
        gp_page_batch_close(batch);
    /* A process that is short of descriptors sends those that it could get. */
    reply->result = batch->count > 0 ? CUDA_SUCCESS : result;
}

void gp_page_exports_end(void)
{
    has_ended = true;
    if (gp_lock_within(&lock, 1))
        gp_unlock(&lock);
}
