/*
 * A hash table from 64-bit keys to non-NULL pointers, by linear probing. A zeroed map is empty.
 * Adding cannot fail: callers reserve room first. Not thread-safe.
 */
#pragma once

#include "base/base.h"

struct gp_map {
    struct gp_map_slot {
        uint64_t key;
        void *value;
    } * slots;
    size_t capacity; /* 0 or a power of two */
    size_t count, most;
    unsigned shift; /* from a hash to a slot */
};

bool gp_map_grow(struct gp_map *map);

/* Makes room for one more key. */
static inline bool gp_map_reserve(struct gp_map *map)
{
    return map->count < map->most || gp_map_grow(map);
}

/* `key` is not in the map. */
void gp_map_add(struct gp_map *map, uint64_t key, void *value);
void *gp_map_get(const struct gp_map *map, uint64_t key);
/* Returns the value that was removed, or NULL. */
void *gp_map_remove(struct gp_map *map, uint64_t key);
void gp_map_destroy(struct gp_map *map);

/* Spreads evenly spaced addresses over the high bits. */
static inline uint64_t gp_hash(uint64_t key)
{
    key *= UINT64_C(0x9e3779b97f4a7c15);
    return (key ^ key >> 32) * UINT64_C(0xd6e8feb86659fd93);
}
