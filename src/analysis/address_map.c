#include "analysis/address_map.h"

#include "base/array.h"

/* If the input records no chunks, blocks closer than this are drawn in the same one. */
#define SAME_CHUNK_GAP (64 * GP_MIB)

/* Everything sorted here begins with its address. */
static int by_address(const void *left, const void *right)
{
    const uint64_t *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

static void sort(void *items, size_t count, size_t size)
{
    if (count > 0)
        qsort(items, count, size, by_address);
}

static int within_alias(const void *addr, const void *item)
{
    const struct gp_alias *alias = item;
    return *(const uint64_t *)addr < alias->addr
               ? -1
               : *(const uint64_t *)addr - alias->addr >= alias->size;
}

struct parts {
    struct gp_holding *all;
    size_t count;
};

static bool add_parts(struct parts *parts, struct gp_holding block,
                      const struct gp_device_profile *device)
{
    while (block.size > 0) {
        const struct gp_alias *alias =
            device->alias_count ? bsearch(&block.addr, device->aliases, device->alias_count,
                                          sizeof *alias, within_alias)
                                : NULL;
        struct gp_holding part = block;
        if (alias) {
            part.addr = alias->of + (block.addr - alias->addr);
            part.size = gp_min(block.size, alias->addr + alias->size - block.addr);
        }
        if (!GP_APPEND(parts->all, parts->count, part))
            return false;
        block.addr += part.size;
        block.size -= part.size;
    }
    return true;
}

static bool add_chunk(struct gp_address_map *map, struct gp_run run, uint64_t joins_within)
{
    struct gp_run *last = map->chunk_count ? &map->chunks[map->chunk_count - 1] : NULL;
    if (!last || run.addr >= last->addr + last->size + joins_within)
        return GP_APPEND(map->chunks, map->chunk_count, run);
    last->size = gp_max(last->size, run.addr + run.size - last->addr);
    return true;
}

static bool find_chunks(struct gp_address_map *map, const struct gp_device_profile *device,
                        const struct parts *parts)
{
    bool has_memory = true;

    for (size_t i = 0; i < device->chunk_count && has_memory; i++)
        has_memory = add_chunk(map, device->chunks[i], 0);
    for (size_t i = 0; device->chunk_count == 0 && i < parts->count && has_memory; i++)
        has_memory =
            add_chunk(map, (struct gp_run){parts->all[i].addr, parts->all[i].size}, SAME_CHUNK_GAP);
    for (size_t i = 0; i < map->chunk_count; i++)
        map->length += map->chunks[i].size;
    return has_memory;
}

static bool place(struct gp_address_map *map, const struct parts *parts, size_t max_pieces)
{
    uint64_t grain = parts->count > max_pieces ? 2 * (map->length / gp_max(max_pieces, 1) + 1) : 0,
             chunk_position = 0, largest = 0;
    const struct gp_run *chunk = map->chunks, *end = chunk + map->chunk_count;

    if (!(map->pieces = calloc(parts->count, sizeof *map->pieces)))
        return false;
    for (const struct gp_holding *part = parts->all; part < parts->all + parts->count; part++) {
        for (; chunk < end && part->addr >= chunk->addr + chunk->size; chunk++)
            chunk_position += chunk->size;
        if (chunk == end || part->addr < chunk->addr)
            continue;

        uint64_t position = chunk_position + (part->addr - chunk->addr);
        struct gp_map_piece *last = map->piece_count ? &map->pieces[map->piece_count - 1] : NULL;
        if (!last || position + part->size - last->position >= grain) {
            last = &map->pieces[map->piece_count++];
            *last = (struct gp_map_piece){position, .addr = part->addr};
            largest = 0;
        }
        last->extent = gp_max(last->extent, position + part->size - last->position);
        last->live += part->size;
        last->blocks++;
        last->owner = part->size > largest ? part->owner : last->owner;
        largest = gp_max(largest, part->size);
    }
    return true;
}

bool gp_address_map_draw(struct gp_address_map *map, const struct gp_device_profile *device,
                         size_t max_pieces)
{
    struct parts parts = {0};
    bool has_memory = true;

    *map = (struct gp_address_map){0};
    sort(device->chunks, device->chunk_count, sizeof *device->chunks);
    sort(device->aliases, device->alias_count, sizeof *device->aliases);
    for (size_t i = 0; i < device->holding_count && has_memory; i++)
        has_memory =
            device->holdings[i].is_direct || add_parts(&parts, device->holdings[i], device);
    sort(parts.all, parts.count, sizeof *parts.all);
    has_memory = has_memory && find_chunks(map, device, &parts) &&
                 (parts.count == 0 || place(map, &parts, max_pieces));
    free(parts.all);
    return has_memory;
}

void gp_address_map_destroy(struct gp_address_map *map)
{
    free(map->chunks);
    free(map->pieces);
}
