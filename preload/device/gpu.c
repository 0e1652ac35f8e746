#include "device/gpu.h"

#include "base/cancel.h"
#include "driver/context.h"
#include "process/state.h"
#include "tracing/tracer.h"

#include <stdio.h>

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

CUresult gp_device_uuid(CUdevice device, char uuid[static GP_UUID_MAX])
{
    CUuuid raw;
    CUresult result = gp_driver()->cuDeviceGetUuid_v2(&raw, device);

    for (int i = 0; result == CUDA_SUCCESS && i < 16; i++)
        uuid += sprintf(uuid, "%s%02x", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "",
                        (unsigned char)raw.bytes[i]);
    return result;
}

static CUresult join_group(struct gp_gpu *gpu, uint64_t capacity)
{
    gpu->member =
        gp_member_join(gpu->uuid, gp_flags_job_budget(gp_shim_flags, gp_gpu_device(gpu), capacity));
    return gpu->member ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult open_ledger(struct gp_gpu *gpu)
{
    CUdevice device = gp_gpu_device(gpu);
    size_t capacity;

    CUresult result = gp_driver()->cuDeviceTotalMem_v2(&capacity, device);
    CUresult naming = result == CUDA_SUCCESS ? gp_device_uuid(device, gpu->uuid) : result;
    if (result == CUDA_SUCCESS && gp_shim_flags->group[0])
        result = naming == CUDA_SUCCESS ? join_group(gpu, capacity) : naming;
    if (result != CUDA_SUCCESS)
        return result;
    gp_ledger_open(&gpu->ledger, device, capacity, gp_flags_budget(gp_shim_flags, device, capacity),
                   gp_tracer_watcher());
    gpu->ledger.watch_spills = gp_tracer_note_spill;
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

/* A pending release counts until the driver has it back. */
__attribute__((noinline)) void gp_gpu_publish(struct gp_gpu *gpu)
{
    gpu->ledger.has_changed = false;
    if (gpu->member)
        gp_member_publish(gpu->member,
                          gpu->ledger.admitted + gp_pending_releases_bytes(&gpu->pending_releases));
}

__attribute__((noinline)) void gp_gpu_flush_releases(struct gp_gpu *gpu)
{
    gp_pending_releases_flush(&gpu->pending_releases, &gpu->lock);
    if (!gpu->member)
        return;
    gp_lock(&gpu->lock);
    gp_gpu_publish(gpu);
    gp_unlock(&gpu->lock);
}

uint64_t gp_gpu_limit(struct gp_gpu *gpu)
{
    uint64_t own = gpu->ledger.limit;
    return gpu->member ? gp_min(own, gp_member_sum(gpu->member, GP_UNLIMITED).limit) : own;
}

uint64_t gp_gpu_allowance(struct gp_gpu *gpu, uint64_t size)
{
    const struct gp_ledger *ledger = &gpu->ledger;

    if (!gpu->member)
        return ledger->limit;
    return gp_min(ledger->limit,
                  gp_group_allowance(gp_member_sum(gpu->member, ledger->admitted + size)));
}

uint64_t gp_gpu_group_room(struct gp_gpu *gpu, uint64_t enough)
{
    uint64_t held = gpu->ledger.usage.reserved.now;

    if (!gpu->member)
        return enough;
    struct gp_group_sum sum = gp_member_sum(gpu->member, held + enough);
    return gp_min(gp_excess(gp_group_allowance(sum), held), enough);
}

/* Whether the group lets the process hold what it has reserved, and `extra` more. */
static bool claim(struct gp_gpu *gpu, uint64_t extra, uint64_t tolerance)
{
    return !gpu->member || gp_member_claim(gpu->member, gpu->ledger.admitted + extra, tolerance);
}

bool gp_gpu_reserve(struct gp_gpu *gpu, uint64_t size, uint64_t tolerance)
{
    if (!gp_budget_reserve(&gpu->ledger, size, tolerance))
        return false;
    if (claim(gpu, 0, tolerance))
        return true;
    gp_budget_release(&gpu->ledger, size);
    return false;
}

enum gp_status gp_gpu_take(struct gp_gpu *gpu, bool may_postpone, gp_taker *take, void *argument,
                           CUresult *result)
{
    assert(gp_lock_is_held(&gpu->lock));
    for (;;) {
        uint64_t releasing_bytes = gp_pending_releases_bytes(&gpu->pending_releases);
        if (releasing_bytes <= gp_budget_room(&gpu->ledger) && claim(gpu, releasing_bytes, 0)) {
            if ((*result = take(argument)) != CUDA_ERROR_OUT_OF_MEMORY)
                return *result == CUDA_SUCCESS ? GP_OK : GP_DEVICE_ERROR;
            if (releasing_bytes == 0)
                return GP_DEVICE_FULL;
        } else if (releasing_bytes == 0) {
            return GP_OVER_LIMIT;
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
