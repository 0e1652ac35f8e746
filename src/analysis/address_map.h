/*
 * Where the live blocks lay at a device's peak. Its chunks are put end to end, in address order,
 * and positions count along that line. A block in a view is shown at the homes of its pages.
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

/* Has about `most` pieces at most. False if the host has no memory; destroy it either way. */
bool gp_address_map_draw(struct gp_address_map *map, const struct gp_device_profile *device,
                         size_t max_pieces);
void gp_address_map_destroy(struct gp_address_map *map);
