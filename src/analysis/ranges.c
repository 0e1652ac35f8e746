#include "analysis/ranges.h"

#include <search.h>
#include <stdlib.h>

/* Ranges that overlap compare equal, so a search finds whichever is in the way. */
static int compare(const void *left, const void *right)
{
    const struct gp_range *a = left, *b = right;
    return a->addr + a->size <= b->addr ? -1 : b->addr + b->size <= a->addr;
}

struct gp_range *gp_ranges_overlapping(const struct gp_ranges *ranges, uint64_t addr, uint64_t size)
{
    struct gp_range **found =
        tfind(&(struct gp_range){.addr = addr, .size = size}, &ranges->tree, compare);
    return found ? *found : NULL;
}

struct gp_range *gp_ranges_starting_at(const struct gp_ranges *ranges, uint64_t addr)
{
    struct gp_range *range = gp_ranges_overlapping(ranges, addr, 1);
    return range && range->addr == addr ? range : NULL;
}

struct gp_range *gp_ranges_add(struct gp_ranges *ranges, const struct gp_range *range)
{
    struct gp_range *copy = malloc(sizeof *copy);
    if (copy)
        *copy = *range;
    if (!copy || !tsearch(copy, &ranges->tree, compare)) {
        free(copy);
        return NULL;
    }
    LIST_INSERT_HEAD(&ranges->all, copy, link);
    return copy;
}

void gp_ranges_drop(struct gp_ranges *ranges, struct gp_range *range)
{
    tdelete(range, &ranges->tree, compare);
    LIST_REMOVE(range, link);
    free(range);
}

uint64_t gp_ranges_drop_pool(struct gp_ranges *ranges, uint32_t pool)
{
    uint64_t bytes = 0;

    for (struct gp_range *range = LIST_FIRST(&ranges->all), *next; range; range = next) {
        next = LIST_NEXT(range, link);
        if (range->pool == pool) {
            bytes += range->size;
            gp_ranges_drop(ranges, range);
        }
    }
    return bytes;
}

void gp_ranges_destroy(struct gp_ranges *ranges)
{
    tdestroy(ranges->tree, free);
}
