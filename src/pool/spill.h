/*
 * A stitched pool's host pages. They have a range of their own, just above the device's, and their
 * holes have indexes of their own, so only a request that may spill ever sees them. They are in no
 * budget: the spill_mb flag bounds those of all the device's pools together.
 */
#pragma once

#include "pool/types.h"

/* A request. `shortfall` is the bytes of whole pages that the device lacks for it. */
struct gp_spill {
    uint64_t size, shortfall;
    uint16_t lane;
};

/* Creates the host pages that gp_spill_take() would lack. False if they cannot all be had. */
bool gp_spill_prepare(struct gp_pool *pool, struct gp_spill spill);
/* Serves the request from the device's pages in `free_runs`, and then from the host's. */
enum gp_status gp_spill_take(struct gp_pool *pool, struct gp_spill spill, struct gp_block **block);
/* Gives back at least `bytes` of idle host pages, or all. */
void gp_spill_release(struct gp_pool *pool, uint64_t bytes);

/* The bytes of a live block that lie in host pages. They are its last. */
uint64_t gp_spill_bytes_of(const struct gp_pool *pool, const struct gp_block *block);
