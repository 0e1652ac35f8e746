#include "pool/describe.h"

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
    gp_text_put(out, "{\"addr\":\"");
    gp_text_hex(out, span->addr);
    gp_text_put(out, "\",\"size\":");
    gp_text_decimal(out, span->size);
}

static void put_block(struct gp_text *out, const struct gp_block *block)
{
    static const char *const states[] = {
        [GP_BLOCK_FREE] = "free", [GP_BLOCK_LIVE] = "live",     [GP_BLOCK_HELD] = "held",
        [GP_BLOCK_LENT] = "lent", [GP_BLOCK_ABSENT] = "absent",
    };

    open_span(out, &block->span);
    gp_text_put(out, ",\"state\":");
    gp_text_quoted(out, states[block->state]);
    if (block->state == GP_BLOCK_LIVE) {
        gp_text_put(out, ",\"requested\":");
        gp_text_decimal(out, block->requested);
    }
    gp_text_put(out, "}");
}

static void put_chunk(struct gp_text *out, const struct gp_pool *pool, const struct gp_chunk *chunk)
{
    open_span(out, &chunk->span);
    gp_text_put(out, ",\"pool\":");
    gp_text_decimal(out, pool->id);
    gp_text_put(out, ",\"class\":");
    gp_text_quoted(out, kind_of(chunk));
    gp_text_put(out, ",\"blocks\":[");
    for (const struct gp_block *block = chunk->first; block; block = block->next) {
        put_block(out, block);
        gp_text_put(out, block->next ? "," : "");
    }
    gp_text_put(out, "]}");
}

void gp_describe_blocks(struct gp_text *out, const struct gp_ledger *ledger)
{
    const char *separator = "";
    const struct gp_pool *pool;

    gp_text_put(out, "{\"device\":");
    gp_text_decimal(out, ledger->device);
    gp_text_put(out, ",\"chunks\":[");
    LIST_FOREACH (pool, &ledger->pools, link) {
        for (const struct gp_chunk *chunk = gp_arena_first_chunk(&pool->arena); chunk;
             chunk = gp_chunk_next(chunk)) {
            gp_text_put(out, separator);
            put_chunk(out, pool, chunk);
            separator = ",";
        }
    }
    gp_text_put(out, "]}");
}
