#include "pool/caching.h"

static uint64_t with_slack(uint64_t size)
{
    return size + size / 8;
}

/*
 * The slack is bounded both in bytes and in the driver's pages. The driver packs small blocks into
 * those, but two of over half a page cannot share one.
 */
static uint64_t largest_chunk_for(uint64_t size)
{
    if (size <= GP_DRIVER_PAGE / 2)
        return gp_min(with_slack(size), GP_DRIVER_PAGE / 2);
    uint64_t pages = with_slack(gp_round_up(size, GP_DRIVER_PAGE)) / GP_DRIVER_PAGE;
    return gp_min(with_slack(size), pages * GP_DRIVER_PAGE);
}

/* A large block starts at a page, as the driver's do. NCCL's dma-buf export relies on that. */
static uint64_t aligned_size(const struct gp_block *hole, uint64_t size)
{
    uint64_t offset = gp_span_end(&hole->span) - size - hole->chunk->span.addr;
    return size + (size > GP_DRIVER_PAGE / 2 ? offset % GP_DRIVER_PAGE : 0);
}

struct gp_block *gp_caching_find(const struct gp_pool *pool, uint64_t size, uint64_t *take)
{
    const struct gp_fit *fit = &pool->arena.free[GP_LARGE];

    for (struct gp_span *span = gp_fit_find(fit, size); span; span = gp_fit_next(fit, span)) {
        struct gp_block *hole = (struct gp_block *)span;
        /* The reserve is the one chunk that is cut up. */
        if (GP_UNLIKELY(hole->chunk->purpose == GP_RESERVE)) {
            if ((*take = aligned_size(hole, size)) <= span->size)
                return hole;
        } else if ((*take = span->size) == size || span->size <= largest_chunk_for(size)) {
            return hole;
        } else if (!pool->policy.reserve) {
            break;
        }
    }
    return NULL;
}

uint64_t gp_caching_allowance(const struct gp_pool *pool, uint64_t size)
{
    bool is_caching = pool->policy.placement == GP_WHOLE_CHUNKS;
    uint64_t excess = is_caching ? gp_caching_excess(pool->ledger, size) : 0;
    return gp_excess(pool->arena.idle_bytes[GP_GROWTH], excess);
}

bool gp_caching_needs_eviction(const struct gp_ledger *ledger, const struct gp_pool *pool,
                               uint64_t size)
{
    const struct gp_pool *each;
    uint64_t take;

    if (size >= GP_SIZE_MAX ||
        (pool && (pool->policy.placement != GP_WHOLE_CHUNKS ||
                  gp_caching_find(pool, gp_pool_rounded(pool, size), &take))))
        return false;
    LIST_FOREACH (each, &ledger->pools, link)
        if (gp_caching_allowance(each, size) < each->arena.idle_bytes[GP_GROWTH])
            return true;
    return false;
}
