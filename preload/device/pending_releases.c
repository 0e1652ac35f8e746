#include "device/pending_releases.h"

#include "base/cancel.h"
#include "base/thread.h"
#include "driver/context.h"
#include "process/stopwatch.h"

struct gp_pending_release {
    struct gp_pending_release *next; /* in its thread's queue */
    LIST_ENTRY(gp_pending_release) link;
    struct gp_released_chunk chunk;
    atomic_bool is_claimed; /* by its own thread, or by one that destroys its context */
    atomic_bool is_freed;
};

_Thread_local struct gp_pending_release *gp_release_queue;

static void free_chunk(struct gp_pending_releases *pending, const struct gp_released_chunk *chunk)
{
    GP_CANCEL_GUARD();
    CUstreamCaptureMode mode = gp_driver_relax();
    uint64_t start = gp_stopwatch_start();
    bool pushed;

    gp_context_enter(chunk->context, &pushed); /* the thread's own may have been destroyed */
    gp_driver_check_free(gp_driver()->cuMemFree_v2(chunk->addr), chunk->size);
    if (chunk->pool_to_trim)
        gp_driver()->cuMemPoolTrimTo(chunk->pool_to_trim, 0);
    gp_context_leave(pushed);
    gp_stopwatch_stop(start, &gp_driver_ns);
    gp_driver_restore_mode(mode);
    pending->freed += chunk->size;
}

static void free_unless_claimed(struct gp_pending_releases *pending,
                                struct gp_pending_release *release)
{
    if (atomic_exchange(&release->is_claimed, true))
        return;
    free_chunk(pending, &release->chunk);
    release->is_freed = true;
}

static void free_queue(struct gp_pending_releases *pending)
{
    for (struct gp_pending_release *release = gp_release_queue; release; release = release->next)
        free_unless_claimed(pending, release);
}

/* With the GPU's lock held. */
static void clear_queue(struct gp_pending_releases *pending)
{
    for (struct gp_pending_release *release; (release = gp_release_queue);) {
        gp_release_queue = release->next;
        LIST_REMOVE(release, link);
        gp_slab_give(&pending->records, release);
    }
}

void gp_pending_releases_add(struct gp_pending_releases *pending, struct gp_released_chunk chunk)
{
    pending->queued += chunk.size;
    pending->records.record_size = sizeof(struct gp_pending_release);
    if (!gp_slab_reserve(&pending->records, 1)) {
        free_chunk(pending, &chunk);
        return;
    }
    struct gp_pending_release *release = gp_slab_take(&pending->records);
    *release = (struct gp_pending_release){.next = gp_release_queue, .chunk = chunk};
    LIST_INSERT_HEAD(&pending->all, release, link);
    gp_release_queue = release;
}

void gp_pending_releases_await(const struct gp_pending_releases *pending, uint64_t queued)
{
    while (pending->freed < queued)
        gp_thread_pause();
}

void gp_pending_releases_drain(struct gp_pending_releases *pending)
{
    free_queue(pending);
    clear_queue(pending);
    gp_pending_releases_await(pending, pending->queued);
}

void gp_pending_releases_finish(struct gp_pending_releases *pending, CUcontext context)
{
    struct gp_pending_release *release;

    LIST_FOREACH (release, &pending->all, link) {
        if (release->chunk.context != context)
            continue;
        free_unless_claimed(pending, release);
        while (!release->is_freed)
            gp_thread_pause();
    }
}

void gp_pending_releases_flush(struct gp_pending_releases *pending, struct gp_lock *gpu_lock)
{
    free_queue(pending);
    gp_lock(gpu_lock);
    clear_queue(pending);
    gp_unlock(gpu_lock);
}
