/* The free blocks (holes) of a stitched pool, by lane. For the stitched pool's files. */
#pragma once

#include "pool/types.h"

/* Whole pages inside one free block. */
struct gp_free_run {
    struct gp_run run;
    struct gp_block *hole; /* once it is cut, its lowest part */
};

/* The last `most` bytes of the run, or all of it. */
static inline struct gp_run gp_free_run_end(const struct gp_free_run *free_run, uint64_t most)
{
    uint64_t size = gp_min(free_run->run.size, most);
    return (struct gp_run){free_run->run.addr + free_run->run.size - size, size};
}

static inline enum gp_side gp_side_of(const struct gp_stitched *stitched,
                                      const struct gp_block *hole)
{
    return GP_UNLIKELY(hole->chunk == stitched->host.range) ? GP_ON_HOST : GP_ON_DEVICE;
}

/* Makes a block free, on a lane, and merges it with the neighbours that it may. */
void gp_holes_add(struct gp_pool *pool, struct gp_block *block, uint16_t lane, uint64_t freed_at);
/* The pool is no longer shared, so holes of different lanes may be merged. */
void gp_holes_merge_all(struct gp_pool *pool);
/* Cuts `run` out of its free block, which is `from` or a later one. Needs 2 spare records. */
struct gp_block *gp_holes_cut(struct gp_pool *pool, struct gp_block *from, struct gp_run run,
                              enum gp_block_state state);

/*
 * Cuts a live block from a hole. Needs 2 spare records. Under compact, a multiple of 2 MiB starts
 * at a multiple of 2 MiB if the hole has room. Otherwise one small block of a library's would
 * misalign all the segments after it, and fewer pages of the holes between those could be used for
 * a view.
 */
struct gp_block *gp_holes_take(struct gp_pool *pool, struct gp_block *hole, uint64_t size);

static inline void gp_holes_clear_free_runs(struct gp_stitched *stitched)
{
    stitched->free_run_count = 0;
}

/* Appends a lane's free runs to `free_runs`, smallest holes first. Returns their bytes. */
uint64_t gp_holes_list_free_runs(struct gp_stitched *stitched, uint16_t lane, enum gp_side side);
