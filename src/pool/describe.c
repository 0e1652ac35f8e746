#include "pool/describe.h"

#include "pool/spill.h"
#include "pool/stats.h"
#include "pool/tensors.h"
#include "trace/format.h"

#include <inttypes.h>

static const char *kind_of(const struct gp_pool *pool, const struct gp_chunk *chunk)
{
    if (chunk == pool->stitched.host.range)
        return "host";
    if (chunk->purpose >= GP_BASE_RANGE)
        return chunk->purpose == GP_BASE_RANGE ? "home" : "view";
    return chunk->size_class == GP_SMALL ? "small" : "large";
}

void gp_describe_totals(const struct gp_pool *pool, uint64_t released)
{
    const struct gp_usage *usage = &pool->ledger->usage;
    gp_say("device %d: released idle chunks: released=%" PRIu64 " reserved=%" PRIu64
           " allocated=%" PRIu64 " allocations=%" PRIu64 " frees=%" PRIu64,
           pool->ledger->device, released, usage->reserved.now, usage->allocated.now,
           usage->allocations, usage->frees);
}

void gp_describe_chunks(const struct gp_pool *pool, const char *occasion)
{
    for (const struct gp_chunk *chunk = gp_arena_first_chunk(&pool->arena); chunk;
         chunk = gp_chunk_next(chunk)) {
        uint64_t bytes[GP_BLOCK_ABSENT + 1] = {0}, blocks = 0;
        for (const struct gp_block *block = chunk->first; block; block = block->next, blocks++)
            bytes[block->state] += block->span.size;
        uint64_t used = bytes[GP_BLOCK_LIVE] + bytes[GP_BLOCK_HELD] + bytes[GP_BLOCK_LENT];
        gp_say("device %d: %s: %s chunk %#" PRIx64 ": total=%" PRIu64 " used=%" PRIu64
               " free=%" PRIu64 " blocks=%" PRIu64,
               pool->ledger->device, occasion, kind_of(pool, chunk), chunk->span.addr,
               used + bytes[GP_BLOCK_FREE], used, bytes[GP_BLOCK_FREE], blocks);
    }
}

static void open_span(struct gp_text *out, uint64_t addr, uint64_t size)
{
    gp_emit_object(out, NULL);
    gp_emit_address(out, "addr", addr);
    gp_emit_number(out, "size", size);
}

static void put_block(struct gp_text *out, const struct gp_pool *pool, const struct gp_block *block)
{
    static const char *const states[] = {
        [GP_BLOCK_FREE] = "free", [GP_BLOCK_LIVE] = "live",     [GP_BLOCK_HELD] = "held",
        [GP_BLOCK_LENT] = "lent", [GP_BLOCK_ABSENT] = "absent",
    };

    open_span(out, block->span.addr, block->span.size);
    gp_emit_word(out, "state", states[block->state]);
    if (block->state == GP_BLOCK_LIVE)
        gp_emit_number(out, "requested", block->requested);
    if (block->state == GP_BLOCK_LIVE && block->is_spilled)
        gp_emit_number(out, "spilled", gp_spill_bytes_of(pool, block));
    gp_emit_object_end(out);
}

static void put_chunk(struct gp_text *out, const struct gp_pool *pool, const struct gp_chunk *chunk)
{
    open_span(out, chunk->span.addr, chunk->span.size);
    gp_emit_number(out, "pool", pool->id);
    gp_emit_word(out, "class", kind_of(pool, chunk));
    gp_emit_array(out, "blocks");
    for (const struct gp_block *block = chunk->first; block; block = block->next)
        put_block(out, pool, block);
    gp_emit_array_end(out);
    gp_emit_object_end(out);
}

static void put_direct_blocks(struct gp_text *out, const struct gp_map *blocks)
{
    for (size_t i = 0; i < blocks->capacity; i++) {
        const struct gp_direct *block = blocks->slots[i].value;
        if (!block)
            continue;
        open_span(out, block->id, block->size);
        gp_emit_word(out, "route", gp_route_names[block->route]);
        gp_emit_object_end(out);
    }
}

void gp_describe_blocks(struct gp_text *out, const struct gp_ledger *ledger)
{
    const struct gp_pool *pool;

    gp_emit_array(out, "chunks");
    LIST_FOREACH (pool, &ledger->pools, link)
        for (const struct gp_chunk *chunk = gp_arena_first_chunk(&pool->arena); chunk;
             chunk = gp_chunk_next(chunk))
            put_chunk(out, pool, chunk);
    gp_emit_array_end(out);

    gp_emit_array(out, "direct");
    for (int route = 0; route < GP_ROUTES; route++)
        put_direct_blocks(out, &ledger->direct[route].blocks);
    gp_emit_array_end(out);
}

static void put_tensors(struct gp_text *out, const struct gp_ledger *ledger)
{
    uint64_t bytes = ledger->tensors.now;

    gp_emit_object(out, "tensors");
    gp_emit_number(out, "bytes", bytes);
    gp_emit_number(out, "peak", ledger->tensors.peak);
    gp_emit_number(out, "cached", gp_excess(ledger->tensors.segments, bytes));
    gp_emit_number(out, "other", ledger->usage.requested.now - ledger->tensors.segments);
    gp_emit_object_end(out);
}

void gp_describe_figures(struct gp_text *out, const struct gp_ledger *ledger)
{
    const struct gp_usage *usage = &ledger->usage;
    uint64_t live[GP_ROUTES];

    gp_emit_number(out, "capacity", ledger->capacity);
    gp_emit_bound(out, "limit", ledger->limit);
    gp_emit_number(out, "requested", usage->requested.now);
    gp_emit_number(out, "allocated", usage->allocated.now);
    gp_emit_number(out, "reserved", usage->reserved.now);
    gp_emit_number(out, "peak_requested", usage->requested.peak);
    gp_emit_number(out, "peak_allocated", usage->allocated.peak);
    gp_emit_number(out, "peak_reserved", usage->reserved.peak);
    gp_emit_number(out, "allocations", usage->allocations);
    gp_emit_number(out, "frees", usage->frees);
    gp_emit_number(out, "refusals", usage->refusals);
    gp_emit_number(out, "unrecovered", gp_ledger_unrecovered(ledger));
    gp_ledger_by_route(ledger, live);
    gp_format_routes(out, "routes", live);
    if (gp_tensors_seen(ledger))
        put_tensors(out, ledger);

    if (usage->refusals > 0)
        gp_format_event(out, "last_refusal", &ledger->refusal);
    else
        gp_emit_raw(out, "last_refusal", "null");
}
