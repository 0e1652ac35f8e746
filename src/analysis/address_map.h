/*
 * The layout of the live blocks at a device's peak. Chunks are put end to end in address order, and
 * positions count along that line. A block in a view is shown at its pages' base addresses.
 */
#pragma once

#include "analysis/profile.h"

struct gp_map_piece {
    uint64_t position, extent;
    uint64_t addr, live, blocks;  /* several small blocks may have been made one piece */
    const struct gp_owner *owner; /* of the largest */
};

struct gp_address_map {
    struct gp_run *chunks; /* by address; made up around the blocks if the input has none */
    struct gp_map_piece *pieces;
    size_t chunk_count, piece_count;
    uint64_t length;
};

/* Merges small blocks down to about `max_pieces`. False if out of memory; destroy `map` anyway. */
bool gp_address_map_draw(struct gp_address_map *map, const struct gp_device_profile *device,
                         size_t max_pieces);
void gp_address_map_destroy(struct gp_address_map *map);
