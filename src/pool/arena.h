/*
 * Chunks, and the blocks that tile them: the pool's bookkeeping without its policy. The arena never
 * calls the device, and keeps all its records on the host. Not thread-safe.
 *
 * Free neighbours in a chunk are always merged, so an idle chunk is one free block.
 */
#pragma once

#include "base/map.h"
#include "base/slab.h"
#include "pool/fit.h"

#include <sys/queue.h>

/* Classes never lend to each other. A pool with one class uses the large one. */
enum gp_class {
    GP_LARGE,
    GP_SMALL,
    GP_CLASSES,
};

/* Why a chunk was obtained, which decides when it may go. */
enum gp_purpose {
    GP_GROWTH,
    GP_PREALLOCATION,
    GP_RESERVE,
    GP_PURPOSES,
    /* A stitched pool's ranges, which are addresses rather than memory, and are never idle. */
    GP_BASE_RANGE = GP_PURPOSES,
    GP_VIEW,
};

enum gp_block_state {
    GP_BLOCK_FREE,
    GP_BLOCK_LIVE,
    GP_BLOCK_HELD, /* freed by its owner, but the GPU may still be using it */
    /* In a stitched pool's base range: */
    GP_BLOCK_LENT,   /* part of a block that lives in a view */
    GP_BLOCK_ABSENT, /* addresses with no pages */
};

struct gp_block {
    struct gp_span span;          /* first; in its class's index while free */
    struct gp_block *prev, *next; /* neighbours in the chunk, by address */
    uint8_t state;                /* enum gp_block_state */
    bool sync_memops : 1;         /* live: the pointer attribute; false when allocated */
    bool is_segment : 1;          /* live: see tensors.h */
    bool is_spilled : 1;          /* live: part of it lies in host pages */
    uint16_t lane;                /* in a stitched pool: the lane it was allocated or freed on */
    uint32_t export_slot;         /* live: for the shim's use; 0 when allocated */
    struct gp_chunk *chunk;
    union {
        uint64_t requested; /* live or held: bytes asked for */
        uint64_t freed_at;  /* free, on a lane: the number of the latest free in it */
    };
    union {
        uint64_t serial;             /* live: differs from every other allocation's on the device */
        struct gp_block *next_piece; /* lent */
    };
};

struct gp_chunk {
    struct gp_span span; /* first; in the arena's tree by address */
    struct gp_block *first;
    TAILQ_ENTRY(gp_chunk) idle;
    uint64_t idle_since; /* by the arena's clock */
    enum gp_class size_class;
    enum gp_purpose purpose;
    bool single_use; /* goes back to the device as soon as it is idle */
};

struct gp_arena {
    struct gp_map taken; /* live and held blocks, by address */
    struct gp_slab blocks, chunks;
    struct gp_span *by_address;
    TAILQ_HEAD(, gp_chunk) idle[GP_PURPOSES]; /* longest idle first */
    uint64_t idle_bytes[GP_PURPOSES];
    struct gp_block_sample {
        uint64_t *addrs;
        size_t count, room, steps;
    } sample;       /* see lookup.c */
    uint64_t clock; /* in nanoseconds, as the owner last set it; placement never depends on it */
    struct gp_fit free[GP_CLASSES];
};

void gp_arena_init(struct gp_arena *arena);
void gp_arena_destroy(struct gp_arena *arena);

/* Reserves records for one gp_arena_add() and one gp_arena_take(), which then cannot fail. */
static inline bool gp_arena_prepare(struct gp_arena *arena)
{
    return gp_slab_reserve(&arena->blocks, 2) && gp_slab_reserve(&arena->chunks, 1) &&
           gp_map_reserve(&arena->taken);
}

/* Adds an idle chunk. */
struct gp_chunk *gp_arena_add(struct gp_arena *arena, uint64_t addr, uint64_t size,
                              enum gp_class size_class, enum gp_purpose purpose);
/* Adds a chunk of one block that is in no index, for a stitched pool to manage. */
struct gp_chunk *gp_arena_add_unindexed(struct gp_arena *arena, uint64_t addr, uint64_t size,
                                        enum gp_purpose purpose);
/* Forgets an idle chunk. */
void gp_arena_remove(struct gp_arena *arena, struct gp_chunk *chunk);

static inline struct gp_block *gp_arena_best_fit(const struct gp_arena *arena,
                                                 enum gp_class size_class, uint64_t size)
{
    return (struct gp_block *)gp_fit_find(&arena->free[size_class], size);
}

/* Moves the last `size` bytes of a block that is in no index into a new record, with no state. */
struct gp_block *gp_arena_split(struct gp_arena *arena, struct gp_block *block, uint64_t size);
/* Joins two blocks that are in no index. */
void gp_arena_absorb_next(struct gp_arena *arena, struct gp_block *block);

/* Cuts a live block from the high end of a free one. */
struct gp_block *gp_arena_take(struct gp_arena *arena, struct gp_block *hole, uint64_t size);
/* Frees a live or held block, whose record may be reused at once. */
void gp_arena_put(struct gp_arena *arena, struct gp_block *block);

/* The live or held block that starts at `addr`, or NULL. */
static inline struct gp_block *gp_arena_block_at(const struct gp_arena *arena, uint64_t addr)
{
    return gp_map_get(&arena->taken, addr);
}

static inline struct gp_chunk *gp_arena_chunk_around(const struct gp_arena *arena, uint64_t addr)
{
    return (struct gp_chunk *)gp_spans_containing(arena->by_address, addr);
}

/* The block, in any state, that contains `addr`, or NULL. */
struct gp_block *gp_arena_block_around(struct gp_arena *arena, uint64_t addr);

static inline bool gp_block_fills_chunk(const struct gp_block *block)
{
    return !block->prev && !block->next;
}

static inline bool gp_chunk_is_idle(const struct gp_chunk *chunk)
{
    return chunk->first->state == GP_BLOCK_FREE && !chunk->first->next;
}

/* Chunks in address order. */
static inline struct gp_chunk *gp_arena_first_chunk(const struct gp_arena *arena)
{
    return (struct gp_chunk *)gp_spans_first(arena->by_address);
}

static inline struct gp_chunk *gp_chunk_next(const struct gp_chunk *chunk)
{
    return (struct gp_chunk *)gp_spans_next(&chunk->span);
}
