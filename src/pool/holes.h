/* The free blocks of a stitched pool's home range, by lane. For stitch.c and views.c. */
#pragma once

#include "pool/types.h"

/* Whole pages inside one free block. */
struct gp_free_run {
    struct gp_run run;
    struct gp_block *hole; /* once it is cut, its lowest part */
};

/* Makes a block free, on a lane, and merges it with the neighbours that it may. */
void gp_holes_add(struct gp_pool *pool, struct gp_block *block, uint16_t lane, uint64_t freed_at);
/*
 * Cuts `run` out of the free block that has it, which is `from` or lies after it. Needs 2 records.
 */
struct gp_block *gp_holes_cut(struct gp_pool *pool, struct gp_block *from, struct gp_run run,
                              enum gp_block_state state);

/* Empties the list of vacancies. */
static inline void gp_holes_clear_free_runs(struct gp_stitched *stitched)
{
    stitched->free_run_count = 0;
}

/* Adds a lane's vacancies to that list, those of the smallest holes first; returns their bytes. */
uint64_t gp_holes_list_free_runs(struct gp_stitched *stitched, uint16_t lane);
