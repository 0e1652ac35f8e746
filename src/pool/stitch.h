/*
 * The stitched pool: one best-fit arena of physical pages, in which fragmentation costs no memory.
 *
 * Each page is mapped in one long *base range* of addresses, tiled by blocks. When no hole fits,
 * wholly free pages are taken from anywhere, only the shortfall is created, and they are mapped a
 * second time, side by side, as a *view*. Nothing is copied and the base mappings stay, so nothing
 * waits. A view is cached after its block is freed, so a steady loop stops calling the driver.
 *
 * A block freed in stream order belongs to that stream's *lane* until the GPU is past the free, and
 * only that lane may reuse it. Lane 0 is *clean*: any stream may take its blocks, and they may be
 * released. Frees are numbered, and the caller reports how far the GPU has come on each lane.
 */
#pragma once

#include "pool/types.h"

void gp_stitch_init(struct gp_stitched *stitched, uint64_t page, uint64_t capacity, uint64_t spill);
void gp_stitch_destroy(struct gp_pool *pool);

/* One attempt at a rounded size, which makes no room; on failure it has changed nothing. */
enum gp_status gp_stitch_take(struct gp_pool *pool, uint64_t size, struct gp_call call,
                              struct gp_block **block);
/* The bytes that gp_stitch_take() would have to obtain. */
uint64_t gp_stitch_shortfall(struct gp_pool *pool, uint64_t size, uint16_t lane);
void gp_stitch_put(struct gp_pool *pool, struct gp_block *block, uint16_t lane);

/* Creates a lane, so that later calls on it cannot fail. False if the host has no memory. */
bool gp_stitch_open_lane(struct gp_stitched *stitched, uint16_t lane);
void gp_stitch_pass(struct gp_pool *pool, uint16_t lane, uint64_t through);
void gp_stitch_hand_over(struct gp_pool *pool, uint16_t from, uint16_t to);

/* Gives back at least `bytes` of idle pages, or all. */
void gp_stitch_release(struct gp_pool *pool, uint64_t bytes);
