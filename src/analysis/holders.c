#include "analysis/holders.h"

#include <stdlib.h>

const char *gp_holding_name(const struct gp_holding *holding, enum gp_grouping grouping)
{
    switch (grouping) {
    case GP_BY_LIBRARY:
        return holding->owner->library;
    case GP_BY_SCOPE:
        return holding->scope ? holding->scope : "(no scope)";
    case GP_BY_ROUTE:
        return holding->is_tensor ? "tensor" : gp_route_names[holding->route];
    default:
        return holding->owner->site;
    }
}

static uint64_t key_of(const struct gp_holding *holding, enum gp_grouping grouping)
{
    const struct gp_owner *owner = holding->owner;
    uint64_t key = grouping == GP_BY_STACK ? (uintptr_t)owner : 0;

    if (grouping == GP_BY_CALL)
        return gp_owner_call_key(owner);
    for (enum gp_grouping part = 0; part < GP_BY_ALL_FOUR; part++)
        if (part == grouping || grouping == GP_BY_ALL_FOUR)
            key = gp_hash_combine(key, (uintptr_t)gp_holding_name(holding, part));
    return key;
}

/* Among equals, by which came first, so that the order does not depend on addresses. */
static int largest_first(const void *left, const void *right)
{
    const struct gp_holder *a = *(struct gp_holder *const *)left,
                           *b = *(struct gp_holder *const *)right;
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? 1 : -1;
    return (a->first > b->first) - (a->first < b->first);
}

static bool add(struct gp_holders *holders, struct gp_map *by_owner,
                const struct gp_holding *holding, enum gp_grouping grouping)
{
    struct gp_holder *holder =
        gp_map_get_or_create(&holders->by_key, key_of(holding, grouping), sizeof *holder);
    uint64_t *owner_bytes =
        gp_map_get_or_create(by_owner, (uintptr_t)holding->owner, sizeof *owner_bytes);
    if (!holder || !owner_bytes)
        return false;

    if (holder->blocks++ == 0) {
        holder->first = holding;
        holder->name = gp_holding_name(holding, grouping);
    }
    holder->bytes += holding->size;
    *owner_bytes += holding->size;
    if (!holder->owner || *owner_bytes > holder->owner_bytes) {
        holder->owner = holding->owner;
        holder->owner_bytes = *owner_bytes;
    }
    return true;
}

struct gp_holders gp_holders_of(const struct gp_device_profile *device, enum gp_grouping grouping)
{
    struct gp_holders holders = {0};
    struct gp_map by_owner = {0};
    bool has_memory = true;

    for (size_t i = 0; i < device->holding_count && has_memory; i++)
        has_memory = add(&holders, &by_owner, &device->holdings[i], grouping);
    gp_map_destroy_all(&by_owner);
    if (has_memory)
        holders.sorted = (struct gp_holder **)gp_map_sorted(&holders.by_key, largest_first);
    return holders;
}

void gp_holders_destroy(struct gp_holders *holders)
{
    gp_map_destroy_all(&holders->by_key);
    free(holders->sorted);
}
