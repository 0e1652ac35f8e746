#include "device/gpu.h"

#include "base/clock.h"
#include "driver/driver.h"
#include "process/stopwatch.h"
#include "startup.h"

#include <sys/syscall.h>
#include <unistd.h>

struct gp_departure {
    struct gp_departure *next;
    uint64_t addr, size;
    CUmemoryPool trim;
};

/* In glibc, a mutex of zeros is an unlocked one. */
struct gp_gpu gp_gpus[GP_MAX_DEVICES];
_Thread_local struct gp_departure *gp_departures;

static void warn_of_budget(const struct gp_ledger *ledger)
{
    if (ledger->limit == 1 && gp_shim_flags.overhead != GP_UNLIMITED)
        gp_say("device %d: overhead_mb takes all of gpu_memory_limit_mb", ledger->device);
    else if (gp_shim_flags.reserve > ledger->limit)
        GP_SAY_ONCE("reserve_mb is above gpu_memory_limit_mb; reserving %s",
                    GP_HUMAN(ledger->limit));
}

static CUresult set_up(struct gp_gpu *gpu)
{
    CUdevice device = (CUdevice)(gpu - gp_gpus);
    size_t capacity;

    CUresult result = gp_driver()->cuDeviceTotalMem_v2(&capacity, device);
    if (result != CUDA_SUCCESS)
        return result;
    gp_ledger_open(&gpu->ledger, device, capacity,
                   gp_flags_budget(&gp_shim_flags, device, capacity), gp_shim_watcher());
    warn_of_budget(&gpu->ledger);
    gpu->departures.record_size = sizeof(struct gp_departure);

    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&gpu->freed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    gpu->in_use = true;
    return CUDA_SUCCESS;
}

CUresult gp_gpu_lock_set_up(CUdevice device)
{
    struct gp_gpu *gpu = &gp_gpus[device];

    gp_gpu_lock(gpu);
    CUresult result = gpu->in_use ? CUDA_SUCCESS : set_up(gpu);
    if (result != CUDA_SUCCESS)
        gp_gpu_unlock(gpu);
    return result;
}

struct gp_gpu *gp_gpu_lock_in_use(CUdevice device)
{
    if (!gp_shim_active() || !gp_gpus[device].in_use)
        return NULL;
    gp_gpu_lock(&gp_gpus[device]);
    return &gp_gpus[device];
}

bool gp_gpu_try_lock(struct gp_gpu *gpu)
{
    struct timespec deadline = gp_timespec(gp_clock_ns(CLOCK_REALTIME) + GP_NS_PER_S);
    return pthread_mutex_timedlock(&gpu->lock, &deadline) == 0;
}

uint64_t gp_gpu_available(const struct gp_gpu *gpu, uint64_t otherwise)
{
    CUdevice current = -1;
    size_t free_bytes = otherwise, total;
    bool pushed = false;

    gp_driver()->cuCtxGetDevice(&current);
    CUcontext way = current == gpu->ledger.device ? NULL : gp_primary_context(gpu->ledger.device);
    if (current == gpu->ledger.device || (way && gp_driver_enter(way, &pushed) == CUDA_SUCCESS))
        gp_driver()->cuMemGetInfo_v2(&free_bytes, &total);
    gp_driver_leave(pushed);
    return free_bytes;
}

static void send(struct gp_gpu *gpu, const struct gp_departure *departure)
{
    CUstreamCaptureMode mode = gp_driver_relax();
    uint64_t start = gp_stopwatch_start();
    for (; departure; departure = departure->next) {
        gp_driver_took_back(gp_driver()->cuMemFree_v2(departure->addr), departure->size);
        if (departure->trim)
            gp_driver()->cuMemPoolTrimTo(departure->trim, 0);
        gpu->leaving -= departure->size;
    }
    gp_stopwatch_stop(start, &gp_driver_ns);
    gp_driver_restore_mode(mode);
}

static void forget_departures(struct gp_gpu *gpu)
{
    while (gp_departures) {
        struct gp_departure *sent = gp_departures;
        gp_departures = sent->next;
        gp_slab_give(&gpu->departures, sent);
    }
}

void gp_gpu_give_back(struct gp_gpu *gpu, uint64_t addr, uint64_t size, CUmemoryPool trim)
{
    struct gp_departure departure = {NULL, addr, size, trim};

    gpu->leaving += size;
    if (!gp_slab_reserve(&gpu->departures, 1)) {
        send(gpu, &departure);
        return;
    }
    departure.next = gp_departures;
    gp_departures = gp_slab_take(&gpu->departures);
    *gp_departures = departure;
}

static void flush(struct gp_gpu *gpu)
{
    if (gp_departures)
        send(gpu, gp_departures);
    forget_departures(gpu);
}

void gp_gpu_flush_unlocked(struct gp_gpu *gpu)
{
    send(gpu, gp_departures);
    pthread_mutex_lock(&gpu->lock);
    forget_departures(gpu);
    pthread_mutex_unlock(&gpu->lock);
}

void gp_gpu_await_departures(struct gp_gpu *gpu)
{
    flush(gpu);
    while (gpu->leaving > 0)
        gp_pause();
}

bool gp_gpu_await_free(struct gp_gpu *gpu, uint64_t deadline_ns)
{
    struct timespec deadline = gp_timespec(deadline_ns);

    int cancellable;

    flush(gpu);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
    gpu->retrying++;
    int timed_out = pthread_cond_timedwait(&gpu->freed, &gpu->lock, &deadline);
    gpu->retrying--;
    pthread_setcancelstate(cancellable, NULL);
    return !timed_out && gp_now_ns() < deadline_ns;
}

void gp_pause(void)
{
    syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 20000}, NULL);
}
