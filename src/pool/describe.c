#include "pool/describe.h"

#include "pool/direct.h"
#include "pool/stats.h"
#include "trace/format.h"

#include <inttypes.h>

static const char *kind_of(const struct gp_chunk *chunk)
{
    if (chunk->purpose >= GP_HOME)
        return chunk->purpose == GP_HOME ? "home" : "view";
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
               pool->ledger->device, occasion, kind_of(chunk), chunk->span.addr,
               used + bytes[GP_BLOCK_FREE], used, bytes[GP_BLOCK_FREE], blocks);
    }
}

static void open_span(struct gp_text *out, const struct gp_span *span)
{
    gp_text_address(out, "{\"addr\":", span->addr);
    gp_text_number(out, ",\"size\":", span->size);
}

static void put_block(struct gp_text *out, const struct gp_block *block)
{
    static const char *const states[] = {
        [GP_BLOCK_FREE] = "free", [GP_BLOCK_LIVE] = "live",     [GP_BLOCK_HELD] = "held",
        [GP_BLOCK_LENT] = "lent", [GP_BLOCK_ABSENT] = "absent",
    };

    open_span(out, &block->span);
    gp_text_word(out, ",\"state\":", states[block->state]);
    if (block->state == GP_BLOCK_LIVE)
        gp_text_number(out, ",\"requested\":", block->requested);
    gp_text_put(out, "}");
}

static void put_chunk(struct gp_text *out, const struct gp_pool *pool, const struct gp_chunk *chunk)
{
    open_span(out, &chunk->span);
    gp_text_number(out, ",\"pool\":", pool->id);
    gp_text_word(out, ",\"class\":", kind_of(chunk));
    gp_text_put(out, ",\"blocks\":[");
    for (const struct gp_block *block = chunk->first; block; block = block->next) {
        put_block(out, block);
        gp_text_put(out, block->next ? "," : "");
    }
    gp_text_put(out, "]}");
}

static void put_direct_blocks(struct gp_text *out, const struct gp_ledger *ledger)
{
    const char *separator = "";

    gp_text_put(out, ",\"direct\":[");
    for (int route = 0; route < GP_ROUTES; route++) {
        const struct gp_map *blocks = &ledger->direct[route].blocks;
        for (size_t i = 0; i < blocks->capacity; i++) {
            const struct gp_direct *block = blocks->slots[i].value;
            if (!block)
                continue;
            gp_text_put(out, separator);
            open_span(out, &(struct gp_span){.addr = block->id, .size = block->size});
            gp_text_word(out, ",\"route\":", gp_route_names[route]);
            gp_text_put(out, "}");
            separator = ",";
        }
    }
    gp_text_put(out, "]");
}

void gp_describe_blocks(struct gp_text *out, const struct gp_ledger *ledger)
{
    const char *separator = "";
    const struct gp_pool *pool;

    gp_text_put(out, ",\"chunks\":[");
    LIST_FOREACH (pool, &ledger->pools, link) {
        for (const struct gp_chunk *chunk = gp_arena_first_chunk(&pool->arena); chunk;
             chunk = gp_chunk_next(chunk)) {
            gp_text_put(out, separator);
            put_chunk(out, pool, chunk);
            separator = ",";
        }
    }
    gp_text_put(out, "]");
    put_direct_blocks(out, ledger);
}

void gp_describe_figures(struct gp_text *out, const struct gp_ledger *ledger)
{
    const struct gp_usage *usage = &ledger->usage;
    uint64_t live[GP_ROUTES];

    gp_text_number(out, ",\"capacity\":", ledger->capacity);
    gp_format_bound(out, ",\"limit\":", ledger->limit);
    gp_text_number(out, ",\"requested\":", usage->requested.now);
    gp_text_number(out, ",\"allocated\":", usage->allocated.now);
    gp_text_number(out, ",\"reserved\":", usage->reserved.now);
    gp_text_number(out, ",\"peak_requested\":", usage->requested.peak);
    gp_text_number(out, ",\"peak_allocated\":", usage->allocated.peak);
    gp_text_number(out, ",\"peak_reserved\":", usage->reserved.peak);
    gp_text_number(out, ",\"allocations\":", usage->allocations);
    gp_text_number(out, ",\"frees\":", usage->frees);
    gp_text_number(out, ",\"refusals\":", usage->refusals);
    gp_text_number(out, ",\"unrecovered\":", gp_ledger_unrecovered(ledger));
    gp_ledger_by_route(ledger, live);
    gp_format_routes(out, ",\"routes\":", live);

    gp_text_put(out, ",\"last_refusal\":");
    if (usage->refusals > 0)
        gp_format_event(out, &ledger->refusal);
    else
        gp_text_put(out, "null");
}
