#include "pool/slots.h"

struct gp_chunk *gp_slots_add_range(struct gp_pool *pool, struct gp_span **absent,
                                    struct gp_run range)
{
    struct gp_chunk *chunk =
        gp_arena_add_unindexed(&pool->arena, range.addr, range.size, GP_BASE_RANGE);

    chunk->first->state = GP_BLOCK_ABSENT;
    gp_spans_insert_by_address(absent, &chunk->first->span);
    return chunk;
}

void gp_slots_fill(struct gp_pool *pool, struct gp_span **absent, uint64_t bytes)
{
    while (bytes > 0) {
        struct gp_block *block = (struct gp_block *)gp_spans_first(*absent);
        gp_spans_remove(absent, &block->span);
        if (block->span.size > bytes) {
            struct gp_block *rest = gp_arena_split(&pool->arena, block, block->span.size - bytes);
            rest->state = GP_BLOCK_ABSENT;
            gp_spans_insert_by_address(absent, &rest->span);
        }
        bytes -= block->span.size;
        gp_holes_add(pool, block, GP_CLEAN, 0);
    }
}

void gp_slots_vacate(struct gp_pool *pool, struct gp_span **absent, struct gp_block *hole,
                     struct gp_run pages)
{
    struct gp_block *block = gp_holes_cut(pool, hole, pages, GP_BLOCK_ABSENT);

    if (block->next && block->next->state == GP_BLOCK_ABSENT) {
        gp_spans_remove(absent, &block->next->span);
        gp_arena_absorb_next(&pool->arena, block);
    }
    if (block->prev && block->prev->state == GP_BLOCK_ABSENT)
        gp_arena_absorb_next(&pool->arena, block->prev);
    else
        gp_spans_insert_by_address(absent, &block->span);
}
