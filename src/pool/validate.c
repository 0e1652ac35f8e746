/* The pool's invariants, checked by walking everything. For tests and replay. */
#include "pool/pool.h"

struct totals {
    uint64_t requested, allocated, reserved;
};

struct census {
    uint64_t taken, free[GP_CLASSES], idle_bytes[GP_PURPOSES];
};

static const char *check_block(const struct gp_pool *pool, const struct gp_block *block)
{
    if (block->span.size == 0 || block->span.size % pool->policy.alignment)
        return "a block's size is not a positive multiple of the alignment";
    if (block->next && block->next->prev != block)
        return "neighbours disagree";
    if (block->state == GP_BLOCK_FREE)
        return block->next && block->next->state == GP_BLOCK_FREE ? "two free neighbours" : NULL;
    if (gp_arena_block_at(&pool->arena, block->span.addr) != block)
        return "a taken block is not found by its address";
    return NULL;
}

static const char *check_chunk(const struct gp_pool *pool, const struct gp_chunk *chunk,
                               struct census *census, struct totals *totals)
{
    uint64_t addr = chunk->span.addr;
    if (!chunk->first)
        return "a chunk has no blocks";

    for (const struct gp_block *block = chunk->first; block; block = block->next) {
        if (block->span.addr != addr || block->chunk != chunk)
            return "blocks do not tile their chunk";
        const char *broken = check_block(pool, block);
        if (broken)
            return broken;
        addr += block->span.size;
        census->taken += block->state != GP_BLOCK_FREE;
        census->free[chunk->size_class] += block->state == GP_BLOCK_FREE;
        if (block->state == GP_BLOCK_LIVE) {
            totals->requested += block->requested;
            totals->allocated += block->span.size;
        }
    }
    if (gp_chunk_is_idle(chunk))
        census->idle_bytes[chunk->purpose] += chunk->span.size;
    totals->reserved += chunk->span.size;
    return addr == gp_span_end(&chunk->span) ? NULL : "blocks do not fill their chunk";
}

static const char *check_index(const struct gp_fit *fit, enum gp_class size_class,
                               uint64_t expected)
{
    const struct gp_span *last = NULL;

    for (const struct gp_span *span = gp_fit_find(fit, GP_FIT_STEPS); span;
         last = span, span = gp_fit_next(fit, span), expected--) {
        const struct gp_block *block = (const struct gp_block *)span;
        if (block->state != GP_BLOCK_FREE || block->chunk->size_class != size_class)
            return "an index holds a block that is not its own";
        if (last && (last->size == span->size ? last->addr >= span->addr : last->size > span->size))
            return "an index is out of order";
    }
    return expected == 0 ? NULL : "an index misses a free block";
}

static const char *check_idle(const struct gp_arena *arena, const struct census *census)
{
    for (int purpose = 0; purpose < GP_PURPOSES; purpose++) {
        uint64_t listed = 0;
        const struct gp_chunk *chunk;
        TAILQ_FOREACH (chunk, &arena->idle[purpose], idle)
            listed += chunk->span.size;
        if (listed != census->idle_bytes[purpose] || listed != arena->idle_bytes[purpose])
            return "the idle lists disagree with the chunks";
    }
    return NULL;
}

static const char *check_pool(const struct gp_pool *pool, struct totals *totals)
{
    const struct gp_arena *arena = &pool->arena;
    struct census census = {0};
    const char *broken = NULL;
    uint64_t end = 0;

    for (const struct gp_chunk *chunk = gp_arena_first_chunk(arena); chunk && !broken;
         chunk = gp_chunk_next(chunk)) {
        broken =
            chunk->span.addr < end ? "chunks overlap" : check_chunk(pool, chunk, &census, totals);
        end = gp_span_end(&chunk->span);
    }
    for (int size_class = 0; size_class < GP_CLASSES && !broken; size_class++)
        broken = check_index(&arena->free[size_class], size_class, census.free[size_class]);
    if (!broken && census.taken != arena->taken.count)
        broken = "the address map holds a block that is not taken";
    return broken ? broken : check_idle(arena, &census);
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
    const struct gp_usage *usage = &ledger->usage;
    if (totals.requested != usage->requested.now || totals.allocated != usage->allocated.now ||
        totals.reserved != usage->reserved.now)
        return "the ledger disagrees with its pools";
    return totals.reserved <= ledger->limit ? NULL : "the limit is exceeded";
}
