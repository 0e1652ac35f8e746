#include "analysis/audit.h"

#include <inttypes.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

#define DRIVER_ALIGNMENT 512

/* A block or a chunk. */
struct range {
    uint64_t addr, size;
    uint64_t line;
    uint32_t pool;
    bool held;           /* block */
    struct range *chunk; /* block; NULL if it lies in none */
    uint64_t blocks;     /* chunk */
    LIST_ENTRY(range) link;
};

/* Disjoint ranges: a tsearch() tree in which overlapping ranges compare equal, and a list. */
struct ranges {
    void *tree;
    LIST_HEAD(, range) all;
};

struct device {
    struct ranges blocks, chunks;
    uint64_t reserved;
};

struct gp_audit {
    const struct gp_reader *reader;
    gp_finding_handler *handler;
    void *context;
    uint64_t last_seq;
    bool started, ended, out_of_memory;
    struct device devices[GP_MAX_DEVICES];
};

static int compare(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return a->addr + a->size <= b->addr ? -1 : b->addr + b->size <= a->addr;
}

static struct range *overlapping(const struct ranges *ranges, uint64_t addr, uint64_t size)
{
    struct range **found =
        tfind(&(struct range){.addr = addr, .size = size}, &ranges->tree, compare);
    return found ? *found : NULL;
}

static struct range *starting_at(const struct ranges *ranges, uint64_t addr)
{
    struct range *range = overlapping(ranges, addr, 1);
    return range && range->addr == addr ? range : NULL;
}

static struct range *add(struct gp_audit *audit, struct ranges *ranges,
                         const struct gp_event *event)
{
    struct range *range = malloc(sizeof *range);
    if (range)
        *range = (struct range){event->addr, event->size, audit->reader->line, .pool = event->pool};
    if (!range || !tsearch(range, &ranges->tree, compare)) {
        free(range);
        audit->out_of_memory = true;
        return NULL;
    }
    LIST_INSERT_HEAD(&ranges->all, range, link);
    return range;
}

static void drop(struct ranges *ranges, struct range *range)
{
    if (range->chunk)
        range->chunk->blocks--;
    tdelete(range, &ranges->tree, compare);
    LIST_REMOVE(range, link);
    free(range);
}

GP_PRINTF(2, 3) static void find(const struct gp_audit *audit, const char *format, ...)
{
    char reason[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    audit->handler(audit->context, audit->reader->line, reason);
}

static void audit_order(struct gp_audit *audit, const struct gp_event *event)
{
    uint64_t expected = audit->started ? audit->last_seq + 1 : gp_min(event->seq, 1);

    if (audit->ended)
        find(audit, "an event follows the end record");
    else if (event->seq > expected)
        find(audit, "%" PRIu64 " missing event(s): seq is %" PRIu64 ", expected %" PRIu64,
             event->seq - expected, event->seq, expected);
    else if (event->seq < expected)
        find(audit, "event repeated or out of order: seq is %" PRIu64 ", expected %" PRIu64,
             event->seq, expected);
    audit->last_seq = event->seq;
    audit->started = true;
    audit->ended = event->op == GP_OP_END;
}

/* Returns the chunk that the block lies in, if it does. */
static struct range *audit_placement(const struct gp_audit *audit, const struct device *device,
                                     const struct gp_event *event)
{
    uint64_t alignment = audit->reader->flags.alignment;
    struct range *chunk = overlapping(&device->chunks, event->addr, 1);
    uint64_t offset = chunk ? event->addr - chunk->addr : 0;

    if (event->addr % gp_min(alignment, DRIVER_ALIGNMENT) || offset % alignment)
        find(audit, "block %#" PRIx64 " is not aligned to %" PRIu64 " bytes", event->addr,
             alignment);
    if (chunk && chunk->pool == event->pool && offset + event->size <= chunk->size)
        return chunk;
    find(audit, "block %#" PRIx64 " of %" PRIu64 " bytes lies outside every chunk of its pool",
         event->addr, event->size);
    return NULL;
}

static void audit_alloc(struct gp_audit *audit, struct device *device, const struct gp_event *event)
{
    struct range *chunk = audit->reader->has_pool ? audit_placement(audit, device, event) : NULL;

    /* The newer block stands from here on, so that one fault does not become many findings. */
    for (struct range *other; (other = overlapping(&device->blocks, event->addr, event->size));) {
        find(audit,
             "block %#" PRIx64 " of %" PRIu64 " bytes overlaps the %s block %#" PRIx64
             " from line %" PRIu64,
             event->addr, event->size, other->held ? "held" : "live", other->addr, other->line);
        drop(&device->blocks, other);
    }
    struct range *block = add(audit, &device->blocks, event);
    if (block && chunk) {
        block->chunk = chunk;
        chunk->blocks++;
    }
}

static void audit_free(struct gp_audit *audit, struct device *device, const struct gp_event *event)
{
    struct range *block = starting_at(&device->blocks, event->addr);
    if (!block || block->held) {
        find(audit, "double or unknown free: no live block starts at %#" PRIx64, event->addr);
        return;
    }
    if (block->size != event->size)
        find(audit,
             "free of %#" PRIx64 " gives %" PRIu64 " bytes, but line %" PRIu64
             " allocated %" PRIu64,
             event->addr, event->size, block->line, block->size);
    if (event->held)
        block->held = true;
    else
        drop(&device->blocks, block);
}

static void audit_reusable(struct gp_audit *audit, struct device *device, uint64_t addr)
{
    struct range *block = starting_at(&device->blocks, addr);
    if (block && block->held)
        drop(&device->blocks, block);
    else
        find(audit, "%#" PRIx64 " becomes reusable, but no freed block is held there", addr);
}

static void audit_chunk_alloc(struct gp_audit *audit, struct device *device,
                              const struct gp_event *event)
{
    const struct range *other = overlapping(&device->chunks, event->addr, event->size);
    if (other) {
        find(audit, "chunk %#" PRIx64 " overlaps the chunk %#" PRIx64 " from line %" PRIu64,
             event->addr, other->addr, other->line);
        return;
    }
    add(audit, &device->chunks, event);
    device->reserved += event->size;

    uint64_t limit = audit->reader->flags.limit;
    if (limit && device->reserved > limit)
        find(audit, "device %d holds %" PRIu64 " bytes, over the limit of %" PRIu64, event->device,
             device->reserved, limit);
}

static void drop_chunk(struct device *device, struct range *chunk)
{
    for (struct range *block = LIST_FIRST(&device->blocks.all); block && chunk->blocks > 0;
         block = LIST_NEXT(block, link)) {
        if (block->chunk == chunk) {
            block->chunk = NULL;
            chunk->blocks--;
        }
    }
    device->reserved -= chunk->size;
    drop(&device->chunks, chunk);
}

static void audit_chunk_free(struct gp_audit *audit, struct device *device,
                             const struct gp_event *event)
{
    struct range *chunk = starting_at(&device->chunks, event->addr);
    if (!chunk || chunk->size != event->size) {
        find(audit, "release of an unknown chunk: none of %" PRIu64 " bytes starts at %#" PRIx64,
             event->size, event->addr);
        return;
    }
    if (chunk->blocks > 0)
        find(audit, "chunk %#" PRIx64 " is released while in use by %" PRIu64 " block(s)",
             chunk->addr, chunk->blocks);
    drop_chunk(device, chunk);
}

/* A context took its blocks and chunks with it. */
static void close_pool(struct device *device, uint32_t pool)
{
    for (struct range *block = LIST_FIRST(&device->blocks.all), *next; block; block = next) {
        next = LIST_NEXT(block, link);
        if (block->pool == pool)
            drop(&device->blocks, block);
    }
    for (struct range *chunk = LIST_FIRST(&device->chunks.all), *next; chunk; chunk = next) {
        next = LIST_NEXT(chunk, link);
        if (chunk->pool == pool)
            drop_chunk(device, chunk);
    }
}

struct gp_audit *gp_audit_new(const struct gp_reader *reader, gp_finding_handler *handler,
                              void *context)
{
    struct gp_audit *audit = calloc(1, sizeof *audit);
    if (audit) {
        audit->reader = reader;
        audit->handler = handler;
        audit->context = context;
    }
    return audit;
}

bool gp_audit_feed(struct gp_audit *audit, const struct gp_event *event)
{
    struct device *device = &audit->devices[event->device];

    audit_order(audit, event);
    switch (event->op) {
    case GP_OP_ALLOC:
        audit_alloc(audit, device, event);
        break;
    case GP_OP_FREE:
        audit_free(audit, device, event);
        break;
    case GP_OP_REUSABLE:
        audit_reusable(audit, device, event->addr);
        break;
    case GP_OP_CHUNK_ALLOC:
        audit_chunk_alloc(audit, device, event);
        break;
    case GP_OP_CHUNK_FREE:
        audit_chunk_free(audit, device, event);
        break;
    case GP_OP_POOL_CLOSE:
        close_pool(device, event->pool);
        break;
    default:
        break;
    }
    return !audit->out_of_memory;
}

void gp_audit_each_live(const struct gp_audit *audit,
                        void (*visit)(void *context, const struct gp_audit_block *block),
                        void *context)
{
    for (int device = 0; device < GP_MAX_DEVICES; device++) {
        const struct range *block;
        LIST_FOREACH (block, &audit->devices[device].blocks.all, link)
            if (!block->held)
                visit(context,
                      &(struct gp_audit_block){device, block->addr, block->size, block->line});
    }
}

void gp_audit_delete(struct gp_audit *audit)
{
    for (int device = 0; audit && device < GP_MAX_DEVICES; device++) {
        tdestroy(audit->devices[device].blocks.tree, free);
        tdestroy(audit->devices[device].chunks.tree, free);
    }
    free(audit);
}
