#include "device/gpu.h"

#include "base/cancel.h"
#include "driver/context.h"
#include "process/state.h"
#include "tracing/tracer.h"

/* In glibc, a mutex of zeros is an unlocked one. */
struct gp_gpu gp_gpus[GP_MAX_DEVICES];
/* One more than the highest device that is in use. */
static atomic_int devices_in_use;

static void warn_of_budget(const struct gp_ledger *ledger)
{
    if (ledger->limit == 1 && gp_shim_flags->overhead != GP_UNLIMITED)
        gp_say("device %d: overhead_mb takes all of gpu_memory_limit_mb", ledger->device);
    else if (gp_shim_flags->reserve > ledger->limit)
        GP_SAY_ONCE("reserve_mb is above gpu_memory_limit_mb; reserving %s",
                    GP_HUMAN(ledger->limit));
}

static CUresult open_ledger(struct gp_gpu *gpu)
{
    CUdevice device = gp_gpu_device(gpu);
    size_t capacity;

    CUresult result = gp_driver()->cuDeviceTotalMem_v2(&capacity, device);
    if (result != CUDA_SUCCESS)
        return result;
    gp_ledger_open(&gpu->ledger, device, capacity, gp_flags_budget(gp_shim_flags, device, capacity),
                   gp_tracer_watcher());
    warn_of_budget(&gpu->ledger);

    for (int count = devices_in_use; count <= device;)
        atomic_compare_exchange_weak(&devices_in_use, &count, device + 1);
    gpu->in_use = true;
    return CUDA_SUCCESS;
}

CUresult gp_gpu_open(struct gp_gpu *gpu)
{
    if (gpu->in_use)
        return CUDA_SUCCESS;

    GP_CANCEL_GUARD();
    gp_gpu_lock(gpu);
    CUresult result = gpu->in_use ? CUDA_SUCCESS : open_ledger(gpu);
    gp_gpu_unlock(gpu);
    return result;
}

struct gp_gpu *gp_gpu_in_use(CUdevice device)
{
    bool is_known = device >= 0 && device < GP_MAX_DEVICES && gp_shim_active();
    return is_known && gp_gpus[device].in_use ? &gp_gpus[device] : NULL;
}

struct gp_gpu *gp_gpu_next(const struct gp_gpu *previous)
{
    struct gp_gpu *gpu = NULL;
    for (int device = previous ? gp_gpu_device(previous) + 1 : 0; !gpu && device < devices_in_use;)
        gpu = gp_gpu_in_use(device++);
    return gpu;
}

/* `known` or the current context, if that is on this GPU; else the GPU's primary one, or NULL. */
static CUcontext context_on(const struct gp_gpu *gpu, CUcontext known)
{
    if (!known)
        gp_driver()->cuCtxGetCurrent(&known);
    if (gp_context_device(known) != gp_gpu_device(gpu))
        gp_context_primary(gp_gpu_device(gpu), &known);
    return known;
}

uint64_t gp_gpu_available(const struct gp_gpu *gpu, CUcontext context, uint64_t otherwise)
{
    size_t free_bytes = otherwise, total;
    bool pushed = false;

    assert(gp_lock_is_held(&gpu->lock));
    context = context_on(gpu, context);
    if (context && gp_context_enter(context, &pushed) == CUDA_SUCCESS)
        gp_driver()->cuMemGetInfo_v2(&free_bytes, &total);
    gp_context_leave(pushed);
    return free_bytes;
}

enum gp_status gp_gpu_take(struct gp_gpu *gpu, bool may_postpone, gp_taker *take, void *argument,
                           CUresult *result)
{
    assert(gp_lock_is_held(&gpu->lock));
    for (;;) {
        uint64_t releasing_bytes = gp_pending_releases_bytes(&gpu->pending_releases);
        if (releasing_bytes <= gp_budget_room(&gpu->ledger)) {
            if ((*result = take(argument)) != CUDA_ERROR_OUT_OF_MEMORY)
                return *result == CUDA_SUCCESS ? GP_OK : GP_DEVICE_ERROR;
            if (releasing_bytes == 0)
                return GP_DEVICE_FULL;
        }
        if (may_postpone)
            return GP_POSTPONED;
        gp_pending_releases_drain(&gpu->pending_releases);
    }
}

void gp_gpu_await_free(struct gp_gpu *gpu, uint64_t frees, uint64_t deadline_ns)
{
    gp_gpu_lock(gpu);
    bool must_wait = gpu->frees == frees;
    unsigned wakeups = gpu->wakeups;
    gpu->waiters += must_wait;
    gp_gpu_unlock(gpu);
    if (!must_wait)
        return;

    while (gpu->wakeups == wakeups && gp_futex_wait(&gpu->wakeups, wakeups, gp_max(deadline_ns, 1)))
        continue;
    gp_gpu_lock(gpu);
    gpu->waiters--;
    gp_gpu_unlock(gpu);
}
