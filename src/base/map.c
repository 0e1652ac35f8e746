#include "base/map.h"

#include "base/pages.h"

#include <assert.h>
#include <stdlib.h>

#define FIRST_CAPACITY 256

static size_t ideal_slot(const struct gp_map *map, uint64_t key)
{
    return gp_hash(key) >> map->shift;
}

/* The slot that holds `key`, or the empty one where it would go. */
static inline size_t probe(const struct gp_map *map, uint64_t key)
{
    size_t at = ideal_slot(map, key);
    while (map->slots[at].value && map->slots[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return at;
}

bool gp_map_grow(struct gp_map *map)
{
    struct gp_map larger = {.capacity = map->capacity ? 2 * map->capacity : FIRST_CAPACITY};
    larger.shift = __builtin_clzll(larger.capacity) + 1;
    larger.slots = gp_pages_get(larger.capacity * sizeof *larger.slots);
    /* A probe that goes past its first slot is a mispredicted branch: stay sparse while small. */
    larger.max_count = larger.capacity / (larger.capacity <= 1 << 15 ? 8 : 2);
    if (!larger.slots)
        return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].value)
            gp_map_add(&larger, map->slots[i].key, map->slots[i].value);
    gp_map_destroy(map);
    *map = larger;
    return true;
}

void gp_map_add(struct gp_map *map, uint64_t key, void *value)
{
    assert(value && map->count + 1 < map->capacity);
    map->slots[probe(map, key)] = (struct gp_map_slot){key, value};
    map->count++;
}

void *gp_map_get(const struct gp_map *map, uint64_t key)
{
    return map->count ? map->slots[probe(map, key)].value : NULL;
}

void gp_map_prefetch(const struct gp_map *map, uint64_t key)
{
    if (map->count)
        __builtin_prefetch(&map->slots[ideal_slot(map, key)]);
}

void *gp_map_remove(struct gp_map *map, uint64_t key)
{
    if (!map->count)
        return NULL;
    size_t mask = map->capacity - 1, hole = probe(map, key);
    void *value = map->slots[hole].value;
    if (!value)
        return NULL;

    /* Pull back the entries that probed past the hole, so that no tombstone is needed. */
    for (size_t at = (hole + 1) & mask; map->slots[at].value; at = (at + 1) & mask) {
        size_t displacement = (at - ideal_slot(map, map->slots[at].key)) & mask;
        if (displacement >= ((at - hole) & mask)) {
            map->slots[hole] = map->slots[at];
            hole = at;
        }
    }
    map->slots[hole].value = NULL;
    map->count--;
    return value;
}

void gp_map_destroy(struct gp_map *map)
{
    gp_pages_put(map->slots, map->capacity * sizeof *map->slots);
    *map = (struct gp_map){0};
}

void gp_map_destroy_all(struct gp_map *map)
{
    for (size_t i = 0; i < map->capacity; i++)
        free(map->slots[i].value);
    gp_map_destroy(map);
}

void *gp_map_get_or_create(struct gp_map *map, uint64_t key, size_t size)
{
    void *value = gp_map_get(map, key);
    if (!value && gp_map_reserve(map) && (value = calloc(1, size)))
        gp_map_add(map, key, value);
    return value;
}

void **gp_map_sorted(const struct gp_map *map, int (*compare)(const void *, const void *))
{
    void **values = calloc(map->count + 1, sizeof *values);
    if (!values)
        return NULL;
    for (size_t i = 0, count = 0; i < map->capacity; i++)
        if (map->slots[i].value)
            values[count++] = map->slots[i].value;
    qsort(values, map->count, sizeof *values, compare);
    return values;
}
