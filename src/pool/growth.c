#include "pool/growth.h"

#include "pool/account.h"
#include "pool/describe.h"
#include "pool/stitch.h"

/* An arena leaves this share of the available memory to the job's libraries, as Paddle's does. */
#define ARENA_SHARE 0.95

enum gp_status gp_growth_obtain(struct gp_pool *pool, uint64_t size, enum gp_class size_class,
                                enum gp_purpose purpose, struct gp_chunk **chunk)
{
    if (!gp_arena_prepare(&pool->arena))
        return GP_NO_HOST_MEMORY;
    if (!gp_budget_reserve(pool->ledger, size, 0))
        return GP_OVER_LIMIT;

    uint64_t addr;
    enum gp_status status = pool->device->ops->obtain(pool->device, size, &addr);
    if (status != GP_OK) {
        gp_budget_release(pool->ledger, size);
        GP_REPORT(pool, .op = GP_OP_CHUNK_REFUSED, .size = size, .reason = status);
        return status;
    }
    struct gp_chunk *added = gp_arena_add(&pool->arena, addr, size, size_class, purpose);
    gp_account_obtained(pool, addr, size);
    if (chunk)
        *chunk = added;
    return GP_OK;
}

static void release(struct gp_pool *pool, struct gp_chunk *chunk)
{
    uint64_t addr = chunk->span.addr, size = chunk->span.size;

    gp_arena_remove(&pool->arena, chunk);
    gp_account_released(pool, addr, size);
    pool->device->ops->release(pool->device, addr, size);
}

void gp_growth_release_down_to(struct gp_pool *pool, enum gp_purpose purpose, uint64_t keep)
{
    while (pool->arena.idle_bytes[purpose] > keep)
        release(pool, TAILQ_FIRST(&pool->arena.idle[purpose]));
}

static void print_totals(const struct gp_pool *pool, uint64_t reserved_before)
{
    if (pool->flags->print_totals)
        gp_describe_totals(pool, reserved_before - pool->ledger->usage.reserved.now);
}

void gp_growth_release_idle(struct gp_pool *pool)
{
    uint64_t before = pool->ledger->usage.reserved.now;
    gp_growth_release_down_to(pool, GP_GROWTH, 0);
    gp_growth_release_down_to(pool, GP_PREALLOCATION, 0);
    gp_stitch_release(pool, GP_UNLIMITED);
    print_totals(pool, before);
}

void gp_growth_release_others(struct gp_pool *pool)
{
    struct gp_pool *each;
    LIST_FOREACH (each, &pool->ledger->pools, link)
        if (each != pool)
            gp_growth_release_idle(each);
}

static uint64_t excess_idle(struct gp_pool *pool)
{
    uint64_t most = pool->policy.max_idle;
    if (most == GP_UNLIMITED)
        return 0;
    uint64_t idle =
        gp_pool_is_stitched(pool) ? pool->stitched.idle : pool->arena.idle_bytes[GP_GROWTH];
    return gp_excess(idle, most);
}

void gp_growth_apply_idle_rules(struct gp_pool *pool, struct gp_chunk *freed_in)
{
    uint64_t before = pool->ledger->usage.reserved.now;

    if (freed_in && freed_in->single_use)
        release(pool, freed_in);
    uint64_t excess = excess_idle(pool);
    if (pool->policy.free_idle_chunk) {
        gp_growth_release_idle(pool);
    } else if (excess > 0) {
        gp_growth_release_down_to(pool, GP_GROWTH, pool->policy.max_idle);
        gp_stitch_release(pool, excess);
        print_totals(pool, before);
    }
    if (pool->ledger->usage.reserved.now < before)
        gp_growth_keep_reserve(pool);
}

enum gp_status gp_growth_keep_reserve(struct gp_pool *pool)
{
    uint64_t held = pool->ledger->usage.reserved.now;

    /* The reserve is a plain chunk, which dies with its context: only a context's pool holds it. */
    if (pool->policy.reserve == 0)
        for (pool = LIST_FIRST(&pool->ledger->pools); pool && pool->policy.reserve == 0;)
            pool = LIST_NEXT(pool, link);
    /* Direct blocks come in any size, and a chunk of an odd one would misalign its blocks. */
    uint64_t missing = pool ? gp_excess(pool->policy.reserve, gp_pool_rounded(pool, held)) : 0;
    return missing ? gp_growth_obtain(pool, missing, GP_LARGE, GP_RESERVE, NULL) : GP_OK;
}

static uint64_t arena_size(struct gp_pool *pool)
{
    const struct gp_flags *flags = pool->flags;
    uint64_t unit = pool->policy.alignment;
    uint64_t given = pool->has_grown ? flags->later_arena : flags->first_arena;
    if (given)
        return gp_round_up(given, unit);

    uint64_t available = gp_min(gp_account_available(pool), gp_budget_room(pool->ledger));
    return (uint64_t)((double)available * ARENA_SHARE * flags->arena_fraction) / unit * unit;
}

static uint64_t growth_step(struct gp_pool *pool, enum gp_class size_class)
{
    if (pool->policy.arenas)
        return arena_size(pool);
    return pool->policy.placement == GP_BEST_FIT ? pool->policy.growth[size_class] : 0;
}

bool gp_growth_yield_reserve(struct gp_pool *pool, uint64_t size)
{
    uint64_t idle = 0;
    struct gp_pool *each;
    LIST_FOREACH (each, &pool->ledger->pools, link)
        idle += each->arena.idle_bytes[GP_RESERVE];
    if (idle == 0 || size > gp_budget_room(pool->ledger) + idle ||
        size > gp_account_available(pool) + idle)
        return false;

    LIST_FOREACH (each, &pool->ledger->pools, link)
        gp_growth_release_down_to(each, GP_RESERVE, 0);
    return true;
}

enum gp_status gp_growth_grow(struct gp_pool *pool, uint64_t size, enum gp_class size_class,
                              struct gp_chunk **chunk)
{
    if (pool->flags->free_when_no_cache_hit)
        gp_growth_release_idle(pool);

    /* The first arena stands for a pre-allocation, so max_idle_mb leaves it alone. */
    enum gp_purpose purpose =
        pool->policy.arenas && !pool->has_grown ? GP_PREALLOCATION : GP_GROWTH;
    uint64_t wanted = gp_max(size, growth_step(pool, size_class));

    enum gp_status status = gp_growth_obtain(pool, wanted, size_class, purpose, chunk);
    if (gp_is_refusal(status)) {
        gp_growth_release_idle(pool);
        gp_growth_release_others(pool);
        status = gp_growth_obtain(pool, wanted, size_class, purpose, chunk);
    }
    if (gp_is_refusal(status) && wanted > size)
        status = gp_growth_obtain(pool, size, size_class, GP_GROWTH, chunk);
    if (gp_is_refusal(status) && gp_growth_yield_reserve(pool, size))
        status = gp_growth_obtain(pool, size, size_class, GP_GROWTH, chunk);

    if (status == GP_OK) {
        (*chunk)->single_use = pool->policy.placement == GP_NO_REUSE;
        pool->has_grown = true;
    }
    return status;
}
