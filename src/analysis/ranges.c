#include "analysis/ranges.h"

struct gp_range *gp_ranges_overlapping(const struct gp_ranges *ranges, uint64_t addr, uint64_t size)
{
    return (struct gp_range *)gp_spans_overlapping(ranges->tree, addr, size);
}

struct gp_range *gp_ranges_starting_at(const struct gp_ranges *ranges, uint64_t addr)
{
    return gp_map_get(&ranges->by_start, addr);
}

struct gp_range *gp_ranges_add(struct gp_ranges *ranges, const struct gp_range *range)
{
    ranges->records.record_size = sizeof *range;
    if (!gp_map_reserve(&ranges->by_start) || !gp_slab_reserve(&ranges->records, 1))
        return NULL;

    struct gp_range *copy = gp_slab_take(&ranges->records);
    *copy = *range;
    gp_spans_insert_by_address(&ranges->tree, &copy->span);
    gp_map_add(&ranges->by_start, copy->span.addr, copy);
    LIST_INSERT_HEAD(&ranges->all, copy, link);
    return copy;
}

void gp_ranges_drop(struct gp_ranges *ranges, struct gp_range *range)
{
    gp_spans_remove(&ranges->tree, &range->span);
    gp_map_remove(&ranges->by_start, range->span.addr);
    LIST_REMOVE(range, link);
    gp_slab_give(&ranges->records, range);
}

uint64_t gp_ranges_drop_pool(struct gp_ranges *ranges, uint32_t pool)
{
    uint64_t bytes = 0;

    for (struct gp_range *range = LIST_FIRST(&ranges->all), *next; range; range = next) {
        next = LIST_NEXT(range, link);
        if (range->pool == pool) {
            bytes += range->span.size;
            gp_ranges_drop(ranges, range);
        }
    }
    return bytes;
}

void gp_ranges_destroy(struct gp_ranges *ranges)
{
    gp_map_destroy(&ranges->by_start);
    gp_slab_destroy(&ranges->records);
}
