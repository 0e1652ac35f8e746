#include "pool/direct.h"

#include "pool/account.h"
#include "pool/growth.h"

static void keep_reserve(const struct gp_ledger *ledger)
{
    if (!LIST_EMPTY(&ledger->pools))
        gp_growth_keep_reserve(LIST_FIRST(&ledger->pools));
}

static void set_charge(struct gp_ledger *ledger, enum gp_route route, uint64_t bytes)
{
    ledger->usage.reserved.now -= ledger->direct[route].charged;
    ledger->direct[route].charged = bytes;
    gp_gauge_add(&ledger->usage.reserved, bytes);
}

static void set_live(struct gp_ledger *ledger, enum gp_route route, uint64_t bytes)
{
    ledger->usage.requested.now -= ledger->direct[route].live;
    ledger->usage.allocated.now -= ledger->direct[route].live;
    ledger->direct[route].live = bytes;
    gp_gauge_add(&ledger->usage.requested, bytes);
    gp_gauge_add(&ledger->usage.allocated, bytes);
    if (!gp_route_has_driver_pool(route))
        set_charge(ledger, route, bytes);
}

void gp_direct_make_room(struct gp_ledger *ledger, uint64_t size)
{
    struct gp_pool *pool;

    size = gp_min(size, GP_SIZE_MAX);
    GP_LEDGER_REPORT(ledger, .op = GP_OP_MAKE_ROOM, .size = size);
    LIST_FOREACH (pool, &ledger->pools, link)
        gp_growth_release_idle(pool);
    LIST_FOREACH (pool, &ledger->pools, link)
        if (pool->arena.idle_bytes[GP_RESERVE] > 0 &&
            (size > gp_budget_room(ledger) || size > gp_account_available(pool)))
            gp_growth_yield_reserve(pool, size);
}

struct gp_direct *gp_direct_add(struct gp_ledger *ledger, enum gp_route route, uint64_t id,
                                uint64_t size, struct gp_call call)
{
    struct gp_direct *block = gp_slab_take(&ledger->direct_records);

    *block = (struct gp_direct){id, size, ++ledger->usage.allocations, .route = route};
    gp_map_add(&ledger->direct[route].blocks, id, block);
    set_live(ledger, route, ledger->direct[route].live + size);
    GP_LEDGER_REPORT(ledger, .op = GP_OP_ALLOC, .direct = route, .addr = id, .size = size,
                     .api = call.api, .stream = call.stream);
    keep_reserve(ledger);
    return block;
}

void gp_direct_remove(struct gp_ledger *ledger, struct gp_direct *block, struct gp_call call)
{
    enum gp_route route = block->route;

    gp_map_remove(&ledger->direct[route].blocks, block->id);
    set_live(ledger, route, ledger->direct[route].live - block->size);
    if (!gp_route_has_driver_pool(route))
        gp_budget_release(ledger, block->size);
    ledger->usage.frees++;
    ledger->tensors.segments -= block->is_segment ? block->size : 0;
    GP_LEDGER_REPORT(ledger, .op = GP_OP_FREE, .direct = route, .addr = block->id,
                     .size = block->size, .api = call.api, .stream = call.stream);
    gp_slab_give(&ledger->direct_records, block);
    if (call.api != GP_API_NONE)
        keep_reserve(ledger);
}

void gp_direct_fail(struct gp_ledger *ledger, enum gp_route route, uint64_t size,
                    struct gp_call call, enum gp_status reason)
{
    ledger->usage.failures++;
    GP_LEDGER_REPORT(ledger, .op = GP_OP_ALLOC_FAILED, .direct = route,
                     .size = gp_min(size, GP_SIZE_MAX), .reason = reason, .api = call.api,
                     .stream = call.stream);
    keep_reserve(ledger);
}

void gp_direct_set_driver_pools(struct gp_ledger *ledger, enum gp_route route, uint64_t bytes)
{
    uint64_t charged = ledger->direct[route].charged;

    if (bytes == charged)
        return;
    if (bytes > charged)
        gp_budget_reserve(ledger, bytes - charged, GP_UNLIMITED);
    else
        gp_budget_release(ledger, charged - bytes);
    set_charge(ledger, route, bytes);
    GP_LEDGER_REPORT(ledger, .op = route == GP_GRAPH ? GP_OP_GRAPH_POOL : GP_OP_DRIVER_POOLS,
                     .size = bytes);
    keep_reserve(ledger);
}
