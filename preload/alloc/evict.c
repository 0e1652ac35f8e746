#include "alloc/evict.h"

#include "alloc/stream_pool.h"
#include "base/cancel.h"
#include "base/thread.h"
#include "device/peers.h"
#include "pool/caching.h"

#include <stdlib.h>
#include <string.h>

/* How long a request waits for the GPU. An ordered free has put off a wait, so then it is longer.
 */
#define WAIT_NS         (50 * GP_NS_PER_MS)
#define ORDERED_WAIT_NS GP_NS_PER_S

/* For a timer that only applies max_idle_mb. */
#define USUAL_TICK_NS (500 * GP_NS_PER_MS)

static _Atomic uint64_t timeout_ns, tick_ns;
static atomic_bool is_ticking, is_exiting;

static bool has_idle_chunks(const struct gp_cuda_pool *pool)
{
    const uint64_t *idle = pool->core.arena.idle_bytes;
    return idle[GP_GROWTH] + idle[GP_PREALLOCATION] > 0;
}

/* The pool's context is idle. */
static void evict(struct gp_cuda_pool *pool, uint64_t keep)
{
    if (pool->is_all_wanted)
        gp_pool_trim(&pool->core);
    else
        gp_pool_evict(&pool->core, keep);
    pool->is_all_wanted = false;
}

static bool is_over_bound(const struct gp_cuda_pool *pool, uint64_t size)
{
    return gp_caching_allowance(&pool->core, size) < pool->core.arena.idle_bytes[GP_GROWTH];
}

bool gp_evict_is_needed(struct gp_gpu *gpu, const struct gp_cuda_pool *pool, uint64_t size)
{
    /* A chunk that was freed on a stream counts as idle only after a poll. */
    GP_EACH_POOL (each, gpu)
        if (each->core.policy.placement == GP_WHOLE_CHUNKS && gp_deferred_any(&each->deferred))
            gp_deferred_poll(&each->deferred, 0);
    return gp_caching_needs_eviction(&gpu->ledger, pool ? &pool->core : NULL, size);
}

static bool evict_when_idle(struct gp_cuda_pool *pool, uint64_t size)
{
    bool is_ordered = gp_shim_flags->free_mode == GP_FREE_ORDERED;

    gp_gpu_lock(pool->gpu);
    bool is_needed = pool->is_open && (pool->is_all_wanted || is_over_bound(pool, size));
    bool is_waiting =
        is_needed && (gp_idle_probe_is_waiting(&pool->probe) ||
                      gp_idle_probe_start(&pool->probe, pool->gpu, pool->backend.context));
    /* Requests share a probe and its deadline, or a busy GPU would delay every miss. */
    uint64_t deadline = pool->probe.started_ns + (is_ordered ? ORDERED_WAIT_NS : WAIT_NS);
    gp_gpu_unlock(pool->gpu);

    for (; is_waiting && gp_now_ns() < deadline; gp_thread_pause()) {
        gp_gpu_lock(pool->gpu);
        bool is_done = !pool->is_open;
        if (!is_done && !gp_idle_probe_is_waiting(&pool->probe)) {
            is_done = gp_idle_probe_is_recent(&pool->probe);
            if (is_done)
                evict(pool, gp_caching_allowance(&pool->core, size));
            else
                is_waiting = gp_idle_probe_start(&pool->probe, pool->gpu, pool->backend.context);
        }
        gp_gpu_unlock(pool->gpu);
        if (is_done)
            return true;
    }
    return !is_needed;
}

bool gp_evict_for(struct gp_gpu *gpu, uint64_t size)
{
    GP_CANCEL_GUARD();
    bool is_done = true;

    GP_EACH_POOL (pool, gpu)
        is_done &= evict_when_idle(pool, size);
    return is_done;
}

void gp_evict_later(struct gp_gpu *gpu, uint64_t size)
{
    GP_EACH_POOL (pool, gpu)
        pool->is_eviction_due |= is_over_bound(pool, size);
}

/* A chunk's time is that of the tick before it became idle, so one more tick has to pass. */
static uint64_t idle_allowance(const struct gp_pool *pool)
{
    uint64_t expired_before =
        timeout_ns ? gp_excess(pool->arena.clock, timeout_ns + tick_ns / 2) : 0;
    return gp_min(gp_pool_idle_after(pool, expired_before), gp_caching_allowance(pool, 0));
}

void gp_evict_due(struct gp_cuda_pool *pool)
{
    pool->is_eviction_due = false;
    evict(pool, idle_allowance(&pool->core));
}

static bool is_idle_now(struct gp_cuda_pool *pool)
{
    return gp_idle_probe_start(&pool->probe, pool->gpu, pool->backend.context) &&
           !gp_idle_probe_is_waiting(&pool->probe);
}

/* Such a free waits for the whole context, and for its peers, of which the probe says nothing. */
static void complete_frees_without_event(struct gp_cuda_pool *pool)
{
    if (pool->deferred.without_event > 0 && !gp_peers_any(pool->backend.context) &&
        is_idle_now(pool))
        gp_deferred_poll(&pool->deferred, pool->deferred.count);
}

void gp_evict_all(struct gp_gpu *gpu)
{
    GP_EACH_POOL (pool, gpu) {
        gp_gpu_lock(gpu);
        if (pool->is_open) {
            complete_frees_without_event(pool);
            gp_cuda_pool_poll(pool);
            gp_pool_trim_to(&pool->core, 0);
            pool->is_all_wanted = has_idle_chunks(pool);
            pool->is_eviction_due |= pool->is_all_wanted;
        }
        gp_gpu_unlock(gpu);
        evict_when_idle(pool, 0);
    }
}

static void expire_chunks(struct gp_cuda_pool *pool)
{
    pool->is_eviction_due = idle_allowance(&pool->core) < pool->core.arena.idle_bytes[GP_GROWTH];
    if ((pool->is_eviction_due || gp_deferred_any(&pool->deferred)) && is_idle_now(pool)) {
        gp_deferred_poll(&pool->deferred, 0);
        gp_evict_due(pool);
    }
}

/*
 * The pages that the pool has needed since the last tick. A pool in use needs more than its live
 * bytes, for partly used pages and for frees that a stream has not reached. Taking those away would
 * have it map them again, and its views with them, at every tick.
 */
static uint64_t recent_need(struct gp_cuda_pool *pool)
{
    struct gp_pool *core = &pool->core;
    uint64_t need = core->recent_peak, allocations = core->ledger->usage.allocations;

    if (allocations != pool->allocations_at_tick && core->requested.peak > 0) {
        uint64_t most_held = core->stitched.committed.peak + core->stitched.host.committed.peak;
        double overhead = (double)most_held / (double)core->requested.peak;
        need = (uint64_t)((double)need * overhead) + need / 16;
    }
    pool->allocations_at_tick = allocations;
    core->recent_peak = core->requested.now;
    return need;
}

/* Adds the latest tick's figure to those of one timeout, and returns the highest. */
static uint64_t note_peak(uint64_t peaks[static GP_IDLE_TICKS + 1], uint64_t latest)
{
    uint64_t peak = 0;

    memmove(peaks + 1, peaks, GP_IDLE_TICKS * sizeof *peaks);
    peaks[0] = latest;
    for (size_t i = 0; i <= GP_IDLE_TICKS; i++)
        peak = gp_max(peak, peaks[i]);
    return peak;
}

/*
 * A host page takes over 100 times as long to create as a device's, so those that a spike has
 * needed stay for a whole timeout, with a margin for the pages that it uses in part.
 */
static void expire_host_pages(struct gp_cuda_pool *pool)
{
    struct gp_host_pages *host = &pool->core.stitched.host;
    uint64_t peak = note_peak(pool->host_peaks, host->recent_peak);
    uint64_t keep = peak ? peak + peak / 2 + 16 * pool->core.stitched.page : 0;

    host->recent_peak = 0;
    if (timeout_ns && host->committed.now > keep) {
        gp_cuda_pool_poll(pool);
        gp_pool_trim_host(&pool->core, keep);
    }
}

/* Pages are all alike, so what has been idle throughout is what the recent peak did not need. */
static void expire_pages(struct gp_cuda_pool *pool)
{
    const struct gp_stream_pool *stream_pool = gp_as_stream_pool(pool);
    struct gp_pool *core = &pool->core;
    uint64_t peak = note_peak(pool->peaks, recent_need(pool)), page = core->stitched.page;

    uint64_t keep =
        timeout_ns ? gp_max(peak, stream_pool ? stream_pool->kept_when_idle : 0) : GP_SIZE_MAX;
    keep = gp_round_up(gp_min(keep, GP_SIZE_MAX), page);
    if (core->stitched.committed.now > keep || gp_pool_may_exceed_max_idle(core)) {
        gp_cuda_pool_poll(pool);
        gp_pool_trim_to(core, keep);
    }
    expire_host_pages(pool);
}

static void tick(struct gp_gpu *gpu)
{
    gp_gpu_lock(gpu);
    GP_EACH_POOL (pool, gpu) {
        pool->core.arena.clock = gp_shim_now_ns();
        if (!pool->is_open)
            continue;
        complete_frees_without_event(pool);
        (gp_pool_is_stitched(&pool->core) ? expire_pages : expire_chunks)(pool);
    }
    gp_gpu_unlock(gpu);
}

static void *run_timer(void *unused)
{
    struct timespec interval = gp_timespec(tick_ns);

    pthread_setname_np(pthread_self(), "growpool-idle");
    while (!is_exiting) {
        nanosleep(&interval, NULL);
        is_ticking = true;
        for (struct gp_gpu *gpu = NULL; !is_exiting && (gpu = gp_gpu_next(gpu));)
            tick(gpu);
        is_ticking = false;
    }
    return unused;
}

/* This runs before the exit handlers of the driver, which were added earlier. */
static void stop_timer(void)
{
    uint64_t deadline = gp_now_ns() + GP_NS_PER_S;

    is_exiting = true;
    while (is_ticking && gp_shim_active() && gp_now_ns() < deadline)
        gp_thread_pause();
}

void gp_idle_timer_start(void)
{
    static atomic_flag is_started = ATOMIC_FLAG_INIT;
    const struct gp_flags *flags = gp_shim_flags;

    if (atomic_flag_test_and_set(&is_started))
        return;
    timeout_ns = gp_flags_idle_timeout_ns(flags);
    tick_ns = timeout_ns ? gp_max(timeout_ns / GP_IDLE_TICKS, GP_NS_PER_MS) : USUAL_TICK_NS;
    /* With max_idle_mb, the timer also notices the frees that streams reach after the job's last
     * call. */
    bool bounds_pages =
        (flags->stitched || flags->stream_ordered) && !gp_flags_idle_is_automatic(flags);
    if ((timeout_ns || bounds_pages) &&
        (atexit(stop_timer) != 0 || gp_thread_start(run_timer, NULL) != 0))
        gp_say("no thread can be started, so idle memory is kept despite idle_timeout_ms");
}
