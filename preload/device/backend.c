#include "device/backend.h"

#include "device/peers.h"
#include "driver/driver.h"
#include "process/stopwatch.h"
#include "startup.h"

/* A call of the pool's own to the driver: out of any capture's way, and timed. */
struct errand {
    CUstreamCaptureMode mode;
    uint64_t start;
};

static struct errand begin_errand(void)
{
    return (struct errand){gp_driver_relax(), gp_stopwatch_start()};
}

static void end_errand(struct errand errand)
{
    gp_stopwatch_stop(errand.start, &gp_driver_ns);
    gp_driver_restore_mode(errand.mode);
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
    return gp_virtual_share(&backend->virtual_memory, backend->pool, peer, true);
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

static CUresult allocate(struct gp_backend *backend, uint64_t size, CUdeviceptr *addr)
{
    bool pushed;
    CUresult result = gp_driver_enter(backend->context, &pushed);
    if (result != CUDA_SUCCESS)
        return result;

    struct errand errand = begin_errand();
    result = gp_shim_flags.async_backend ? allocate_async(backend, size, addr)
                                         : gp_driver()->cuMemAlloc_v2(addr, size);
    end_errand(errand);
    gp_driver_leave(pushed);
    return result;
}

static CUresult create_page(struct gp_backend *backend, uint64_t size, CUdeviceptr *addr)
{
    (void)size;
    struct errand errand = begin_errand();
    CUresult result = gp_virtual_back(&backend->virtual_memory, *addr);
    end_errand(errand);
    return result;
}

static enum gp_status status_of(struct gp_backend *backend, CUresult result)
{
    if (result == CUDA_SUCCESS)
        return GP_OK;
    backend->error = result;
    return result == CUDA_ERROR_OUT_OF_MEMORY ? GP_DEVICE_FULL : GP_DEVICE_ERROR;
}

/* Chunks on their way out still take memory, and sending them waits: do so only if that matters. */
static enum gp_status acquire(struct gp_backend *backend, __typeof__(allocate) *create,
                              uint64_t size, CUdeviceptr *addr)
{
    struct gp_gpu *gpu = backend->gpu;
    uint64_t leaving = gpu->leaving;

    if (size + leaving > gp_ledger_room(&gpu->ledger))
        gp_gpu_await_departures(gpu);
    CUresult result = create(backend, size, addr);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && leaving > 0) {
        gp_gpu_await_departures(gpu);
        result = create(backend, size, addr);
    }
    return status_of(backend, result);
}

static enum gp_status obtain(struct gp_device *device, uint64_t size, uint64_t *addr)
{
    CUdeviceptr chunk;
    enum gp_status status = acquire((struct gp_backend *)device, allocate, size, &chunk);
    if (status == GP_OK)
        *addr = chunk;
    return status;
}

static enum gp_status back(struct gp_device *device, uint64_t addr, uint64_t size)
{
    return acquire((struct gp_backend *)device, create_page, size, &(CUdeviceptr){addr});
}

static enum gp_status map(struct gp_device *device, uint64_t size, const struct gp_run *runs,
                          size_t count, uint64_t *addr)
{
    struct gp_backend *backend = (struct gp_backend *)device;
    struct errand errand = begin_errand();
    CUresult result = gp_virtual_map(&backend->virtual_memory, size, runs, count, addr);
    end_errand(errand);
    return status_of(backend, result);
}

static void unmap(struct gp_device *device, uint64_t addr, uint64_t size)
{
    (void)device;
    struct errand errand = begin_errand();
    gp_virtual_unmap(addr, size);
    end_errand(errand);
}

static void unback(struct gp_device *device, uint64_t addr, uint64_t size)
{
    (void)size;
    struct errand errand = begin_errand();
    gp_virtual_unback(&((struct gp_backend *)device)->virtual_memory, addr);
    end_errand(errand);
}

static void release(struct gp_device *device, uint64_t addr, uint64_t size)
{
    const struct gp_backend *backend = (struct gp_backend *)device;
    /*
     * What the driver's pool keeps is outside the ledger, so it may keep only what nothing bounds.
     */
    bool bounded = backend->gpu->ledger.limit != GP_UNLIMITED || gp_shim_flags.free_idle_chunk ||
                   backend->pool->policy.max_idle != GP_UNLIMITED;
    gp_gpu_give_back(backend->gpu, addr, size, bounded ? backend->async_pool : NULL);
}

/* If the driver will not say, the answer is "plenty", and the attempt decides. */
static uint64_t available(struct gp_device *device)
{
    const struct gp_backend *backend = (struct gp_backend *)device;
    size_t free_bytes = GP_SIZE_MAX, total;
    uint64_t leaving = backend->gpu->leaving;
    bool pushed;

    if (gp_driver_enter(backend->context, &pushed) == CUDA_SUCCESS)
        gp_driver()->cuMemGetInfo_v2(&free_bytes, &total);
    gp_driver_leave(pushed);
    return free_bytes + leaving;
}

void gp_backend_init(struct gp_backend *backend, struct gp_gpu *gpu, CUcontext context,
                     const struct gp_pool *pool)
{
    static const struct gp_device_ops ops = {obtain, release, available, map, back, unmap, unback};

    *backend = (struct gp_backend){.device = {&ops}, .gpu = gpu, .context = context, .pool = pool};
    gp_virtual_init(&backend->virtual_memory, gpu->ledger.device, gp_shim_flags.page);
    share_with_peers(backend);
}

void gp_backend_trim(const struct gp_backend *backend)
{
    if (backend->async_pool)
        gp_driver()->cuMemPoolTrimTo(backend->async_pool, 0);
}

static void *free_survivors(void *argument)
{
    struct gp_backend *backend = argument;

    gp_driver_relax();
    gp_virtual_close(&backend->virtual_memory, backend->pool);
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
    /*
     * Stream-ordered and virtual memory outlive their context. The driver frees them for a thread
     * with no context current, but not for this one, whose current context may be the dead one.
     */
    pthread_t thread;
    if ((backend->async_pool || backend->virtual_memory.pages) &&
        pthread_create(&thread, NULL, free_survivors, backend) == 0)
        pthread_join(thread, NULL);
}

CUresult gp_backend_result(const struct gp_backend *backend, enum gp_status status)
{
    if (status == GP_OK)
        return CUDA_SUCCESS;
    return status == GP_DEVICE_ERROR ? backend->error : CUDA_ERROR_OUT_OF_MEMORY;
}
