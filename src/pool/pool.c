#include "pool/pool.h"

#include "pool/caching.h"
#include "pool/describe.h"
#include "pool/growth.h"
#include "pool/spill.h"

enum gp_status gp_pool_open(struct gp_pool *pool, struct gp_pool_setup setup)
{
    *pool = (struct gp_pool){
        .id = setup.id,
        .route = setup.stream_ordered ? GP_STREAM_ORDERED : GP_PLAIN,
        .flags = setup.flags,
        .ledger = setup.ledger,
        .device = setup.device,
        .policy = (setup.stream_ordered ? gp_policy_stream_ordered : gp_policy_from)(setup.flags),
    };
    uint64_t unit = pool->policy.alignment;
    pool->policy.reserve = gp_min(pool->policy.reserve, setup.ledger->limit / unit * unit);
    gp_arena_init(&pool->arena);
    gp_stitch_init(&pool->stitched, setup.flags->page, setup.capacity, setup.flags->spill);
    LIST_INSERT_HEAD(&setup.ledger->pools, pool, link);
    GP_REPORT(pool, .op = GP_OP_POOL_OPEN, .size = setup.capacity,
              .stream_ordered = setup.stream_ordered);

    enum gp_status first_refusal = gp_growth_keep_reserve(pool);
    for (int size_class = GP_SMALL; size_class >= GP_LARGE; size_class--) {
        uint64_t size = pool->policy.prealloc[size_class];
        enum gp_status status =
            size ? gp_growth_obtain(pool, size, size_class, GP_PREALLOCATION, NULL) : GP_OK;
        if (first_refusal == GP_OK)
            first_refusal = status;
    }
    return first_refusal;
}

static void uncount(struct gp_pool *pool, const struct gp_block *block)
{
    struct gp_usage *usage = &pool->ledger->usage;
    pool->requested.now -= block->requested;
    usage->requested.now -= block->requested;
    usage->allocated.now -= gp_pool_rounded(pool, block->requested);
    if (GP_UNLIKELY(block->is_segment))
        pool->ledger->tensors.segments -= block->requested;
}

void gp_pool_close(struct gp_pool *pool)
{
    uint64_t held = pool->stitched.committed.now;

    for (struct gp_chunk *chunk = gp_arena_first_chunk(&pool->arena); chunk;
         chunk = gp_chunk_next(chunk)) {
        for (struct gp_block *block = chunk->first; block; block = block->next)
            if (block->state == GP_BLOCK_LIVE)
                uncount(pool, block);
        held += chunk->purpose < GP_BASE_RANGE ? chunk->span.size : 0;
    }
    pool->ledger->usage.reserved.now -= held;
    gp_budget_release(pool->ledger, held);
    pool->ledger->usage.host_pages.now -= pool->stitched.host.committed.now;
    gp_stitch_destroy(pool);
    GP_REPORT_SPILL(pool, .op = GP_OP_POOL_CLOSE);
    gp_arena_destroy(&pool->arena);
    LIST_REMOVE(pool, link);
}

static void print_chunks(const struct gp_pool *pool, const char *occasion)
{
    if (GP_UNLIKELY(pool->flags->print_chunks))
        gp_describe_chunks(pool, occasion);
}

static void end_warmup(struct gp_pool *pool)
{
    pool->policy.placement = GP_BEST_FIT;
    gp_growth_release_idle(pool);
    gp_growth_keep_reserve(pool);
}

static struct gp_block *find_hole(const struct gp_pool *pool, uint64_t size,
                                  enum gp_class size_class)
{
    struct gp_block *hole = gp_arena_best_fit(&pool->arena, size_class, size);
    if (pool->policy.placement == GP_BEST_FIT || !hole)
        return hole;
    return pool->policy.placement == GP_EXACT_FIT && hole->span.size == size ? hole : NULL;
}

static enum gp_status place_in_new_chunk(struct gp_pool *pool, uint64_t size,
                                         enum gp_class size_class, struct gp_block **block)
{
    uint64_t released = pool->ledger->usage.chunks_released;
    struct gp_chunk *chunk;

    print_chunks(pool, "miss");
    enum gp_status status = gp_growth_grow(pool, size, size_class, &chunk);
    if (status == GP_OK) {
        *block = gp_arena_take(&pool->arena, chunk->first, size);
        print_chunks(pool, "growth");
    }
    if (pool->ledger->usage.chunks_released != released)
        gp_growth_keep_reserve(pool);
    return status;
}

static enum gp_status place_stitched(struct gp_pool *pool, uint64_t size, struct gp_call call,
                                     struct gp_block **block)
{
    enum gp_status status = gp_stitch_take(pool, size, call, block);
    if (!gp_is_refusal(status))
        return status;

    gp_growth_release_others(pool);
    status = gp_stitch_take(pool, size, call, block);
    if (gp_is_refusal(status) &&
        gp_growth_yield_reserve(pool, gp_stitch_shortfall(pool, size, call.lane)))
        status = gp_stitch_take(pool, size, call, block);
    gp_growth_keep_reserve(pool);
    return status;
}

static enum gp_status place(struct gp_pool *pool, uint64_t size, struct gp_call call,
                            struct gp_block **block)
{
    if (size >= GP_SIZE_MAX)
        return GP_DEVICE_FULL;
    if (!gp_arena_prepare(&pool->arena))
        return GP_NO_HOST_MEMORY;

    size = gp_round_up(size, pool->policy.alignment);
    if (gp_pool_is_stitched(pool))
        return place_stitched(pool, size, call, block);
    enum gp_class size_class = size <= pool->policy.small_threshold ? GP_SMALL : GP_LARGE;
    uint64_t take = size;
    struct gp_block *hole = pool->policy.placement == GP_WHOLE_CHUNKS
                                ? gp_caching_find(pool, size, &take)
                                : find_hole(pool, size, size_class);
    if (GP_UNLIKELY(!hole))
        return place_in_new_chunk(pool, size, size_class, block);
    *block = gp_arena_take(&pool->arena, hole, take);
    return GP_OK;
}

void gp_pool_fail(struct gp_pool *pool, uint64_t size, struct gp_call call, enum gp_status reason)
{
    pool->ledger->usage.failures += reason != GP_POSTPONED;
    GP_REPORT(pool, .op = GP_OP_ALLOC_FAILED, .size = gp_min(size, GP_SIZE_MAX), .reason = reason,
              .api = call.api, .stream = call.stream, .lane = call.lane,
              .may_spill = call.may_spill);
}

/* In place of the usual event. The device may have had room for all of the block after all. */
__attribute__((cold, noinline)) static void
record_spill(struct gp_pool *pool, struct gp_block *block, struct gp_call call)
{
    struct gp_host_pages *host = &pool->stitched.host;
    uint64_t spilled = gp_spill_bytes_of(pool, block);

    block->is_spilled = spilled > 0;
    host->in_use += spilled;
    host->recent_peak = gp_max(host->recent_peak, host->in_use);
    GP_REPORT_SPILL(pool, .op = GP_OP_ALLOC, .addr = block->span.addr, .size = block->requested,
                    .api = call.api, .stream = call.stream, .lane = call.lane, .may_spill = true,
                    .spilled = spilled);
}

enum gp_status gp_pool_alloc(struct gp_pool *pool, uint64_t size, struct gp_call call,
                             struct gp_block **block)
{
    struct gp_usage *usage = &pool->ledger->usage;
    struct gp_block *placed;

    enum gp_status status = place(pool, size, call, &placed);
    if (GP_UNLIKELY(status != GP_OK)) {
        gp_pool_fail(pool, size, call, status);
        return status;
    }
    placed->requested = size;
    placed->serial = ++usage->allocations;
    placed->export_slot = 0;
    placed->sync_memops = placed->is_segment = placed->is_spilled = false;
    gp_gauge_add(&pool->requested, size);
    gp_gauge_add(&usage->requested, size);
    gp_gauge_add(&usage->allocated, gp_pool_rounded(pool, size));
    pool->recent_peak = gp_max(pool->recent_peak, pool->requested.now);
    if (GP_UNLIKELY(call.may_spill))
        record_spill(pool, placed, call);
    else
        GP_REPORT(pool, .op = GP_OP_ALLOC, .addr = placed->span.addr, .size = size, .api = call.api,
                  .stream = call.stream, .lane = call.lane);

    if (pool->policy.placement == GP_EXACT_FIT &&
        ++pool->allocations == (uint64_t)pool->flags->v2_warmup_allocations)
        end_warmup(pool);
    *block = placed;
    return GP_OK;
}

__attribute__((cold, noinline)) static void record_spilled_free(struct gp_pool *pool,
                                                                const struct gp_block *block,
                                                                struct gp_call call, bool held)
{
    uint64_t spilled = gp_spill_bytes_of(pool, block);

    pool->stitched.host.in_use -= spilled;
    GP_REPORT_SPILL(pool, .op = GP_OP_FREE, .addr = block->span.addr, .size = block->requested,
                    .api = call.api, .stream = call.stream, .lane = call.lane, .held = held,
                    .spilled = spilled);
}

static void record_free(struct gp_pool *pool, struct gp_block *block, struct gp_call call,
                        bool held)
{
    assert(block->state == GP_BLOCK_LIVE);
    uncount(pool, block);
    pool->ledger->usage.frees++;
    if (GP_UNLIKELY(block->is_spilled))
        record_spilled_free(pool, block, call, held);
    else
        GP_REPORT(pool, .op = GP_OP_FREE, .addr = block->span.addr, .size = block->requested,
                  .api = call.api, .stream = call.stream, .lane = call.lane, .held = held);
}

/* Returns the block's chunk. */
static struct gp_chunk *recycle(struct gp_pool *pool, struct gp_block *block, uint16_t lane)
{
    struct gp_chunk *chunk = block->chunk;

    if (gp_pool_is_stitched(pool))
        gp_stitch_put(pool, block, lane);
    else
        gp_arena_put(&pool->arena, block);
    print_chunks(pool, "free");
    return chunk;
}

void gp_pool_free(struct gp_pool *pool, struct gp_block *block, struct gp_call call)
{
    record_free(pool, block, call, false);
    gp_growth_trim_idle(pool, recycle(pool, block, call.lane));
}

void gp_pool_hold(struct gp_pool *pool, struct gp_block *block, struct gp_call call)
{
    record_free(pool, block, call, true);
    block->state = GP_BLOCK_HELD;
}

void gp_pool_reuse(struct gp_pool *pool, struct gp_block *block, uint16_t lane)
{
    assert(block->state == GP_BLOCK_HELD);
    GP_REPORT(pool, .op = GP_OP_REUSABLE, .addr = block->span.addr, .size = block->requested,
              .lane = lane);

    /* This runs inside allocations, and releasing a chunk would make them wait for the GPU. */
    struct gp_chunk *chunk = recycle(pool, block, lane);
    if (chunk->single_use)
        gp_growth_trim_idle(pool, chunk);
}

bool gp_pool_open_lane(struct gp_pool *pool, uint16_t lane)
{
    return !gp_pool_is_stitched(pool) || (gp_stitch_open_lane(&pool->stitched, GP_CLEAN) &&
                                          gp_stitch_open_lane(&pool->stitched, lane));
}

void gp_pool_pass(struct gp_pool *pool, uint16_t lane, uint64_t through)
{
    if (!gp_pool_is_stitched(pool) || lane == GP_CLEAN)
        return;
    GP_REPORT(pool, .op = GP_OP_PASSED, .lane = lane, .through = through);
    gp_stitch_pass(pool, lane, through);
    gp_growth_trim_idle(pool, NULL);
}

void gp_pool_hand_over(struct gp_pool *pool, uint16_t from, uint16_t to)
{
    if (!gp_pool_is_stitched(pool) || from == GP_CLEAN || to == GP_CLEAN || from == to)
        return;
    GP_REPORT(pool, .op = GP_OP_HAND_OVER, .lane = from, .to_lane = to);
    gp_stitch_hand_over(pool, from, to);
}

void gp_pool_trim_to(struct gp_pool *pool, uint64_t keep)
{
    if (pool->stitched.committed.now <= keep || pool->stitched.idle == 0)
        return;
    GP_REPORT(pool, .op = GP_OP_TRIM_TO, .size = keep);
    gp_stitch_release(pool, pool->stitched.committed.now - keep);
    gp_growth_keep_reserve(pool);
}

void gp_pool_trim_host(struct gp_pool *pool, uint64_t keep)
{
    const struct gp_host_pages *host = &pool->stitched.host;

    if (host->committed.now <= keep || host->idle == 0)
        return;
    GP_REPORT(pool, .op = GP_OP_TRIM_HOST, .size = keep);
    gp_spill_release(pool, host->committed.now - keep);
}

void gp_pool_export(struct gp_pool *pool, struct gp_block *block)
{
    assert(gp_block_fills_chunk(block));
    block->chunk->single_use = true;
    GP_REPORT(pool, .op = GP_OP_EXPORT, .addr = block->span.addr, .size = block->requested);
}

void gp_pool_trim(struct gp_pool *pool)
{
    GP_REPORT(pool, .op = GP_OP_TRIM);
    gp_growth_release_idle(pool);
    gp_growth_keep_reserve(pool);
}

uint64_t gp_pool_idle_after(const struct gp_pool *pool, uint64_t time_ns)
{
    uint64_t bytes = pool->arena.idle_bytes[GP_GROWTH];

    for (const struct gp_chunk *chunk = TAILQ_FIRST(&pool->arena.idle[GP_GROWTH]);
         chunk && chunk->idle_since < time_ns; chunk = TAILQ_NEXT(chunk, idle))
        bytes -= chunk->span.size;
    return bytes;
}

void gp_pool_evict(struct gp_pool *pool, uint64_t keep)
{
    if (pool->arena.idle_bytes[GP_GROWTH] <= keep)
        return;
    GP_REPORT(pool, .op = GP_OP_EVICT, .size = keep);
    gp_growth_release_down_to(pool, GP_GROWTH, keep);
    gp_growth_keep_reserve(pool);
}

void gp_pool_end_warmup(struct gp_pool *pool)
{
    GP_REPORT(pool, .op = GP_OP_WARMUP_END);
    if (pool->policy.placement == GP_EXACT_FIT)
        end_warmup(pool);
}

void gp_pool_set_max_idle(struct gp_pool *pool, uint64_t bytes)
{
    GP_REPORT(pool, .op = GP_OP_MAX_IDLE, .size = bytes);
    pool->policy.max_idle = bytes;
}
