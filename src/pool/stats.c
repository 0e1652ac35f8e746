#include "pool/stats.h"

#include "pool/tensors.h"

uint64_t gp_ledger_idle(struct gp_ledger *ledger)
{
    uint64_t idle = 0;
    struct gp_pool *pool;

    LIST_FOREACH (pool, &ledger->pools, link) {
        for (int purpose = 0; purpose < GP_PURPOSES; purpose++)
            idle += pool->arena.idle_bytes[purpose];
        idle += pool->stitched.idle;
    }
    return idle;
}

void gp_ledger_by_route(const struct gp_ledger *ledger, uint64_t live[static GP_ROUTES])
{
    const struct gp_pool *pool;

    for (int route = 0; route < GP_ROUTES; route++)
        live[route] = ledger->direct[route].live;
    LIST_FOREACH (pool, &ledger->pools, link)
        live[pool->route] += pool->requested.now;
}

static uint64_t largest_hole(const struct gp_ledger *ledger)
{
    uint64_t largest = 0;
    const struct gp_pool *pool;

    LIST_FOREACH (pool, &ledger->pools, link) {
        for (int size_class = 0; size_class < GP_CLASSES; size_class++)
            largest = gp_max(largest, gp_fit_largest(&pool->arena.free[size_class]));
        for (size_t lane = 0; pool->stitched.base_range && lane < GP_MAX_LANES; lane++)
            if (pool->stitched.lanes[lane])
                largest = gp_max(largest,
                                 gp_fit_largest(&pool->stitched.lanes[lane]->free[GP_ON_DEVICE]));
    }
    return largest;
}

/* PyTorch has just emptied its cache, so each segment that is left has a tensor. */
static uint64_t pinned_bytes(const struct gp_ledger *ledger)
{
    uint64_t pinned = 0;
    const struct gp_pool *pool;

    LIST_FOREACH (pool, &ledger->pools, link)
        for (const struct gp_chunk *chunk = gp_arena_first_chunk(&pool->arena); chunk;
             chunk = gp_chunk_next(chunk))
            for (const struct gp_block *block = chunk->first; block; block = block->next)
                if (block->state == GP_BLOCK_LIVE && block->is_segment)
                    pinned += gp_min(block->requested, GP_TORCH_PAGE);
    return pinned;
}

void gp_ledger_refuse(struct gp_ledger *ledger, struct gp_event request,
                      const struct gp_oom_state *known, bool is_repeat)
{
    ledger->oom_state = (struct gp_oom_state){
        .capacity = ledger->capacity,
        .limit = known->limit,
        .available = known->available,
        .reserved = ledger->usage.reserved.now,
        .host_pages = ledger->usage.host_pages.now,
        .host_room = known->host_room,
        .largest_hole = largest_hole(ledger),
        .driver_idle = gp_direct_idle(ledger, GP_STREAM_ORDERED) + gp_direct_idle(ledger, GP_GRAPH),
        .cache = known->cache,
        .for_tensor = known->for_tensor,
        .pinned = known->for_tensor ? pinned_bytes(ledger) : 0,
        .expandable = known->expandable,
        .group = known->group,
        .has_tensors = gp_tensors_seen(ledger),
        .tensors = ledger->tensors.now,
        .segments = ledger->tensors.segments,
    };
    gp_ledger_by_route(ledger, ledger->oom_state.live);
    ledger->usage.refusals += !is_repeat;
    ledger->tensors.follows_refusal = true;
    ledger->refusals_in_a_row = gp_max(gp_ledger_unrecovered(ledger) + !is_repeat, 1);
    ledger->allocations_at_refusal = ledger->usage.allocations;

    request.op = GP_OP_REFUSAL;
    request.device = ledger->device;
    request.size = gp_min(request.size, GP_SIZE_MAX);
    request.oom_state = &ledger->oom_state;
    if (ledger->watch)
        ledger->watch(&request);
    request.scope = NULL; /* these two are the trace's */
    request.stack = 0;
    ledger->refusal = request;
}
