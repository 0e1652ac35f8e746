#include "device/backend.h"

#include "base/cancel.h"
#include "device/peers.h"
#include "driver/context.h"
#include "process/state.h"
#include "process/stopwatch.h"

/* The bytes of host pages that the process has, for all its devices. */
static _Atomic uint64_t pinned;

/* Driver calls that the pool makes are timed, cannot be cancelled, and disturb no capture. */
struct internal_call {
    struct gp_cancel_guard guard;
    CUstreamCaptureMode mode;
    uint64_t start;
};

static struct internal_call begin_call(void)
{
    return (struct internal_call){gp_cancel_guard_begin(), gp_driver_relax(), gp_stopwatch_start()};
}

static void end_call(struct internal_call call)
{
    gp_stopwatch_stop(call.start, &gp_driver_ns);
    gp_driver_restore_mode(call.mode);
    gp_cancel_guard_end(&call.guard);
}

CUresult gp_backend_stream(struct gp_backend *backend, CUstream *stream)
{
    CUresult result = CUDA_SUCCESS;
    if (!backend->stream)
        result = gp_driver()->cuStreamCreate(&backend->stream, CU_STREAM_NON_BLOCKING);
    *stream = backend->stream;
    return result;
}

CUresult gp_backend_share(struct gp_backend *backend, CUdevice peer)
{
    CUmemAccessDesc access = {
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = peer},
        .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    };
    if (backend->async_pool)
        return gp_driver()->cuMemPoolSetAccess(backend->async_pool, &access, 1);
    return gp_vmm_share(&backend->vmm, backend->pool, peer, true);
}

static void share_with_peers(struct gp_backend *backend)
{
    struct gp_peer peers[GP_PEERS_MAX];
    for (size_t i = gp_peers_of(backend->context, peers); i-- > 0;)
        gp_backend_share(backend, peers[i].device);
}

/* A pool of our own, so that the attributes of the job's default pool stay the job's. */
static CUresult create_async_pool(struct gp_backend *backend)
{
    CUmemPoolProps properties = {
        .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = backend->gpu->ledger.device},
    };
    CUresult result = gp_driver()->cuMemPoolCreate(&backend->async_pool, &properties);
    if (result != CUDA_SUCCESS)
        return result;

    cuuint64_t keep = UINT64_MAX;
    gp_driver()->cuMemPoolSetAttribute(backend->async_pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                                       &keep);
    share_with_peers(backend);
    return CUDA_SUCCESS;
}

static CUresult allocate_async(struct gp_backend *backend, uint64_t size, CUdeviceptr *addr)
{
    CUstream stream;
    CUresult result = gp_backend_stream(backend, &stream);
    if (result == CUDA_SUCCESS && !backend->async_pool)
        result = create_async_pool(backend);
    if (result == CUDA_SUCCESS)
        result = gp_driver()->cuMemAllocFromPoolAsync(addr, size, backend->async_pool, stream);
    if (result != CUDA_SUCCESS)
        return result;

    /* cudaMalloc's memory is good on every stream at once. */
    result = gp_driver()->cuStreamSynchronize(stream);
    if (result != CUDA_SUCCESS)
        gp_driver()->cuMemFree_v2(*addr);
    return result;
}

struct piece {
    struct gp_backend *backend;
    CUdeviceptr addr;
    uint64_t size;
};

static CUresult allocate_chunk(void *argument)
{
    struct piece *chunk = argument;
    struct gp_backend *backend = chunk->backend;
    bool pushed;
    CUresult result = gp_context_enter(backend->context, &pushed);
    if (result != CUDA_SUCCESS)
        return result;

    struct internal_call call = begin_call();
    result = gp_shim_flags->async_backend ? allocate_async(backend, chunk->size, &chunk->addr)
                                          : gp_driver()->cuMemAlloc_v2(&chunk->addr, chunk->size);
    end_call(call);
    gp_context_leave(pushed);
    return result;
}

static CUresult create_page(void *argument)
{
    const struct piece *page = argument;
    struct internal_call call = begin_call();
    CUresult result = gp_vmm_commit(&page->backend->vmm, page->addr, GP_ON_DEVICE);
    end_call(call);
    return result;
}

static enum gp_status take(gp_taker *create, struct piece *piece)
{
    struct gp_backend *backend = piece->backend;
    CUresult result;

    enum gp_status status =
        gp_gpu_take(backend->gpu, backend->may_postpone, create, piece, &result);
    if (status == GP_DEVICE_ERROR)
        backend->error = result;
    return status;
}

static enum gp_status obtain(struct gp_device *device, uint64_t size, uint64_t *addr)
{
    struct piece chunk = {(struct gp_backend *)device, .size = size};
    enum gp_status status = take(allocate_chunk, &chunk);
    if (status == GP_OK)
        *addr = chunk.addr;
    return status;
}

static enum gp_status commit(struct gp_device *device, uint64_t addr, uint64_t size)
{
    return take(create_page, &(struct piece){(struct gp_backend *)device, addr, size});
}

static enum gp_status map(struct gp_device *device, uint64_t size, const struct gp_run *runs,
                          size_t count, uint64_t *addr)
{
    struct gp_backend *backend = (struct gp_backend *)device;
    struct internal_call call = begin_call();
    CUresult result = gp_vmm_map(&backend->vmm, size, runs, count, addr);
    end_call(call);
    if (result == CUDA_SUCCESS)
        return GP_OK;
    backend->error = result;
    return result == CUDA_ERROR_OUT_OF_MEMORY ? GP_DEVICE_FULL : GP_DEVICE_ERROR;
}

static void unmap(struct gp_device *device, uint64_t addr, uint64_t size)
{
    (void)device;
    struct internal_call call = begin_call();
    gp_vmm_unmap(addr, size);
    end_call(call);
}

static void decommit(struct gp_device *device, uint64_t addr, uint64_t size)
{
    (void)size;
    struct internal_call call = begin_call();
    gp_vmm_decommit(&((struct gp_backend *)device)->vmm, addr);
    end_call(call);
}

static void release(struct gp_device *device, uint64_t addr, uint64_t size)
{
    const struct gp_backend *backend = (struct gp_backend *)device;
    /* The ledger does not count what `async_pool` keeps, so under any bound it may keep nothing. */
    bool is_bounded = gp_gpu_is_limited(backend->gpu) || gp_shim_flags->free_idle_chunk ||
                      backend->pool->policy.max_idle != GP_UNLIMITED;

    gp_pending_releases_add(&backend->gpu->pending_releases,
                            (struct gp_released_chunk){backend->context, addr, size,
                                                       is_bounded ? backend->async_pool : NULL});
}

/* If the driver will not say, the answer is "plenty", and the allocation itself decides. */
static uint64_t available(struct gp_device *device)
{
    const struct gp_backend *backend = (struct gp_backend *)device;
    uint64_t releasing_bytes = gp_pending_releases_bytes(&backend->gpu->pending_releases);
    uint64_t free_bytes =
        gp_gpu_available(backend->gpu, backend->query_context, GP_SIZE_MAX) + releasing_bytes;
    return gp_gpu_group_room(backend->gpu, free_bytes);
}

struct gp_host_room gp_backend_host_room(void)
{
    GP_CANCEL_GUARD();
    return gp_host_room("", pinned);
}

static uint64_t host_available(struct gp_device *device, uint64_t wanted)
{
    struct gp_host_room room = gp_backend_host_room();
    (void)device;

    if (wanted > room.bytes)
        GP_SAY_ONCE("--spill needs %s more of host memory, but %s can spare only %s; the job gets "
                    "\"out of memory\"",
                    GP_HUMAN(wanted), room.is_cgroups ? "the job's cgroup" : "the host",
                    GP_HUMAN(room.bytes));
    return room.bytes;
}

static const char *why_no_host_page(CUresult error)
{
    if (error == CUDA_ERROR_OUT_OF_MEMORY)
        return "it can pin no more";
    if (error == CUDA_ERROR_UNKNOWN)
        return "it names no cause";
    return "that needs driver 535, and before 580 a container needs the SYS_NICE capability";
}

static enum gp_status commit_host(struct gp_device *device, uint64_t addr, uint64_t size)
{
    struct internal_call call = begin_call();
    CUresult result = gp_vmm_commit(&((struct gp_backend *)device)->vmm, addr, GP_ON_HOST);
    end_call(call);

    if (result == CUDA_SUCCESS) {
        pinned += size;
        return GP_OK;
    }
    GP_SAY_ONCE("--spill gets no host page from the driver (CUDA error %d: %s); the job gets "
                "\"out of memory\"",
                result, why_no_host_page(result));
    return GP_DEVICE_FULL;
}

static void decommit_host(struct gp_device *device, uint64_t addr, uint64_t size)
{
    decommit(device, addr, size);
    pinned -= size;
}

void gp_backend_init(struct gp_backend *backend, struct gp_gpu *gpu, CUcontext context,
                     const struct gp_pool *pool)
{
    static const struct gp_device_ops ops = {obtain,      release,      available, map,
                                             commit,      unmap,        decommit,  host_available,
                                             commit_host, decommit_host};

    *backend = (struct gp_backend){
        .device = {&ops}, .gpu = gpu, .pool = pool, .context = context, .query_context = context};
    gp_vmm_init(&backend->vmm, gpu->ledger.device, gp_shim_flags->page,
                context && gp_shim_flags->stitched);
    share_with_peers(backend);
}

void gp_backend_trim(const struct gp_backend *backend)
{
    if (backend->async_pool)
        gp_driver()->cuMemPoolTrimTo(backend->async_pool, 0);
}

static void *free_leftovers(void *argument)
{
    struct gp_backend *backend = argument;

    gp_driver_relax();
    gp_vmm_close(&backend->vmm, backend->pool);
    if (!backend->async_pool)
        return NULL;
    for (const struct gp_chunk *chunk = gp_arena_first_chunk(&backend->pool->arena); chunk;
         chunk = gp_chunk_next(chunk))
        gp_driver()->cuMemFree_v2(chunk->span.addr);
    gp_driver()->cuMemPoolDestroy(backend->async_pool);
    return NULL;
}

void gp_backend_close(struct gp_backend *backend)
{
    /* This thread's current context may be the dead one, so a thread with none makes the calls. */
    pthread_t thread;

    pinned -= backend->pool->stitched.host.committed.now;
    if ((backend->async_pool || backend->vmm.pages) &&
        pthread_create(&thread, NULL, free_leftovers, backend) == 0)
        pthread_join(thread, NULL);
}

CUresult gp_backend_result(const struct gp_backend *backend, enum gp_status status)
{
    if (status == GP_OK)
        return CUDA_SUCCESS;
    return status == GP_DEVICE_ERROR ? backend->error : CUDA_ERROR_OUT_OF_MEMORY;
}
