#include "pool/views.h"

#include "pool/holes.h"

#include <stdlib.h>

static size_t bucket_of(const struct gp_stitched *stitched, uint64_t size)
{
    return size / stitched->page % GP_VIEW_BUCKETS;
}

static void enter_cache(struct gp_stitched *stitched, struct gp_view *view)
{
    TAILQ_INSERT_TAIL(&stitched->idle_views, view, by_age);
    LIST_INSERT_HEAD(&stitched->idle_by_size[bucket_of(stitched, view->chunk.span.size)], view,
                     by_size);
    stitched->idle_view_count++;
    stitched->idle_view_bytes += view->chunk.span.size;
}

static void leave_cache(struct gp_stitched *stitched, struct gp_view *view)
{
    TAILQ_REMOVE(&stitched->idle_views, view, by_age);
    LIST_REMOVE(view, by_size);
    stitched->idle_view_count--;
    stitched->idle_view_bytes -= view->chunk.span.size;
}

static void unmap(struct gp_pool *pool, struct gp_view *view)
{
    struct gp_span *span = &view->chunk.span;

    leave_cache(&pool->stitched, view);
    gp_spans_remove(&pool->arena.by_address, span);
    GP_REPORT(pool, .op = GP_OP_RANGE_FREE, .addr = span->addr, .size = span->size);
    pool->device->ops->unmap(pool->device, span->addr, span->size);
    free(view);
}

static void evict_excess(struct gp_pool *pool)
{
    struct gp_stitched *stitched = &pool->stitched;

    for (struct gp_view *view = TAILQ_FIRST(&stitched->idle_views), *next;
         view && gp_stitch_has_excess_views(stitched); view = next) {
        next = TAILQ_NEXT(view, by_age);
        if (view->block.freed_at <= stitched->lanes[view->block.lane]->passed)
            unmap(pool, view);
    }
}

static bool maps_any_of(const struct gp_view *view, struct gp_run pages)
{
    for (const struct gp_run *run = view->runs; run < view->runs + view->run_count; run++)
        if (run->addr < pages.addr + pages.size && pages.addr < run->addr + run->size)
            return true;
    return false;
}

void gp_views_drop_over(struct gp_pool *pool, struct gp_run pages)
{
    for (struct gp_view *view = TAILQ_FIRST(&pool->stitched.idle_views), *next; view; view = next) {
        next = TAILQ_NEXT(view, by_age);
        if (maps_any_of(view, pages))
            unmap(pool, view);
    }
}

static const struct gp_free_run *free_run_containing(const struct gp_stitched *stitched,
                                                     struct gp_run run)
{
    for (size_t i = 0; i < stitched->free_run_count; i++) {
        const struct gp_run *free_run = &stitched->free_runs[i].run;
        if (run.addr >= free_run->addr && run.addr + run.size <= free_run->addr + free_run->size)
            return &stitched->free_runs[i];
    }
    return NULL;
}

/* Pages are interchangeable, so any cached view of the right size will do if its pages are free. */
static struct gp_view *find_cached(const struct gp_stitched *stitched, uint64_t size,
                                   uint64_t on_host)
{
    struct gp_view *view;

    LIST_FOREACH (view, &stitched->idle_by_size[bucket_of(stitched, size)], by_size) {
        size_t free_count = 0;
        while (view->chunk.span.size == size && view->on_host == on_host &&
               free_count < view->run_count &&
               free_run_containing(stitched, view->runs[free_count]))
            free_count++;
        if (free_count == view->run_count)
            return view;
    }
    return NULL;
}

static struct gp_view *plan_view(const struct gp_stitched *stitched, uint64_t size)
{
    size_t count = 0;
    for (uint64_t found = 0; found < size; count++)
        found += stitched->free_runs[count].run.size;

    struct gp_view *view = malloc(sizeof *view + count * sizeof *view->runs);
    if (!view)
        return NULL;
    *view = (struct gp_view){
        .chunk = {.span.size = size, .first = &view->block, .purpose = GP_VIEW},
        .block = {.chunk = &view->chunk},
        .run_count = count,
    };
    for (size_t i = 0; i < count; i++) {
        view->runs[i] = stitched->free_runs[i].run;
        view->runs[i].size = gp_min(view->runs[i].size, size);
        size -= view->runs[i].size;
    }
    return view;
}

/* Adds an idle view to the cache. */
static enum gp_status map_view(struct gp_pool *pool, uint64_t size, struct gp_view **mapped)
{
    evict_excess(pool);
    struct gp_view *view = plan_view(&pool->stitched, size);
    if (!view)
        return GP_NO_HOST_MEMORY;

    uint64_t addr;
    enum gp_status status =
        pool->device->ops->map(pool->device, size, view->runs, view->run_count, &addr);
    if (status != GP_OK) {
        GP_REPORT(pool, .op = GP_OP_CHUNK_REFUSED, .size = size, .reason = status);
        free(view);
        return status;
    }
    view->chunk.span.addr = view->block.span.addr = addr;
    gp_spans_insert_by_address(&pool->arena.by_address, &view->chunk.span);
    enter_cache(&pool->stitched, view);
    pool->ledger->usage.pages_aliased += size / pool->stitched.page;

    GP_REPORT(pool, .op = GP_OP_RANGE_ALLOC, .addr = addr, .size = size);
    for (const struct gp_run *run = view->runs; run < view->runs + view->run_count; run++) {
        GP_REPORT(pool, .op = GP_OP_ALIAS, .addr = addr, .size = run->size, .of = run->addr);
        addr += run->size;
    }
    *mapped = view;
    return GP_OK;
}

enum gp_status gp_views_take(struct gp_pool *pool, uint64_t size, uint64_t on_host,
                             struct gp_block **block)
{
    struct gp_stitched *stitched = &pool->stitched;
    uint64_t whole = gp_round_up(size, stitched->page);
    struct gp_view *view = find_cached(stitched, whole, on_host);

    size_t cuts = view ? view->run_count : stitched->free_run_count;
    if (!gp_slab_reserve(&pool->arena.blocks, 2 * cuts))
        return GP_NO_HOST_MEMORY;
    enum gp_status status = view ? GP_OK : map_view(pool, whole, &view);
    if (status != GP_OK)
        return status;

    /* The unused end of the last page stays free, in the base range. */
    leave_cache(stitched, view);
    view->block.span.size = size;
    view->on_host = on_host;
    view->pieces = NULL;
    for (const struct gp_run *run = view->runs; size > 0; run++) {
        struct gp_run used = {run->addr, gp_min(run->size, size)};
        struct gp_block *piece =
            gp_holes_cut(pool, free_run_containing(stitched, *run)->hole, used, GP_BLOCK_LENT);
        piece->next_piece = view->pieces;
        view->pieces = piece;
        size -= used.size;
    }
    *block = &view->block;
    return GP_OK;
}

void gp_views_put(struct gp_pool *pool, struct gp_view *view, uint16_t lane, uint64_t freed_at)
{
    for (struct gp_block *piece = view->pieces, *next; piece; piece = next) {
        next = piece->next_piece;
        gp_holes_add(pool, piece, lane, freed_at);
    }
    view->block.state = GP_BLOCK_FREE;
    view->block.span.size = view->chunk.span.size;
    view->block.lane = lane;
    view->block.freed_at = freed_at;
    enter_cache(&pool->stitched, view);
}
