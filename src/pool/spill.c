#include "pool/spill.h"

#include "pool/slots.h"
#include "pool/views.h"

/* A block that is to lie wholly on the host needs no whole page, and no view, if a hole fits it. */
static struct gp_block *best_hole(const struct gp_stitched *stitched, struct gp_spill spill)
{
    if (spill.shortfall < spill.size)
        return NULL;
    struct gp_span *own = gp_fit_find(&stitched->lanes[spill.lane]->free[GP_ON_HOST], spill.size);
    struct gp_span *clean = gp_fit_find(&stitched->lanes[GP_CLEAN]->free[GP_ON_HOST], spill.size);
    return (struct gp_block *)(own ? own : clean);
}

/* Appends the host pages that the lane may use to `free_runs`. Returns their bytes. */
static uint64_t list_free_runs(struct gp_stitched *stitched, uint16_t lane)
{
    uint64_t own = lane == GP_CLEAN ? 0 : gp_holes_list_free_runs(stitched, lane, GP_ON_HOST);
    return own + gp_holes_list_free_runs(stitched, GP_CLEAN, GP_ON_HOST);
}

static uint64_t missing_bytes(struct gp_stitched *stitched, struct gp_spill spill)
{
    if (best_hole(stitched, spill))
        return 0;
    size_t listed = stitched->free_run_count;
    uint64_t free_bytes = list_free_runs(stitched, spill.lane);
    stitched->free_run_count = listed;
    return gp_excess(spill.shortfall, free_bytes);
}

static bool create_page(struct gp_pool *pool)
{
    struct gp_host_pages *host = &pool->stitched.host;
    uint64_t page = pool->stitched.page, addr = gp_spans_first(host->absent)->addr;

    if (!gp_slab_reserve(&pool->arena.blocks, 4))
        return false;
    if (pool->device->ops->commit_host(pool->device, addr, page) != GP_OK) {
        GP_REPORT(pool, .op = GP_OP_CHUNK_REFUSED, .size = page, .reason = GP_DEVICE_FULL);
        return false;
    }
    gp_gauge_add(&host->committed, page);
    gp_gauge_add(&pool->ledger->usage.host_pages, page);
    GP_REPORT_SPILL(pool, .op = GP_OP_HOST_ALLOC, .addr = addr, .size = page);
    gp_slots_fill(pool, &host->absent, page);
    return true;
}

static void drop_page(struct gp_pool *pool, uint64_t addr)
{
    uint64_t page = pool->stitched.page;

    pool->stitched.host.committed.now -= page;
    pool->ledger->usage.host_pages.now -= page;
    GP_REPORT_SPILL(pool, .op = GP_OP_HOST_FREE, .addr = addr, .size = page);
    pool->device->ops->decommit_host(pool->device, addr, page);
}

void gp_spill_release(struct gp_pool *pool, uint64_t bytes)
{
    struct gp_stitched *stitched = &pool->stitched;

    if (stitched->host.idle == 0)
        return;
    gp_holes_clear_free_runs(stitched);
    bytes = gp_min(bytes, gp_holes_list_free_runs(stitched, GP_CLEAN, GP_ON_HOST));
    bytes = gp_round_up(bytes, stitched->page);
    for (size_t i = 0; bytes > 0 && gp_slab_reserve(&pool->arena.blocks, 2); i++) {
        struct gp_run pages = gp_free_run_end(&stitched->free_runs[i], bytes);
        gp_views_drop_over(pool, pages);
        for (uint64_t offset = 0; offset < pages.size; offset += stitched->page)
            drop_page(pool, pages.addr + offset);
        gp_slots_vacate(pool, &stitched->host.absent, stitched->free_runs[i].hole, pages);
        bytes -= pages.size;
    }
}

/* The bytes by which `bytes` more would pass spill_mb. */
static uint64_t overshoot(const struct gp_pool *pool, uint64_t bytes)
{
    return gp_excess(pool->ledger->usage.host_pages.now + bytes, pool->stitched.host.capacity);
}

/* The device's other pools give up their idle host pages, but only if that is enough. */
static bool make_room(struct gp_pool *pool, uint64_t bytes)
{
    uint64_t idle = 0;
    struct gp_pool *each;

    LIST_FOREACH (each, &pool->ledger->pools, link)
        idle += each == pool ? 0 : each->stitched.host.idle;
    if (overshoot(pool, bytes) > idle)
        return false;
    LIST_FOREACH (each, &pool->ledger->pools, link)
        if (each != pool)
            gp_spill_release(each, overshoot(pool, bytes));
    return overshoot(pool, bytes) == 0;
}

static bool host_has_room(struct gp_pool *pool, uint64_t bytes)
{
    uint64_t available =
        gp_min(pool->device->ops->host_available(pool->device, bytes), GP_SIZE_MAX);
    GP_REPORT(pool, .op = GP_OP_HOST_AVAILABLE, .size = available);
    return bytes <= available;
}

bool gp_spill_prepare(struct gp_pool *pool, struct gp_spill spill)
{
    struct gp_stitched *stitched = &pool->stitched;
    uint64_t missing = missing_bytes(stitched, spill), made = 0;

    if (missing > 0 && !(make_room(pool, missing) && host_has_room(pool, missing)))
        return false;
    while (made < missing && create_page(pool))
        made += stitched->page;
    if (made < missing)
        gp_spill_release(pool, made);
    return made == missing;
}

enum gp_status gp_spill_take(struct gp_pool *pool, struct gp_spill spill, struct gp_block **block)
{
    struct gp_block *hole = best_hole(&pool->stitched, spill);

    if (hole) {
        *block = gp_holes_take(pool, hole, spill.size);
        return GP_OK;
    }
    if (list_free_runs(&pool->stitched, spill.lane) < spill.shortfall)
        return GP_NO_HOST_MEMORY;
    return gp_views_take(pool, spill.size, spill.shortfall, block);
}

uint64_t gp_spill_bytes_of(const struct gp_pool *pool, const struct gp_block *block)
{
    if (block->chunk->purpose != GP_VIEW)
        return block->chunk == pool->stitched.host.range ? block->requested : 0;

    const struct gp_view *view = (const struct gp_view *)block->chunk;
    return gp_excess(block->requested, view->chunk.span.size - view->on_host);
}
