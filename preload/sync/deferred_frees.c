#include "sync/deferred_frees.h"

#include <stdlib.h>

struct gp_deferred_free {
    STAILQ_ENTRY(gp_deferred_free) link;
    struct gp_block *block;
    uint64_t number;
    struct gp_cuda_event event;
    bool is_recorded;
};

/* The stream's host function and our list each hold a reference. */
struct gp_cross_context_free {
    struct gp_cross_context_free *next;
    struct gp_block *block;
    atomic_int references;
};

static void unreference(void *argument)
{
    struct gp_cross_context_free *entry = argument;
    if (--entry->references == 0)
        free(entry);
}

void gp_deferred_init(struct gp_deferred_frees *frees, struct gp_pool *pool)
{
    *frees = (struct gp_deferred_frees){
        .pool = pool,
        .records.record_size = sizeof(struct gp_deferred_free),
    };
    STAILQ_INIT(&frees->queue);
    STAILQ_INIT(&frees->spare);
}

void gp_deferred_destroy(struct gp_deferred_frees *frees)
{
    for (struct gp_cross_context_free *entry = frees->cross_context, *next; entry; entry = next) {
        next = entry->next;
        unreference(entry);
    }
    gp_slab_destroy(&frees->records);
    gp_deferred_init(frees, frees->pool);
}

/* The record that the next free will use; NULL if the host has no memory. */
static struct gp_deferred_free *next_spare(struct gp_deferred_frees *frees)
{
    if (STAILQ_EMPTY(&frees->spare) && gp_slab_reserve(&frees->records, 1)) {
        struct gp_deferred_free *entry = gp_slab_take(&frees->records);
        *entry = (struct gp_deferred_free){0};
        STAILQ_INSERT_HEAD(&frees->spare, entry, link);
    }
    return STAILQ_FIRST(&frees->spare);
}

CUresult gp_deferred_add(struct gp_deferred_frees *frees, struct gp_block *block,
                         struct gp_call call)
{
    struct gp_deferred_free *entry = next_spare(frees);
    if (!entry)
        return CUDA_ERROR_OUT_OF_MEMORY;

    STAILQ_REMOVE_HEAD(&frees->spare, link);
    entry->block = block;
    entry->number = ++frees->count;
    frees->without_event += !entry->is_recorded;
    STAILQ_INSERT_TAIL(&frees->queue, entry, link);
    gp_pool_hold(frees->pool, block, call);
    return CUDA_SUCCESS;
}

CUresult gp_deferred_add_past_captures(struct gp_deferred_frees *frees, struct gp_block *block,
                                       struct gp_call call)
{
    CUresult result = gp_deferred_add(frees, block, call);
    if (result == CUDA_SUCCESS)
        frees->last_past_captures = frees->count;
    return result;
}

CUresult gp_deferred_add_on_stream(struct gp_deferred_frees *frees, struct gp_block *block,
                                   struct gp_call call, struct gp_stream stream)
{
    struct gp_deferred_free *entry = next_spare(frees);
    CUresult result =
        entry ? gp_cuda_event_record(&entry->event, stream) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS)
        return result;
    entry->is_recorded = true;
    return gp_deferred_add(frees, block, call);
}

CUresult gp_deferred_add_cross_context(struct gp_deferred_frees *frees, struct gp_block *block,
                                       struct gp_call call, CUstream stream)
{
    struct gp_cross_context_free *entry = malloc(sizeof *entry);
    if (!entry)
        return CUDA_ERROR_OUT_OF_MEMORY;

    *entry = (struct gp_cross_context_free){frees->cross_context, block, .references = 2};
    CUresult result = gp_driver()->cuLaunchHostFunc(stream, unreference, entry);
    if (result != CUDA_SUCCESS) {
        free(entry);
        return result;
    }
    frees->cross_context = entry;
    gp_pool_hold(frees->pool, block, call);
    return CUDA_SUCCESS;
}

bool gp_deferred_cover(struct gp_deferred_frees *frees, struct gp_stream stream)
{
    struct gp_deferred_free *entry;

    STAILQ_FOREACH(entry, &frees->queue, link)
    {
        if (entry->is_recorded)
            continue;
        if (gp_cuda_event_record(&entry->event, stream) != CUDA_SUCCESS)
            return false;
        entry->is_recorded = true;
        frees->without_event--;
    }
    return true;
}

static void release_oldest(struct gp_deferred_frees *frees, uint16_t lane)
{
    struct gp_deferred_free *entry = STAILQ_FIRST(&frees->queue);

    STAILQ_REMOVE_HEAD(&frees->queue, link);
    frees->without_event -= !entry->is_recorded;
    entry->is_recorded = false;
    STAILQ_INSERT_HEAD(&frees->spare, entry, link);
    gp_pool_reuse(frees->pool, entry->block, lane);
}

void gp_deferred_release_all(struct gp_deferred_frees *frees, uint16_t lane)
{
    while (!STAILQ_EMPTY(&frees->queue))
        release_oldest(frees, lane);
}

/* An event is queried even after a wait, which skips any stream that has begun to capture. */
static bool is_complete(const struct gp_deferred_free *entry, uint64_t waited_through)
{
    return entry->is_recorded ? gp_cuda_event_query(&entry->event) == CUDA_SUCCESS
                              : entry->number <= waited_through;
}

void gp_deferred_poll(struct gp_deferred_frees *frees, uint64_t waited_through)
{
    while (!STAILQ_EMPTY(&frees->queue) && is_complete(STAILQ_FIRST(&frees->queue), waited_through))
        release_oldest(frees, GP_CLEAN);

    for (struct gp_cross_context_free **link = &frees->cross_context, *entry; (entry = *link);) {
        if (entry->references > 1) {
            link = &entry->next;
            continue;
        }
        *link = entry->next;
        gp_pool_reuse(frees->pool, entry->block, GP_CLEAN);
        unreference(entry);
    }
}

void gp_deferred_poll_after_wait(struct gp_deferred_frees *frees, struct gp_deferred_mark mark)
{
    const struct gp_deferred_free *oldest = STAILQ_FIRST(&frees->queue);
    bool may_have_skipped = gp_captures > 0 || gp_captures_ended != mark.captures_ended;
    bool is_in_vain = may_have_skipped && oldest && oldest->number <= frees->last_past_captures;

    gp_deferred_poll(frees, is_in_vain ? 0 : mark.count);
}

bool gp_deferred_is_queued(const struct gp_deferred_frees *frees, uint64_t through)
{
    const struct gp_deferred_free *oldest = STAILQ_FIRST(&frees->queue);
    return frees->cross_context || (oldest && oldest->is_recorded && oldest->number <= through);
}
