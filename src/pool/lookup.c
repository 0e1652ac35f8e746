/*
 * Finds the block around an address. Blocks are indexed only by where they start, since a tree
 * would slow every allocation. So a look-up walks along the chunk, from the nearest of a sorted
 * sample of blocks. The sample is taken again once the walks have cost as much as that does.
 */
#include "pool/arena.h"

#include "base/pages.h"

#define STRIDE 16

static void take_sample(struct gp_arena *arena)
{
    struct gp_block_sample *sample = &arena->sample;
    size_t seen = 0;

    gp_pages_put(sample->addrs, sample->room);
    *sample =
        (struct gp_block_sample){.room = (arena->taken.count / STRIDE + 1) * sizeof(uint64_t)};
    sample->addrs = gp_pages_get(sample->room);
    for (const struct gp_chunk *chunk = gp_arena_first_chunk(arena); chunk && sample->addrs;
         chunk = gp_chunk_next(chunk))
        for (const struct gp_block *block = chunk->first; block; block = block->next)
            if ((block->state == GP_BLOCK_LIVE || block->state == GP_BLOCK_HELD) &&
                seen++ % STRIDE == 0)
                sample->addrs[sample->count++] = block->span.addr;
}

/* A block of the chunk that starts at `addr` or before. Sampled blocks may have been freed since.
 */
static struct gp_block *nearest_before(struct gp_arena *arena, const struct gp_chunk *chunk,
                                       uint64_t addr)
{
    struct gp_block_sample *sample = &arena->sample;
    size_t low = 0;

    for (size_t high = sample->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (sample->addrs[middle] <= addr)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low > 0 && sample->addrs[low - 1] >= chunk->span.addr; low--, sample->steps++) {
        struct gp_block *block = gp_arena_block_at(arena, sample->addrs[low - 1]);
        if (block)
            return block;
    }
    return chunk->first;
}

struct gp_block *gp_arena_block_around(struct gp_arena *arena, uint64_t addr)
{
    struct gp_block *block = gp_arena_block_at(arena, addr);
    struct gp_chunk *chunk = block ? NULL : gp_arena_chunk_around(arena, addr);
    if (!chunk)
        return block;

    if (arena->sample.steps > 2 * arena->taken.count + STRIDE)
        take_sample(arena);
    size_t steps = 0;
    for (block = nearest_before(arena, chunk, addr); block && addr >= gp_span_end(&block->span);
         steps++)
        block = block->next;
    arena->sample.steps += gp_excess(steps, 2 * STRIDE);
    return block;
}
