#include "alloc/give_back.h"

#include "alloc/evict.h"
#include "base/thread.h"
#include "device/driver_pools.h"
#include "driver/context.h"
#include "pool/tensors.h"
#include "process/framework.h"
#include "process/interpreter.h"
#include "sync/capture.h"

#include <stdlib.h>

/* How often the thread looks for activity, and checks the group's file. */
#define TICK_NS (250 * GP_NS_PER_MS)
/* Emptying a busy job's cache slows it, and can nearly double its peak. */
#define QUIET_NS (500 * GP_NS_PER_MS)
/* For an idle context to complete an event, while other processes take turns on the card. */
#define PROBE_NS (10 * GP_NS_PER_MS)

/* Each under its GPU's lock. */
static struct activity {
    uint64_t allocations;
    uint64_t sampled_ns, cpu_ns;
    uint64_t busy_ns; /* when the job was last seen to be busy */
} activities[GP_MAX_DEVICES];

static atomic_uint working; /* threads that may be calling the driver */
static atomic_bool is_exiting;

/* A cache that does not report its tensors, such as CuPy's, is busy while the job uses the CPU. */
static bool uses_cpu(struct activity *activity, uint64_t now)
{
    uint64_t elapsed = now - activity->sampled_ns, before = activity->cpu_ns;

    if (elapsed < TICK_NS / 2)
        return false;
    activity->sampled_ns = now;
    activity->cpu_ns = gp_clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    return activity->cpu_ns - before > elapsed / 4;
}

/* With the GPU's lock held. Returns for how long the job has made no tensor and no allocation. */
static uint64_t sample_activity(struct gp_gpu *gpu)
{
    struct activity *activity = &activities[gp_gpu_device(gpu)];
    struct gp_ledger *ledger = &gpu->ledger;
    uint64_t now = gp_now_ns();

    if (atomic_exchange(&ledger->is_active, false) ||
        activity->allocations != ledger->usage.allocations ||
        (!gp_tensors_seen(ledger) && uses_cpu(activity, now)))
        activity->busy_ns = now;
    activity->allocations = ledger->usage.allocations;
    return now - activity->busy_ns;
}

/* With the GPU's lock held throughout, which keeps the context and the event alive. */
static bool is_gpu_idle(struct gp_gpu *gpu)
{
    struct gp_idle_probe probe = {0};
    CUcontext primary;

    if (gp_context_primary(gp_gpu_device(gpu), &primary) != CUDA_SUCCESS || !primary)
        return true;
    bool is_started = gp_idle_probe_start(&probe, gpu, primary);
    while (gp_idle_probe_is_waiting(&probe) && gp_now_ns() - probe.started_ns < PROBE_NS)
        gp_thread_pause();
    if (probe.event.handle)
        gp_driver()->cuEventDestroy_v2(probe.event.handle);
    return is_started && !probe.is_queued;
}

/* A framework empties its cache on every device, and each of its frees waits for that device. */
static bool is_quiet(void)
{
    bool quiet = true;

    working++;
    for (struct gp_gpu *gpu = NULL; quiet && (gpu = gp_gpu_next(gpu));) {
        gp_gpu_lock(gpu);
        quiet = !is_exiting && sample_activity(gpu) >= QUIET_NS && is_gpu_idle(gpu);
        gp_gpu_unlock(gpu);
    }
    working--;
    return quiet;
}

/*
 * With the GIL held. `context` is made current, or the runtime would create one on device 0. A
 * capture waits for this only so long, and a later cudaFree would invalidate it unless relaxed.
 */
static void empty_caches_outside_captures(CUcontext context)
{
    uint64_t prevented = 0;
    bool may_empty = true, pushed;

    for (struct gp_gpu *gpu = NULL; may_empty && (gpu = gp_gpu_next(gpu));)
        if ((may_empty = gp_capture_prevent(gpu)))
            prevented |= UINT64_C(1) << gp_gpu_device(gpu);
    if (may_empty && gp_context_enter(context, &pushed) == CUDA_SUCCESS) {
        CUstreamCaptureMode mode = gp_driver_relax();
        gp_interpreter_empty_caches();
        gp_driver_restore_mode(mode);
        gp_context_leave(pushed);
    }
    for (int device = 0; device < GP_MAX_DEVICES; device++)
        if (prevented >> device & 1)
            gp_capture_allow(&gp_gpus[device]);
}

/* The primary context, if a framework's cache may have idle memory in it; else NULL. */
static CUcontext context_with_cache(struct gp_gpu *gpu)
{
    const struct gp_ledger *ledger = &gpu->ledger;
    CUcontext primary = NULL;

    working++;
    gp_gpu_lock(gpu);
    if (!is_exiting && ledger->usage.requested.now > ledger->tensors.now)
        gp_context_primary(gp_gpu_device(gpu), &primary);
    gp_gpu_unlock(gpu);
    working--;
    return primary;
}

static bool empty_caches(struct gp_gpu *gpu)
{
    unsigned caches = gp_frameworks_find().caches & ~(1u << GP_CACHE_JAX); /* which has no flush */
    int state;

    if (!caches || !context_with_cache(gpu) || !is_quiet() || !gp_interpreter_enter(&state))
        return false;
    /* While we waited for the GIL, the job may have gone back to work, or ended its context. */
    CUcontext context = context_with_cache(gpu);
    if (context && is_quiet())
        empty_caches_outside_captures(context);
    gp_interpreter_leave(state);
    return true;
}

static void release_pools(struct gp_gpu *gpu)
{
    working++;
    if (!is_exiting) {
        gp_evict_all(gpu);
        gp_gpu_lock(gpu);
        if (gp_capture_prevent(gpu)) {
            gp_driver_pools_trim(gpu);
            gp_capture_allow(gpu);
        }
        gp_gpu_unlock(gpu);
    }
    working--;
}

static void answer_latest_ask(struct gp_gpu *gpu)
{
    gp_gpu_lock(gpu);
    unsigned ask = gp_member_latest_ask(gpu->member);
    const struct gp_group_table *table = gpu->member->file.table;
    gp_gpu_unlock(gpu);

    release_pools(gpu);
    if (empty_caches(gpu))
        release_pools(gpu);

    gp_gpu_lock(gpu);
    gp_member_answer(gpu->member, table, ask);
    gp_gpu_unlock(gpu);
}

static void *answer_asks(void *argument)
{
    struct gp_gpu *gpu = argument;
    struct gp_member *member = gpu->member;

    pthread_setname_np(pthread_self(), "growpool-group");
    while (!is_exiting) {
        gp_gpu_lock(gpu);
        sample_activity(gpu);
        gp_member_check(member);
        struct gp_group_table *table = member->file.table;
        unsigned answered = member->answered;
        gp_gpu_unlock(gpu);

        if (gp_group_await_ask(table, answered, TICK_NS))
            answer_latest_ask(gpu);
    }
    return NULL;
}

/* This runs before the exit handlers of the driver, which were added earlier. */
static void stop_threads(void)
{
    uint64_t deadline = gp_now_ns() + GP_NS_PER_S;

    is_exiting = true;
    while (working > 0 && gp_shim_active() && gp_now_ns() < deadline)
        gp_thread_pause();
}

void gp_give_back_start_thread(struct gp_gpu *gpu)
{
    static atomic_bool is_started[GP_MAX_DEVICES];
    atomic_bool *started = &is_started[gp_gpu_device(gpu)];

    if (*started || atomic_exchange(started, true))
        return;
    gp_callers_prepare(); /* for group_wait.c */
    if (atexit(stop_threads) != 0 || gp_thread_start(answer_asks, gpu) != 0)
        gp_say("no thread can be started, so this process gives no idle memory back to group %s",
               gp_shim_flags->group);
}
