/* The pool's invariants, checked by walking everything. For tests and replay. */
#include "pool/holes.h"
#include "pool/pool.h"

struct totals {
    uint64_t requested, allocated, reserved, host_pages;
};

struct counts {
    uint64_t taken, free, idle_bytes[GP_PURPOSES];
    uint64_t committed[GP_SIDES], idle[GP_SIDES], lent, in_views; /* bytes */
};

static bool should_have_merged(const struct gp_pool *pool, const struct gp_block *block)
{
    const struct gp_block *next = block->next;
    if (!next || next->state != block->state)
        return false;
    if (block->state != GP_BLOCK_FREE)
        return block->state == GP_BLOCK_ABSENT;
    return !pool->stitched.shared || next->lane == block->lane;
}

static const char *check_block(const struct gp_pool *pool, const struct gp_block *block,
                               struct counts *counts, struct totals *totals)
{
    enum gp_purpose purpose = block->chunk->purpose;
    enum gp_side side = gp_side_of(&pool->stitched, block);
    bool taken = block->state == GP_BLOCK_LIVE || block->state == GP_BLOCK_HELD;

    if (block->span.size == 0 || block->span.size % pool->policy.alignment)
        return "a block's size is not a positive multiple of the alignment";
    if (block->next && block->next->prev != block)
        return "neighbours disagree";
    if (should_have_merged(pool, block))
        return "two free neighbours";
    if (taken && gp_arena_block_at(&pool->arena, block->span.addr) != block)
        return "a taken block is not found by its address";

    counts->taken += taken;
    counts->free += block->state == GP_BLOCK_FREE && purpose != GP_VIEW;
    counts->committed[side] +=
        purpose == GP_BASE_RANGE && block->state != GP_BLOCK_ABSENT ? block->span.size : 0;
    if (purpose == GP_BASE_RANGE && block->state == GP_BLOCK_FREE && block->lane == GP_CLEAN) {
        uint64_t page = pool->stitched.page, offset = block->span.addr - block->chunk->span.addr;
        counts->idle[side] +=
            gp_excess((offset + block->span.size) / page * page, gp_round_up(offset, page));
    }
    counts->lent += block->state == GP_BLOCK_LENT ? block->span.size : 0;
    counts->in_views += purpose == GP_VIEW && taken ? block->span.size : 0;
    if (block->state == GP_BLOCK_LIVE) {
        totals->requested += block->requested;
        totals->allocated += gp_pool_rounded(pool, block->requested);
    }
    return NULL;
}

static const char *check_chunk(const struct gp_pool *pool, const struct gp_chunk *chunk,
                               struct counts *counts, struct totals *totals)
{
    uint64_t addr = chunk->span.addr;
    if (!chunk->first)
        return "a chunk has no blocks";

    for (const struct gp_block *block = chunk->first; block; block = block->next) {
        if (block->span.addr != addr || block->chunk != chunk)
            return "blocks do not tile their chunk";
        const char *broken = check_block(pool, block, counts, totals);
        if (broken)
            return broken;
        addr += block->span.size;
    }
    if (chunk->purpose < GP_BASE_RANGE) {
        counts->idle_bytes[chunk->purpose] += gp_chunk_is_idle(chunk) ? chunk->span.size : 0;
        totals->reserved += chunk->span.size;
    }
    uint64_t slack = chunk->purpose == GP_VIEW ? pool->stitched.page - 1 : 0;
    return gp_span_end(&chunk->span) - addr <= slack ? NULL : "blocks do not fill their chunk";
}

static const struct gp_fit *index_for(const struct gp_pool *pool, const struct gp_block *block)
{
    return block->chunk->purpose == GP_BASE_RANGE
               ? &pool->stitched.lanes[block->lane]->free[gp_side_of(&pool->stitched, block)]
               : &pool->arena.free[block->chunk->size_class];
}

/* Subtracts the index's blocks from `counts->free`. */
static const char *check_index(const struct gp_pool *pool, const struct gp_fit *fit,
                               struct counts *counts)
{
    const struct gp_span *last = NULL;

    for (const struct gp_span *span = gp_fit_find(fit, GP_FIT_STEPS); span;
         last = span, span = gp_fit_next(fit, span), counts->free--) {
        const struct gp_block *block = (const struct gp_block *)span;
        if (block->state != GP_BLOCK_FREE || index_for(pool, block) != fit)
            return "an index holds a block that is not its own";
        if (last && (last->size == span->size ? last->addr >= span->addr : last->size > span->size))
            return "an index is out of order";
    }
    return NULL;
}

static const char *check_indexes(const struct gp_pool *pool, struct counts *counts)
{
    const char *broken = NULL;

    for (int size_class = 0; size_class < GP_CLASSES && !broken; size_class++)
        broken = check_index(pool, &pool->arena.free[size_class], counts);
    for (int lane = 0; lane < GP_MAX_LANES && !broken && pool->stitched.base_range; lane++)
        for (int side = 0;
             side < gp_stitch_sides(&pool->stitched) && !broken && pool->stitched.lanes[lane];
             side++)
            broken = check_index(pool, &pool->stitched.lanes[lane]->free[side], counts);
    return broken || counts->free == 0 ? broken : "an index misses a free block";
}

static const char *check_idle(const struct gp_arena *arena, const struct counts *counts)
{
    for (int purpose = 0; purpose < GP_PURPOSES; purpose++) {
        uint64_t listed = 0;
        const struct gp_chunk *chunk;
        TAILQ_FOREACH (chunk, &arena->idle[purpose], idle)
            listed += chunk->span.size;
        if (listed != counts->idle_bytes[purpose] || listed != arena->idle_bytes[purpose])
            return "the idle lists disagree with the chunks";
    }
    return NULL;
}

static bool pages_agree(const struct gp_stitched *stitched, const struct counts *counts)
{
    return counts->lent == counts->in_views &&
           counts->committed[GP_ON_DEVICE] == stitched->committed.now &&
           counts->committed[GP_ON_HOST] == stitched->host.committed.now &&
           counts->idle[GP_ON_DEVICE] == stitched->idle &&
           counts->idle[GP_ON_HOST] == stitched->host.idle;
}

static const char *check_pool(const struct gp_pool *pool, struct totals *totals)
{
    const struct gp_arena *arena = &pool->arena;
    struct counts counts = {0};
    const char *broken = NULL;
    uint64_t end = 0;

    for (const struct gp_chunk *chunk = gp_arena_first_chunk(arena); chunk && !broken;
         chunk = gp_chunk_next(chunk)) {
        broken =
            chunk->span.addr < end ? "chunks overlap" : check_chunk(pool, chunk, &counts, totals);
        end = gp_span_end(&chunk->span);
    }
    totals->reserved += counts.committed[GP_ON_DEVICE];
    totals->host_pages += counts.committed[GP_ON_HOST];
    broken = broken ? broken : check_indexes(pool, &counts);
    if (!broken && !pages_agree(&pool->stitched, &counts))
        broken = "the pages disagree with the blocks over them";
    if (!broken && counts.taken != arena->taken.count)
        broken = "the address map holds a block that is not taken";
    return broken ? broken : check_idle(arena, &counts);
}

const char *gp_ledger_validate(const struct gp_ledger *ledger)
{
    struct totals totals = {0};
    const struct gp_pool *pool;

    LIST_FOREACH (pool, &ledger->pools, link) {
        const char *broken = check_pool(pool, &totals);
        if (broken)
            return broken;
    }
    for (int route = 0; route < GP_ROUTES; route++) {
        totals.requested += ledger->direct[route].live;
        totals.allocated += ledger->direct[route].live;
        totals.reserved += ledger->direct[route].charged;
    }
    const struct gp_usage *usage = &ledger->usage;
    if (totals.requested != usage->requested.now || totals.allocated != usage->allocated.now ||
        totals.reserved != usage->reserved.now || totals.reserved != ledger->admitted ||
        totals.host_pages != usage->host_pages.now)
        return "the ledger disagrees with its pools";
    /* The driver's pools are the one thing that may pass it. */
    uint64_t in_driver_pools =
        ledger->direct[GP_STREAM_ORDERED].charged + ledger->direct[GP_GRAPH].charged;
    return totals.reserved - in_driver_pools <= ledger->limit ? NULL : "the limit is exceeded";
}
