#include "pool/arena.h"

#include "base/pages.h"

#include <string.h>

void gp_arena_init(struct gp_arena *arena)
{
    memset(arena, 0, sizeof *arena);
    arena->blocks.record_size = sizeof(struct gp_block);
    arena->chunks.record_size = sizeof(struct gp_chunk);
    for (int purpose = 0; purpose < GP_PURPOSES; purpose++)
        TAILQ_INIT(&arena->idle[purpose]);
}

void gp_arena_destroy(struct gp_arena *arena)
{
    gp_map_destroy(&arena->taken);
    gp_pages_put(arena->sample.addrs, arena->sample.room);
    gp_slab_destroy(&arena->blocks);
    gp_slab_destroy(&arena->chunks);
    gp_arena_init(arena);
}

static void enter_idle(struct gp_arena *arena, struct gp_chunk *chunk)
{
    chunk->idle_since = arena->clock;
    TAILQ_INSERT_TAIL(&arena->idle[chunk->purpose], chunk, idle);
    arena->idle_bytes[chunk->purpose] += chunk->span.size;
}

static void leave_idle(struct gp_arena *arena, struct gp_chunk *chunk)
{
    TAILQ_REMOVE(&arena->idle[chunk->purpose], chunk, idle);
    arena->idle_bytes[chunk->purpose] -= chunk->span.size;
}

struct gp_chunk *gp_arena_add_unindexed(struct gp_arena *arena, uint64_t addr, uint64_t size,
                                        enum gp_purpose purpose)
{
    struct gp_chunk *chunk = gp_slab_take(&arena->chunks);
    struct gp_block *block = gp_slab_take(&arena->blocks);
    struct gp_span span = {.addr = addr, .size = size};

    *chunk = (struct gp_chunk){.span = span, .first = block, .purpose = purpose};
    *block = (struct gp_block){.span = span, .chunk = chunk};
    gp_spans_insert_by_address(&arena->by_address, &chunk->span);
    return chunk;
}

struct gp_chunk *gp_arena_add(struct gp_arena *arena, uint64_t addr, uint64_t size,
                              enum gp_class size_class, enum gp_purpose purpose)
{
    struct gp_chunk *chunk = gp_arena_add_unindexed(arena, addr, size, purpose);

    chunk->size_class = size_class;
    gp_fit_insert(&arena->free[size_class], &chunk->first->span);
    enter_idle(arena, chunk);
    return chunk;
}

void gp_arena_remove(struct gp_arena *arena, struct gp_chunk *chunk)
{
    assert(gp_chunk_is_idle(chunk));
    leave_idle(arena, chunk);
    gp_fit_remove(&arena->free[chunk->size_class], &chunk->first->span);
    gp_spans_remove(&arena->by_address, &chunk->span);
    gp_slab_give(&arena->blocks, chunk->first);
    gp_slab_give(&arena->chunks, chunk);
}

struct gp_block *gp_arena_split(struct gp_arena *arena, struct gp_block *block, uint64_t size)
{
    struct gp_block *high = gp_slab_take(&arena->blocks);

    block->span.size -= size;
    high->span.addr = gp_span_end(&block->span);
    high->span.size = size;
    high->chunk = block->chunk;
    high->prev = block;
    high->next = block->next;
    if (block->next)
        block->next->prev = high;
    block->next = high;
    return high;
}

void gp_arena_absorb_next(struct gp_arena *arena, struct gp_block *block)
{
    struct gp_block *next = block->next;

    block->span.size += next->span.size;
    block->next = next->next;
    if (block->next)
        block->next->prev = block;
    gp_slab_give(&arena->blocks, next);
}

GP_HOT struct gp_block *gp_arena_take(struct gp_arena *arena, struct gp_block *hole, uint64_t size)
{
    assert(hole->state == GP_BLOCK_FREE && size <= hole->span.size);
    struct gp_fit *fit = &arena->free[hole->chunk->size_class];
    struct gp_block *block = hole;

    if (gp_block_fills_chunk(hole))
        leave_idle(arena, hole->chunk);
    gp_fit_remove(fit, &hole->span);
    if (size < hole->span.size) {
        block = gp_arena_split(arena, hole, size);
        gp_fit_insert(fit, &hole->span);
    }
    block->state = GP_BLOCK_LIVE;
    gp_map_add(&arena->taken, block->span.addr, block);
    return block;
}

GP_HOT void gp_arena_put(struct gp_arena *arena, struct gp_block *block)
{
    assert(block->state != GP_BLOCK_FREE);
    struct gp_fit *fit = &arena->free[block->chunk->size_class];

    gp_map_remove(&arena->taken, block->span.addr);
    block->state = GP_BLOCK_FREE;
    if (block->next && block->next->state == GP_BLOCK_FREE) {
        gp_fit_remove(fit, &block->next->span);
        gp_arena_absorb_next(arena, block);
    }
    if (block->prev && block->prev->state == GP_BLOCK_FREE) {
        block = block->prev;
        gp_fit_remove(fit, &block->span);
        gp_arena_absorb_next(arena, block);
    }
    gp_fit_insert(fit, &block->span);
    if (gp_block_fills_chunk(block))
        enter_idle(arena, block->chunk);
}
