/* Placement in a stitched pool, and the pages behind it. */
#include "pool/stitch.h"

#include "base/pages.h"
#include "pool/account.h"
#include "pool/slots.h"
#include "pool/spill.h"
#include "pool/views.h"

#include <stdlib.h>

/* Far above any device. It bounds the page-by-page loop when a replay meets an absurd request. */
#define MAX_CAPACITY (4096 * GP_GIB)

void gp_stitch_init(struct gp_stitched *stitched, uint64_t page, uint64_t capacity, uint64_t spill)
{
    memset(stitched, 0, sizeof *stitched);
    stitched->page = page;
    stitched->capacity =
        gp_round_up(capacity ? gp_min(capacity, MAX_CAPACITY) : MAX_CAPACITY, page);
    stitched->host.capacity = gp_min(spill, MAX_CAPACITY) / page * page;
    TAILQ_INIT(&stitched->idle_views);
}

void gp_stitch_destroy(struct gp_pool *pool)
{
    struct gp_stitched *stitched = &pool->stitched;

    for (struct gp_chunk *chunk = gp_arena_first_chunk(&pool->arena), *next; chunk; chunk = next) {
        next = gp_chunk_next(chunk);
        if (chunk->purpose == GP_VIEW) {
            gp_spans_remove(&pool->arena.by_address, &chunk->span);
            free(chunk);
        }
    }
    for (size_t i = 0; i < GP_MAX_LANES; i++)
        gp_pages_put(stitched->lanes[i], gp_stitch_lane_size(stitched));
    free(stitched->free_runs);
    gp_stitch_init(stitched, stitched->page, stitched->capacity, stitched->host.capacity);
}

static enum gp_status reserve_base_range(struct gp_pool *pool)
{
    struct gp_stitched *stitched = &pool->stitched;
    uint64_t addr, size = stitched->capacity + stitched->host.capacity;

    if (!gp_stitch_open_lane(stitched, GP_CLEAN) || !gp_slab_reserve(&pool->arena.chunks, 2))
        return GP_NO_HOST_MEMORY;
    enum gp_status status = pool->device->ops->map(pool->device, size, NULL, 0, &addr);
    if (status != GP_OK) {
        GP_REPORT(pool, .op = GP_OP_CHUNK_REFUSED, .size = size, .reason = status);
        return status;
    }
    GP_REPORT(pool, .op = GP_OP_RANGE_ALLOC, .addr = addr, .size = size);
    struct gp_run on_device = {addr, stitched->capacity};
    struct gp_run on_host = {addr + stitched->capacity, stitched->host.capacity};
    stitched->base_range = gp_slots_add_range(pool, &stitched->absent, on_device);
    if (on_host.size > 0)
        stitched->host.range = gp_slots_add_range(pool, &stitched->host.absent, on_host);
    return GP_OK;
}

static void drop_page(struct gp_pool *pool, uint64_t addr)
{
    uint64_t page = pool->stitched.page;

    pool->stitched.committed.now -= page;
    gp_account_released(pool, addr, page);
    pool->device->ops->decommit(pool->device, addr, page);
}

/* A walk over the absent addresses, page by page, from the lowest. */
struct slots {
    const struct gp_span *span;
    uint64_t addr;
};

static struct slots first_slot(const struct gp_stitched *stitched)
{
    const struct gp_span *span = gp_spans_first(stitched->absent);
    return (struct slots){span, span->addr};
}

static void next_slot(struct slots *slots, uint64_t page)
{
    slots->addr += page;
    if (slots->addr == gp_span_end(slots->span) && (slots->span = gp_spans_next(slots->span)))
        slots->addr = slots->span->addr;
}

/* Commits pages at the lowest absent addresses: all of `bytes`, which are reserved, or none. */
static enum gp_status create_pages(struct gp_pool *pool, uint64_t bytes)
{
    struct gp_stitched *stitched = &pool->stitched;
    uint64_t page = stitched->page, made = 0;
    enum gp_status status = GP_OK;

    for (struct slots slots = first_slot(stitched); made < bytes; next_slot(&slots, page)) {
        status = pool->device->ops->commit(pool->device, slots.addr, page);
        if (status != GP_OK)
            break;
        gp_account_obtained(pool, slots.addr, page);
        gp_gauge_add(&stitched->committed, page);
        made += page;
    }
    if (status == GP_OK)
        return GP_OK;

    gp_budget_release(pool->ledger, bytes - made);
    GP_REPORT(pool, .op = GP_OP_CHUNK_REFUSED, .size = page, .reason = status);
    for (struct slots slots = first_slot(stitched); made > 0; next_slot(&slots, page), made -= page)
        drop_page(pool, slots.addr);
    return status;
}

static enum gp_status grow(struct gp_pool *pool, uint64_t bytes)
{
    struct gp_stitched *stitched = &pool->stitched;

    if (!gp_budget_reserve(pool->ledger, bytes, 0))
        return GP_OVER_LIMIT;
    /* A hopeless request, such as cuDNN's probe for the largest workspace, must create no pages. */
    if (bytes > stitched->capacity - stitched->committed.now ||
        (bytes > stitched->page && bytes > gp_account_available(pool))) {
        gp_budget_release(pool->ledger, bytes);
        return GP_DEVICE_FULL;
    }
    enum gp_status status = create_pages(pool, bytes);
    if (status == GP_OK)
        gp_slots_fill(pool, &stitched->absent, bytes);
    return status;
}

void gp_stitch_release(struct gp_pool *pool, uint64_t bytes)
{
    struct gp_stitched *stitched = &pool->stitched;

    if (stitched->idle == 0)
        return;
    gp_holes_clear_free_runs(stitched);
    bytes = gp_round_up(gp_min(bytes, gp_holes_list_free_runs(stitched, GP_CLEAN, GP_ON_DEVICE)),
                        stitched->page);
    for (size_t i = 0; bytes > 0 && gp_slab_reserve(&pool->arena.blocks, 2); i++) {
        struct gp_run pages = gp_free_run_end(&stitched->free_runs[i], bytes);
        gp_views_drop_over(pool, pages);
        for (uint64_t offset = 0; offset < pages.size; offset += stitched->page)
            drop_page(pool, pages.addr + offset);
        gp_slots_vacate(pool, &stitched->absent, stitched->free_runs[i].hole, pages);
        bytes -= pages.size;
    }
}

static struct gp_block *best_hole(const struct gp_stitched *stitched, uint64_t size, uint16_t lane)
{
    return (struct gp_block *)gp_fit_find(&stitched->lanes[lane]->free[GP_ON_DEVICE], size);
}

/*
 * Finds a hole. Failing that, fills `free_runs` and sets `*shortfall` to the bytes they lack. With
 * several streams, each uses its own lane first. Otherwise one stream would move clean memory into
 * its lane and keep reusing it, and the others would grow the pool without end.
 */
static struct gp_block *search(struct gp_stitched *stitched, uint64_t size, uint16_t lane,
                               uint64_t *shortfall)
{
    uint64_t whole = gp_round_up(size, stitched->page), free_bytes = 0;
    struct gp_block *own = lane == GP_CLEAN ? NULL : best_hole(stitched, size, lane);

    *shortfall = 0;
    gp_holes_clear_free_runs(stitched);
    if (stitched->shared && lane != GP_CLEAN &&
        (own || (free_bytes = gp_holes_list_free_runs(stitched, lane, GP_ON_DEVICE)) >= whole))
        return own;

    struct gp_block *clean = best_hole(stitched, size, GP_CLEAN);
    if (own || clean)
        return !own || (clean && clean->span.size < own->span.size) ? clean : own;

    if (!stitched->shared && lane != GP_CLEAN)
        free_bytes = gp_holes_list_free_runs(stitched, lane, GP_ON_DEVICE);
    free_bytes += gp_holes_list_free_runs(stitched, GP_CLEAN, GP_ON_DEVICE);
    *shortfall = gp_excess(whole, free_bytes);
    return NULL;
}

uint64_t gp_stitch_shortfall(struct gp_pool *pool, uint64_t size, uint16_t lane)
{
    uint64_t shortfall = gp_round_up(size, pool->stitched.page);
    if (pool->stitched.base_range && pool->stitched.lanes[lane])
        search(&pool->stitched, size, lane, &shortfall);
    return shortfall;
}

/*
 * Obtains as much of the shortfall as the device gives, and host pages for the rest. The host is
 * asked first, so that a request that it cannot complete creates no pages on the device.
 */
__attribute__((cold, noinline)) static enum gp_status grow_and_spill(struct gp_pool *pool,
                                                                     struct gp_spill spill)
{
    struct gp_stitched *stitched = &pool->stitched;
    uint64_t page = stitched->page, allowed = gp_budget_room(pool->ledger), grown = 0;
    uint64_t room =
        gp_min(gp_min(allowed, gp_account_available(pool)) / page * page, spill.shortfall);
    enum gp_status refusal = allowed < spill.shortfall ? GP_OVER_LIMIT : GP_DEVICE_FULL;

    assert(stitched->host.range);
    spill.shortfall -= room;
    if (!gp_spill_prepare(pool, spill))
        return refusal;
    /* A page at a time, since the driver may refuse the last of what it calls free. */
    enum gp_status status = GP_OK;
    while (grown < room && status == GP_OK) {
        status = gp_slab_reserve(&pool->arena.blocks, 4) ? grow(pool, page) : GP_NO_HOST_MEMORY;
        grown += status == GP_OK ? page : 0;
    }
    spill.shortfall += room - grown;
    if (gp_is_refusal(status))
        status = gp_spill_prepare(pool, spill) ? GP_OK : status;
    if (status != GP_OK)
        gp_stitch_release(pool, grown);
    return status;
}

static enum gp_status take(struct gp_pool *pool, uint64_t size, struct gp_call call,
                           struct gp_block **block)
{
    struct gp_stitched *stitched = &pool->stitched;
    uint16_t lane = call.lane;
    uint64_t shortfall, grown = 0;

    /* Enough records for the two ranges, for growth, and for a cut at both ends. */
    if (!gp_slab_reserve(&pool->arena.blocks, 6) || !gp_stitch_open_lane(stitched, lane))
        return GP_NO_HOST_MEMORY;
    enum gp_status status = stitched->base_range ? GP_OK : reserve_base_range(pool);
    if (status != GP_OK)
        return status;

    struct gp_block *found = search(stitched, size, lane, &shortfall);
    if (GP_UNLIKELY(shortfall > 0)) {
        uint64_t before = stitched->committed.now;
        status = call.may_spill ? grow_and_spill(pool, (struct gp_spill){size, shortfall, lane})
                                : grow(pool, shortfall);
        if (status != GP_OK)
            return status;
        grown = stitched->committed.now - before;
        found = search(stitched, size, lane, &shortfall);
    }
    if (found)
        found = gp_holes_take(pool, found, size);
    else if (shortfall == 0)
        status = gp_views_take(pool, size, 0, &found);
    else if (call.may_spill)
        status = gp_spill_take(pool, (struct gp_spill){size, shortfall, lane}, &found);
    else
        status = GP_NO_HOST_MEMORY;
    if (status != GP_OK) {
        gp_stitch_release(pool, grown);
        return status;
    }
    found->state = GP_BLOCK_LIVE;
    found->lane = lane;
    gp_map_add(&pool->arena.taken, found->span.addr, found);
    *block = found;
    return GP_OK;
}

enum gp_status gp_stitch_take(struct gp_pool *pool, uint64_t size, struct gp_call call,
                              struct gp_block **block)
{
    struct gp_stitched *stitched = &pool->stitched;

    if (call.lane != GP_CLEAN || stitched->shared || stitched->first_lane == GP_CLEAN ||
        !stitched->base_range || gp_stitch_shortfall(pool, size, GP_CLEAN) == 0)
        return take(pool, size, call, block);

    /* The new pages must not merge into the one stream's holes, where this request cannot go. */
    stitched->shared = true;
    enum gp_status status = take(pool, size, call, block);
    stitched->shared = false;
    gp_holes_merge_all(pool);
    return status;
}

void gp_stitch_put(struct gp_pool *pool, struct gp_block *block, uint16_t lane)
{
    uint64_t freed_at = lane == GP_CLEAN ? 0 : ++pool->stitched.frees;

    gp_map_remove(&pool->arena.taken, block->span.addr);
    if (block->chunk->purpose == GP_VIEW)
        gp_views_put(pool, (struct gp_view *)block->chunk, lane, freed_at);
    else
        gp_holes_add(pool, block, lane, freed_at);
}
