/*
 * The input flips bits of the sound replies to an importer of a stitched block. The open must give
 * a block that lies within the pages that it mapped, or an error; and either way leave nothing
 * behind. The socket and the driver are stand-ins.
 */
#include "fuzz.h"

#include "driver/driver.h"
#include "ipc/page_imports.h"
#include "ipc/page_socket.h"
#include "process/state.h"

#include <errno.h>
#include <poll.h>

#define RANGE (UINT64_C(1) << 40)

static const struct gp_page_layout sound = {2 * GP_MIB, 40, .offset = 4096, .size = 79 * GP_MIB};
static const uint8_t *input, *input_end;
static struct gp_page_request request;
static uint64_t reserved, mapped, descriptors;

static void flip(void *object, size_t size)
{
    for (size_t i = 0; i < size && input < input_end; i++)
        ((uint8_t *)object)[i] ^= *input++;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved */
int poll(struct pollfd *fds, nfds_t count, int timeout_ms)
{
    (void)fds, (void)timeout_ms;
    return (int)count;
}

int gp_page_socket_connect(uint64_t exporter, struct gp_page_socket *link)
{
    (void)exporter;
    *link = (struct gp_page_socket){.fd = -1};
    return 0;
}

void gp_page_socket_close(struct gp_page_socket *link)
{
    (void)link;
}

int gp_page_socket_send(const struct gp_page_socket *link, const void *message, size_t size,
                        const struct gp_page_batch *batch)
{
    (void)link, (void)batch;
    memcpy(&request, message, size);
    return 0;
}

int gp_page_socket_receive(const struct gp_page_socket *link, void *message, size_t size,
                           struct gp_page_batch *batch)
{
    struct gp_page_reply reply = {request, sound, CUDA_SUCCESS};
    uint8_t count = gp_min(request.count, GP_PAGE_BATCH);

    (void)link;
    if (request.first >= sound.count)
        reply.result = CUDA_ERROR_INVALID_VALUE;
    flip(&count, sizeof count);
    flip(&reply, sizeof reply);
    memcpy(message, &reply, size);
    batch->count = gp_min(count, GP_PAGE_BATCH);
    descriptors += batch->count;
    return 0;
}

void gp_page_batch_close(struct gp_page_batch *batch)
{
    descriptors -= batch->count;
    batch->count = 0;
}

static CUresult reserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr hint,
                        unsigned long long flags)
{
    (void)alignment, (void)hint, (void)flags;
    if (size == 0 || size > RANGE)
        return CUDA_ERROR_INVALID_VALUE;
    reserved = size;
    *out = RANGE;
    return CUDA_SUCCESS;
}

static CUresult free_range(CUdeviceptr addr, size_t size)
{
    must(addr == RANGE && size == reserved && mapped == 0);
    reserved = 0;
    return CUDA_SUCCESS;
}

static CUresult map(CUdeviceptr addr, size_t size, size_t offset, CUmemGenericAllocationHandle page,
                    unsigned long long flags)
{
    (void)offset, (void)page, (void)flags;
    if (size != sound.page)
        return CUDA_ERROR_INVALID_VALUE;
    must(addr == RANGE + mapped && size <= reserved - mapped);
    mapped += size;
    return CUDA_SUCCESS;
}

static CUresult unmap(CUdeviceptr addr, size_t size)
{
    must(addr == RANGE && size == mapped);
    mapped = 0;
    return CUDA_SUCCESS;
}

static CUresult import(CUmemGenericAllocationHandle *page, void *fd, CUmemAllocationHandleType type)
{
    (void)fd, (void)type;
    *page = 1;
    return CUDA_SUCCESS;
}

static CUresult release(CUmemGenericAllocationHandle page)
{
    (void)page;
    return CUDA_SUCCESS;
}

static CUresult grant(CUdeviceptr addr, size_t size, const CUmemAccessDesc *access, size_t count)
{
    (void)access, (void)count;
    must(addr == RANGE && size == mapped);
    return CUDA_SUCCESS;
}

const struct gp_driver *_Atomic gp_bound_driver = &(const struct gp_driver){
    .cuMemAddressReserve = reserve,
    .cuMemAddressFree = free_range,
    .cuMemMap = map,
    .cuMemUnmap = unmap,
    .cuMemImportFromShareableHandle = import,
    .cuMemRelease = release,
    .cuMemSetAccess = grant,
};

const struct gp_driver *gp_driver_bind(void)
{
    abort();
}

CUstreamCaptureMode gp_driver_relax(void)
{
    return CU_STREAM_CAPTURE_MODE_RELAXED;
}

void gp_driver_restore_mode(CUstreamCaptureMode mode)
{
    (void)mode;
}

bool gp_driver_check_free(CUresult result, uint64_t size)
{
    (void)size;
    return result == CUDA_SUCCESS;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct gp_extent block;
    struct gp_closing closing;
    CUdeviceptr addr;

    gp_shim_state = GP_SHIM_ACTIVE;
    input = data, input_end = data + size;
    if (gp_page_imports_open(&(struct gp_page_ticket){0}, (struct gp_importer){0}, &addr) ==
        CUDA_SUCCESS) {
        must(addr - RANGE < mapped && gp_page_imports_find(addr, &block));
        must(block.base == addr && block.size > 0 && block.size <= RANGE + mapped - addr);
        must(gp_page_imports_begin_close(addr, &closing) == CUDA_SUCCESS);
        gp_page_imports_end_close(&closing, true);
    } else {
        must(size > 0);
    }
    must(reserved == 0 && mapped == 0 && descriptors == 0);
    return 0;
}
