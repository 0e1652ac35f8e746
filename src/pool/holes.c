#include "pool/holes.h"

#include "base/pages.h"
#include "pool/stitch.h"

#include <stdlib.h>

bool gp_stitch_open_lane(struct gp_stitched *stitched, uint16_t lane)
{
    if (stitched->lanes[lane])
        return true;
    if (!(stitched->lanes[lane] = gp_pages_get(gp_stitch_lane_size(stitched))))
        return false;
    if (lane != GP_CLEAN) {
        stitched->shared = stitched->first_lane != GP_CLEAN;
        stitched->first_lane = stitched->shared ? stitched->first_lane : lane;
    }
    return true;
}

/* The whole pages in a hole. */
static struct gp_run pages_in(const struct gp_stitched *stitched, const struct gp_span *hole)
{
    uint64_t page = stitched->page, base = stitched->base_range->span.addr;
    uint64_t first = gp_round_up(hole->addr - base, page);
    return (struct gp_run){base + first,
                           gp_excess((gp_span_end(hole) - base) & ~(page - 1), first)};
}

static uint64_t *idle_bytes(struct gp_stitched *stitched, enum gp_side side)
{
    return side == GP_ON_HOST ? &stitched->host.idle : &stitched->idle;
}

static void add_to_index(struct gp_stitched *stitched, struct gp_block *hole)
{
    enum gp_side side = gp_side_of(stitched, hole);

    gp_fit_insert(&stitched->lanes[hole->lane]->free[side], &hole->span);
    if (hole->lane == GP_CLEAN)
        *idle_bytes(stitched, side) += pages_in(stitched, &hole->span).size;
}

static void remove_from_index(struct gp_stitched *stitched, struct gp_block *hole)
{
    enum gp_side side = gp_side_of(stitched, hole);

    gp_fit_remove(&stitched->lanes[hole->lane]->free[side], &hole->span);
    if (hole->lane == GP_CLEAN)
        *idle_bytes(stitched, side) -= pages_in(stitched, &hole->span).size;
}

/* With only one stream, a block also merges with clean neighbours: no other stream needs them. */
static bool may_merge(const struct gp_stitched *stitched, const struct gp_block *block,
                      const struct gp_block *neighbour)
{
    return neighbour && neighbour->state == GP_BLOCK_FREE &&
           (neighbour->lane == block->lane || !stitched->shared);
}

static void merge_with_next(struct gp_pool *pool, struct gp_block *block)
{
    block->lane = block->lane == GP_CLEAN ? block->next->lane : block->lane;
    block->freed_at = gp_max(block->freed_at, block->next->freed_at);
    gp_arena_absorb_next(&pool->arena, block);
}

GP_HOT void gp_holes_add(struct gp_pool *pool, struct gp_block *block, uint16_t lane,
                         uint64_t freed_at)
{
    struct gp_stitched *stitched = &pool->stitched;

    block->state = GP_BLOCK_FREE;
    block->lane = lane;
    block->freed_at = freed_at;
    if (may_merge(stitched, block, block->next)) {
        remove_from_index(stitched, block->next);
        merge_with_next(pool, block);
    }
    if (may_merge(stitched, block, block->prev)) {
        block = block->prev;
        remove_from_index(stitched, block);
        merge_with_next(pool, block);
    }
    add_to_index(stitched, block);
}

static void merge_all_in(struct gp_pool *pool, const struct gp_chunk *range)
{
    struct gp_stitched *stitched = &pool->stitched;

    for (struct gp_block *block = range->first; block; block = block->next) {
        while (block->state == GP_BLOCK_FREE && may_merge(stitched, block, block->next)) {
            remove_from_index(stitched, block);
            remove_from_index(stitched, block->next);
            merge_with_next(pool, block);
            add_to_index(stitched, block);
        }
    }
}

void gp_holes_merge_all(struct gp_pool *pool)
{
    merge_all_in(pool, pool->stitched.base_range);
    if (pool->stitched.host.range)
        merge_all_in(pool, pool->stitched.host.range);
}

/* Splits a free block at `addr`. The upper part keeps its lane and free number. */
static struct gp_block *split(struct gp_pool *pool, struct gp_block *hole, uint64_t addr)
{
    struct gp_block *high = gp_arena_split(&pool->arena, hole, gp_span_end(&hole->span) - addr);
    high->state = GP_BLOCK_FREE;
    high->lane = hole->lane;
    high->freed_at = hole->freed_at;
    return high;
}

GP_HOT struct gp_block *gp_holes_cut(struct gp_pool *pool, struct gp_block *from, struct gp_run run,
                                     enum gp_block_state state)
{
    struct gp_block *block = from;
    while (run.addr >= gp_span_end(&block->span))
        block = block->next;
    assert(block->state == GP_BLOCK_FREE && run.addr + run.size <= gp_span_end(&block->span));

    remove_from_index(&pool->stitched, block);
    if (run.addr > block->span.addr) {
        block = split(pool, block, run.addr);
        add_to_index(&pool->stitched, block->prev);
    }
    if (run.size < block->span.size)
        add_to_index(&pool->stitched, split(pool, block, run.addr + run.size));
    block->state = state;
    return block;
}

struct gp_block *gp_holes_take(struct gp_pool *pool, struct gp_block *hole, uint64_t size)
{
    struct gp_run run = {hole->span.addr, size};

    if (pool->policy.aligns_segments && size % GP_DRIVER_PAGE == 0) {
        uint64_t base = pool->stitched.base_range->span.addr;
        uint64_t aligned = base + gp_round_up(run.addr - base, GP_DRIVER_PAGE);
        if (aligned + size <= gp_span_end(&hole->span))
            run.addr = aligned;
    }
    return gp_holes_cut(pool, hole, run, GP_BLOCK_LIVE);
}

static bool reserve_free_run(struct gp_stitched *stitched)
{
    if (stitched->free_run_count < stitched->free_run_capacity)
        return true;
    size_t capacity = 2 * stitched->free_run_capacity + 256;
    struct gp_free_run *larger = realloc(stitched->free_runs, capacity * sizeof *larger);
    if (!larger)
        return false;
    stitched->free_runs = larger;
    stitched->free_run_capacity = capacity;
    return true;
}

uint64_t gp_holes_list_free_runs(struct gp_stitched *stitched, uint16_t lane, enum gp_side side)
{
    const struct gp_fit *fit = &stitched->lanes[lane]->free[side];
    uint64_t total = 0, all = lane == GP_CLEAN ? *idle_bytes(stitched, side) : GP_UNLIMITED;

    for (struct gp_span *hole = gp_fit_find(fit, stitched->page);
         hole && total < all && reserve_free_run(stitched); hole = gp_fit_next(fit, hole)) {
        struct gp_run pages = pages_in(stitched, hole);
        if (pages.size > 0)
            stitched->free_runs[stitched->free_run_count++] =
                (struct gp_free_run){pages, (struct gp_block *)hole};
        total += pages.size;
    }
    return total;
}

/* Moves the holes that were freed by `through` to another lane. No two of them are neighbours. */
static void move_holes_in(struct gp_pool *pool, const struct gp_fit *fit, uint64_t through,
                          uint16_t to, uint64_t freed_at)
{
    for (struct gp_span *span = gp_fit_find(fit, GP_FIT_STEPS), *next; span; span = next) {
        struct gp_block *hole = (struct gp_block *)span;
        next = gp_fit_next(fit, span);
        if (hole->freed_at <= through) {
            remove_from_index(&pool->stitched, hole);
            gp_holes_add(pool, hole, to, freed_at);
        }
    }
}

static void move_holes(struct gp_pool *pool, uint16_t from, uint64_t through, uint16_t to,
                       uint64_t freed_at)
{
    const struct gp_lane *lane = pool->stitched.lanes[from];

    move_holes_in(pool, &lane->free[GP_ON_DEVICE], through, to, freed_at);
    if (GP_UNLIKELY(pool->stitched.host.committed.now > 0))
        move_holes_in(pool, &lane->free[GP_ON_HOST], through, to, freed_at);
}

void gp_stitch_pass(struct gp_pool *pool, uint16_t lane, uint64_t through)
{
    uint64_t *passed = &pool->stitched.lanes[lane]->passed;

    *passed = gp_max(*passed, through); /* a replay may be ahead of its recording */
    move_holes(pool, lane, through, GP_CLEAN, 0);
}

void gp_stitch_hand_over(struct gp_pool *pool, uint16_t from, uint16_t to)
{
    move_holes(pool, from, UINT64_MAX, to, ++pool->stitched.frees);
}
