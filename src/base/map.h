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
    size_t count, max_count;
    unsigned shift; /* from a hash to a slot */
};

bool gp_map_grow(struct gp_map *map);

/* Makes room for one more key. */
static inline bool gp_map_reserve(struct gp_map *map)
{
    return map->count < map->max_count || gp_map_grow(map);
}

/* `key` is not in the map. */
void gp_map_add(struct gp_map *map, uint64_t key, void *value);
void *gp_map_get(const struct gp_map *map, uint64_t key);
/* Starts to load the key's slot into the CPU's cache. */
void gp_map_prefetch(const struct gp_map *map, uint64_t key);
/* Returns the value that was removed, or NULL. */
void *gp_map_remove(struct gp_map *map, uint64_t key);
void gp_map_destroy(struct gp_map *map);
/* The values, sorted, in a NULL-terminated array from malloc(). NULL if out of memory. */
void **gp_map_sorted(const struct gp_map *map, int (*compare)(const void *, const void *));
/* Also free()s each value. */
void gp_map_destroy_all(struct gp_map *map);
/* The key's value; if absent, adds a zeroed one of `size` from calloc(). NULL if out of memory. */
void *gp_map_get_or_create(struct gp_map *map, uint64_t key, size_t size);

/* Spreads evenly spaced addresses over the high bits. */
static inline uint64_t gp_hash(uint64_t key)
{
    key *= UINT64_C(0x9e3779b97f4a7c15);
    return (key ^ key >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

/*
 * Adds to the hash of a sequence. Start from 0 or from a hash, never from a plain value: pairs with
 * the same sum would collide.
 */
static inline uint64_t gp_hash_combine(uint64_t hash, uint64_t value)
{
    return gp_hash((hash ^ hash >> 29) + value + 1);
}

/* Mixes two words with one multiplication, as wyhash does. */
static inline uint64_t gp_fold(uint64_t a, uint64_t b)
{
    __extension__ unsigned __int128 product =
        (unsigned __int128)(a ^ UINT64_C(0x9e3779b97f4a7c15)) * (b ^ UINT64_C(0xd6e8feb86659fd93));
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t gp_hash_string(uint64_t hash, const char *text)
{
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    return gp_hash_combine(hash, 0);
}
