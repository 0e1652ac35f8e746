#include "alloc/context_pool.h"

#include "base/pages.h"
#include "driver/driver.h"
#include "startup.h"
#include "tracing/stack.h"

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static struct gp_context *_Atomic records;
static uint32_t pools_opened;
static atomic_bool warmup_ended;

/* The context that this thread last allocated in, and so most likely the next one it needs. */
static _Thread_local struct gp_context *recent;

struct gp_context *gp_contexts(void)
{
    return gp_shim_active() ? atomic_load_explicit(&records, memory_order_acquire) : NULL;
}

static bool lock_if(struct gp_context *context, CUcontext handle)
{
    if (atomic_load_explicit(&context->handle, memory_order_relaxed) != handle)
        return false;
    gp_gpu_lock(context->gpu);
    if (context->handle == handle)
        return true;
    gp_context_unlock(context);
    return false;
}

struct gp_context *gp_context_of(CUcontext handle)
{
    struct gp_context *context = handle ? gp_contexts() : NULL;
    while (context && !lock_if(context, handle))
        context = context->next;
    return context;
}

static bool lock_if_owning(struct gp_context *context, uint64_t addr, struct gp_block **block)
{
    if (!atomic_load_explicit(&context->handle, memory_order_relaxed))
        return false;

    gp_gpu_lock(context->gpu);
    struct gp_block *found = gp_arena_block_at(&context->pool.arena, addr);
    if (found || gp_arena_chunk_around(&context->pool.arena, addr)) {
        *block = found && found->state == GP_BLOCK_LIVE ? found : NULL;
        return true;
    }
    gp_context_unlock(context);
    return false;
}

struct gp_context *gp_context_owning(uint64_t addr, struct gp_block **block)
{
    static _Thread_local struct gp_context *last_owner;

    struct gp_context *context = addr ? gp_contexts() : NULL;
    if (context && last_owner && lock_if_owning(last_owner, addr, block))
        return last_owner;
    while (context && (context == last_owner || !lock_if_owning(context, addr, block)))
        context = context->next;
    return context ? (last_owner = context) : NULL;
}

/* With the registry's lock held. Returns it locked, and in the list. */
static struct gp_context *closed_record(struct gp_gpu *gpu, bool stream_ordered)
{
    struct gp_context *context = stream_ordered ? NULL : records;
    while (context && (context->gpu != gpu || context->handle))
        context = context->next;
    bool is_new = !context;
    if (is_new && !(context = gp_pages_get(sizeof *context)))
        return NULL;

    gp_gpu_lock(gpu);
    if (is_new) {
        context->gpu = gpu;
        context->stream_ordered = stream_ordered;
        context->next = records;
        records = context;
    }
    return context;
}

/* Takes over what the job has set on the driver's pool so far. False after a mishap. */
static bool stand_in_for_default_pool(struct gp_context *record)
{
    const struct gp_driver *driver = gp_driver();
    CUdevice device = record->gpu->ledger.device;
    cuuint64_t threshold = 0;
    int devices = 0;

    if (gp_is_transient_error(driver->cuDeviceGetDefaultMemPool(&record->default_pool, device)) ||
        gp_is_transient_error(driver->cuDeviceGetMemPool(&record->current_pool, device)) ||
        gp_is_transient_error(driver->cuMemPoolGetAttribute(
            record->default_pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold)) ||
        gp_is_transient_error(driver->cuDeviceGetCount(&devices)))
        return false;
    /*
     * The driver's default of 0 acts only at a synchronise. To act on it at each free would crawl.
     */
    record->release_threshold = threshold ? threshold : GP_UNLIMITED;

    for (CUdevice peer = 0; peer < devices && peer < GP_MAX_DEVICES; peer++) {
        CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = peer};
        CUmemAccess_flags access = CU_MEM_ACCESS_FLAGS_PROT_NONE;
        if (gp_is_transient_error(
                driver->cuMemPoolGetAccess(&access, record->default_pool, &location)))
            return false;
        if (access != CU_MEM_ACCESS_FLAGS_PROT_NONE)
            gp_backend_share(&record->backend, peer);
    }
    return true;
}

static void open_pool(struct gp_context *context, CUcontext handle)
{
    struct gp_gpu *gpu = context->gpu;
    CUcontext owner = context->stream_ordered ? NULL : handle;

    gp_backend_init(&context->backend, gpu, owner, &context->pool);
    gp_held_init(&context->held, &context->pool);
    gp_lanes_init(&context->lanes, &context->pool);
    context->handle = handle;

    struct gp_pool_setup setup = {
        pools_opened++,           &gp_shim_flags,       &gpu->ledger,
        &context->backend.device, gpu->ledger.capacity, context->stream_ordered,
    };
    enum gp_status status = gp_pool_open(&context->pool, setup);
    if (status != GP_OK)
        GP_SAY_ONCE("device %d: could not take all of the reserve or pre-allocation: %s",
                    gpu->ledger.device,
                    status == GP_OVER_LIMIT ? "it would pass gpu_memory_limit_mb"
                                            : "the driver refused it");
    if (warmup_ended)
        gp_pool_end_warmup(&context->pool);

    /* Where every free goes back to the driver, there is no reuse to order. */
    bool ordered = owner && gp_shim_flags.free_mode == GP_FREE_ORDERED &&
                   context->pool.policy.placement != GP_NO_REUSE;
    context->barrier_lane = GP_CLEAN;
    if (ordered && gp_pool_is_stitched(&context->pool)) {
        context->barrier_lane =
            gp_lanes_find(&context->lanes, (struct gp_stream_id){.context = owner});
        ordered = context->barrier_lane != GP_CLEAN;
    }
    gp_barrier_init(&context->barrier, owner, ordered);
}

static bool has_company(CUcontext context, CUdevice device)
{
    for (const struct gp_context *other = gp_contexts(); other; other = other->next) {
        CUcontext handle = other->handle;
        if (handle && (other->stream_ordered ? other->gpu != &gp_gpus[device] : handle != context))
            return true;
    }
    return false;
}

/* `way` is a context on the device, to ask the driver through. */
static CUresult open_record(CUcontext handle, CUcontext way, CUdevice device,
                            struct gp_context **opened)
{
    size_t free_bytes, total;
    bool pushed;
    CUresult result = gp_driver_enter(way, &pushed);
    if (result == CUDA_SUCCESS) /* whether the context is sound */
        result = gp_driver()->cuMemGetInfo_v2(&free_bytes, &total);
    gp_driver_leave(pushed);
    if (result != CUDA_SUCCESS || (result = gp_gpu_lock_set_up(device)) != CUDA_SUCCESS)
        return result;
    gp_gpu_unlock(&gp_gpus[device]);

    if (has_company(way, device))
        gp_barriers_give_up("the process uses more than one context");
    pthread_mutex_lock(&registry_lock);
    struct gp_context *context = gp_context_of(handle);
    if (!context && (context = closed_record(&gp_gpus[device], handle != way)))
        open_pool(context, handle);
    pthread_mutex_unlock(&registry_lock);
    *opened = context;
    return context ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static struct gp_context *open_stream_ordered(CUcontext handle, CUcontext way, CUdevice device)
{
    struct gp_context *record = NULL, *plain;

    if (!gp_virtual_is_supported(device)) {
        GP_SAY_ONCE("device %d has no virtual memory, so the driver serves its cudaMallocAsync "
                    "despite serve_stream_ordered",
                    device);
        return NULL;
    }
    if (gp_shim_flags.reserve && open_record(way, way, device, &plain) == CUDA_SUCCESS)
        gp_context_unlock(plain); /* it has taken the reserve */
    open_record(handle, way, device, &record);
    return record;
}

struct gp_context *gp_context_stream_ordered(CUdevice device, CUcontext way)
{
    CUcontext handle = (CUcontext)&gp_gpus[device]; /* any address that no context has */
    struct gp_context *record = gp_context_of(handle);

    if (!record && !(record = open_stream_ordered(handle, way, device)))
        return NULL;
    if (record->stands_in || (record->stands_in = stand_in_for_default_pool(record)))
        return record;
    gp_context_unlock(record);
    return NULL;
}

static CUresult find_or_open(CUcontext current, struct gp_context **context)
{
    if ((*context = gp_context_of(current)))
        return CUDA_SUCCESS;

    CUdevice device;
    CUresult result = gp_driver()->cuCtxGetDevice(&device);
    if (result != CUDA_SUCCESS)
        return result;
    if (device >= GP_MAX_DEVICES) {
        GP_SAY_ONCE("device %d is beyond the %d that can be pooled; hide others with "
                    "CUDA_VISIBLE_DEVICES, or set GROWPOOL_DISABLE=1",
                    device, GP_MAX_DEVICES);
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    if (gp_shim_flags.stitched && !gp_virtual_is_supported(device)) {
        GP_SAY_ONCE("device %d has no virtual memory; turn off use_virtual_memory_auto_growth",
                    device);
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    CUcontext handle = gp_driver_owner_of_memory(current, device);
    return (*context = gp_context_of(handle)) ? CUDA_SUCCESS
                                              : open_record(handle, handle, device, context);
}

struct gp_context *gp_context_current(CUresult *result)
{
    CUcontext current = NULL;
    CUresult asked = gp_driver()->cuCtxGetCurrent(&current);

    *result = gp_is_transient_error(asked) ? asked : CUDA_SUCCESS;
    if (asked != CUDA_SUCCESS || !current || !(gp_shim_active() || gp_shim_start()))
        return NULL;
    gp_stack_note();
    if (!recent || !lock_if(recent, current))
        *result = find_or_open(current, &recent);
    return recent;
}

void gp_context_poll(struct gp_context *context)
{
    gp_held_poll(&context->held, 0);
    gp_lanes_poll(&context->lanes);
}

void gp_contexts_poll(const struct gp_gpu *gpu)
{
    for (struct gp_context *context = gp_contexts(); context; context = context->next)
        if (context->gpu == gpu && context->handle)
            gp_context_poll(context);
}

void gp_context_close(struct gp_context *context)
{
    context->handle = NULL;
    gp_held_destroy(&context->held);
    gp_lanes_destroy(&context->lanes);
    gp_backend_close(&context->backend);
    gp_pool_close(&context->pool);
    gp_gpu_note_free(context->gpu);
}

void gp_contexts_end_warmup(void)
{
    warmup_ended = true;
    for (struct gp_context *context = gp_contexts(); context; context = context->next) {
        gp_gpu_lock(context->gpu);
        if (context->handle)
            gp_pool_end_warmup(&context->pool);
        gp_context_unlock(context);
    }
}
