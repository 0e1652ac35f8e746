/* What the job may learn of a pointer: its block's extent and identity, never its chunk's. */
#pragma once

#include "driver/abi.h"
#include "pool/arena.h"

struct gp_extent {
    uint64_t base, size;
    uint64_t buffer_id;
    CUcontext context;
    CUmemoryPool pool; /* NULL unless the job allocated it in stream order */
    bool sync_memops;
    bool has_exportable_pages;
    bool is_spilled;     /* part of it lies in host pages */
    bool may_be_spilled; /* or it is another process's, which does not say */
    CUdevice device;     /* then, the one whose memory those pages stand in for */
};

/* The driver counts its buffer ids up from 1. Ours stay clear of them, and apart by `series`. */
static inline uint64_t gp_buffer_id(unsigned series, uint64_t serial)
{
    return (uint64_t)(series + 1) << 48 | serial;
}

/*
 * The live block that the job asked `addr` of, or NULL; the rounding at its end is not the job's.
 */
static inline struct gp_block *gp_block_holding(struct gp_arena *arena, uint64_t addr)
{
    struct gp_block *block = gp_arena_block_around(arena, addr);
    bool holds =
        block && block->state == GP_BLOCK_LIVE && addr - block->span.addr < block->requested;
    return holds ? block : NULL;
}
