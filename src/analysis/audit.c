#include "analysis/audit.h"

#include "analysis/audit_tensors.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define DRIVER_ALIGNMENT 512

/*
 * A block in a view is in `blocks` twice: whole at its own address, and in pieces at its pages'
 * base addresses.
 */
struct device {
    struct gp_ranges blocks, chunks;
    struct gp_ranges host_pages;
    struct gp_ranges va_ranges, aliases; /* a stitched pool's reservations and mappings */
    struct gp_ranges direct[GP_ROUTES];  /* one byte for each, since a handle has no extent */
    struct gp_tensor_audit cache;
    uint64_t capacity, reserved, on_host, driver_pools[GP_ROUTES];
};

struct gp_audit {
    const struct gp_reader *reader;
    gp_finding_handler *handler;
    void *context;
    uint64_t last_seq;
    bool started, ended, out_of_memory;
    struct device devices[GP_MAX_DEVICES];
};

static struct gp_range *add(struct gp_audit *audit, struct gp_ranges *ranges, uint64_t addr,
                            uint64_t size, uint32_t pool)
{
    struct gp_range range = {{.addr = addr, .size = size}, audit->reader->line, .pool = pool};
    struct gp_range *added = gp_ranges_add(ranges, &range);
    audit->out_of_memory |= !added;
    return added;
}

static void drop_block(struct device *device, struct gp_range *block)
{
    for (struct gp_range *part = block->whole ? block->whole : block, *next; part; part = next) {
        next = part->next_piece;
        gp_ranges_drop(&device->blocks, part);
    }
}

GP_PRINTF(2, 3) static void report(const struct gp_audit *audit, const char *format, ...)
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
    uint64_t first = audit->reader->first_seq ? audit->reader->first_seq : gp_min(event->seq, 1);
    uint64_t expected = audit->started ? audit->last_seq + 1 : first;

    if (event->carried && !audit->started)
        return;
    if (audit->ended)
        report(audit, "an event follows the end record");
    else if (event->seq > expected)
        report(audit, "%" PRIu64 " missing event(s): seq is %" PRIu64 ", expected %" PRIu64,
               event->seq - expected, event->seq, expected);
    else if (event->seq < expected)
        report(audit, "event repeated or out of order: seq is %" PRIu64 ", expected %" PRIu64,
               event->seq, expected);
    audit->last_seq = event->seq;
    audit->started = true;
    audit->ended = event->op == GP_OP_END;
}

/*
 * `first` is the device's chunk at `addr`, if any. Only a stitched pool's blocks may run on from
 * one chunk, which is a page there, to the next.
 */
static bool lies_in_chunks(const struct device *device, const struct gp_range *first, uint64_t addr,
                           uint64_t size, uint32_t pool)
{
    bool paged = gp_ranges_overlapping(&device->va_ranges, addr, 1);
    const struct gp_range *host_page = gp_ranges_overlapping(&device->host_pages, addr, 1);
    const struct gp_ranges *chunks = host_page ? &device->host_pages : &device->chunks;

    for (const struct gp_range *chunk = host_page ? host_page : first; chunk;
         chunk = gp_ranges_overlapping(chunks, addr, 1)) {
        uint64_t within = gp_span_end(&chunk->span) - addr;
        if (chunk->pool != pool || size <= within || !paged)
            return chunk->pool == pool && size <= within;
        addr += within;
        size -= within;
    }
    return false;
}

static void audit_alignment(const struct gp_audit *audit, const struct gp_range *chunk,
                            uint64_t addr)
{
    uint64_t alignment = audit->reader->flags.alignment;

    if (addr % gp_min(alignment, DRIVER_ALIGNMENT) ||
        (chunk && (addr - chunk->span.addr) % alignment))
        report(audit, "block %#" PRIx64 " is not aligned to %" PRIu64 " bytes", addr, alignment);
}

/* On an overlap the newer block replaces the older, so that one fault gives one finding. */
static struct gp_range *add_block(struct gp_audit *audit, struct device *device,
                                  const struct gp_event *event, uint64_t addr, uint64_t size)
{
    for (struct gp_range *other; (other = gp_ranges_overlapping(&device->blocks, addr, size));) {
        const struct gp_range *owner = other->whole ? other->whole : other;
        report(audit,
               "block %#" PRIx64 " of %" PRIu64 " bytes overlaps the %s block %#" PRIx64
               " from line %" PRIu64 "%s",
               event->addr, event->size, owner->held ? "held" : "live", owner->span.addr,
               owner->line, other->whole || addr != event->addr ? ", through a view" : "");
        if (owner->span.addr == event->addr && addr != event->addr)
            return NULL; /* its own view maps a page twice */
        drop_block(device, other);
    }
    return add(audit, &device->blocks, addr, size, event->pool);
}

/* Adds the physical pieces behind a block in a view. False if part of it is unmapped. */
static bool add_view_pieces(struct gp_audit *audit, struct device *device,
                            const struct gp_event *event, struct gp_range *block)
{
    for (uint64_t addr = event->addr, end = addr + event->size, size; addr < end; addr += size) {
        const struct gp_range *alias = gp_ranges_overlapping(&device->aliases, addr, 1);
        if (!alias)
            return false;
        uint64_t base_addr = alias->of + (addr - alias->span.addr);
        size = gp_min(end, gp_span_end(&alias->span)) - addr;
        const struct gp_range *chunk = gp_ranges_overlapping(&device->chunks, base_addr, 1);
        if (!lies_in_chunks(device, chunk, base_addr, size, event->pool))
            return false;

        struct gp_range *piece = add_block(audit, device, event, base_addr, size);
        if (!piece)
            return true;
        piece->whole = block;
        piece->next_piece = block->next_piece;
        block->next_piece = piece;
    }
    return true;
}

static void audit_alloc(struct gp_audit *audit, struct device *device, const struct gp_event *event)
{
    const struct gp_range *chunk = gp_ranges_overlapping(&device->chunks, event->addr, 1);

    if (audit->reader->has_pool)
        audit_alignment(audit, chunk, event->addr);

    struct gp_range *block = add_block(audit, device, event, event->addr, event->size);
    if (!block || !audit->reader->has_pool)
        return;
    bool in_view = gp_ranges_overlapping(&device->aliases, event->addr, 1);
    if (in_view ? !add_view_pieces(audit, device, event, block)
                : !lies_in_chunks(device, chunk, event->addr, event->size, event->pool))
        report(audit,
               "block %#" PRIx64 " of %" PRIu64 " bytes lies outside every chunk of its pool",
               event->addr, event->size);
}

static struct gp_range *block_at(const struct device *device, uint64_t addr)
{
    struct gp_range *block = gp_ranges_starting_at(&device->blocks, addr);
    return block && !block->whole ? block : NULL;
}

static void audit_free(struct gp_audit *audit, struct device *device, const struct gp_event *event)
{
    struct gp_range *block = block_at(device, event->addr);
    if (!block || block->held) {
        report(audit, "double or unknown free: no live block starts at %#" PRIx64, event->addr);
        return;
    }
    if (block->span.size != event->size)
        report(audit,
               "free of %#" PRIx64 " gives %" PRIu64 " bytes, but line %" PRIu64
               " allocated %" PRIu64,
               event->addr, event->size, block->line, block->span.size);
    if (event->held)
        block->held = true;
    else
        drop_block(device, block);
}

static void audit_reusable(struct gp_audit *audit, struct device *device, uint64_t addr)
{
    struct gp_range *block = block_at(device, addr);
    if (block && block->held)
        drop_block(device, block);
    else
        report(audit, "%#" PRIx64 " becomes reusable, but no freed block is held there", addr);
}

/* `noun` says what the ranges are. NULL after a finding. */
static struct gp_range *audit_range_added(struct gp_audit *audit, struct gp_ranges *ranges,
                                          const char *noun, const struct gp_event *event)
{
    const struct gp_range *other = gp_ranges_overlapping(ranges, event->addr, event->size);
    if (!other)
        return add(audit, ranges, event->addr, event->size, event->pool);
    report(audit, "%s %#" PRIx64 " overlaps the %s %#" PRIx64 " from line %" PRIu64, noun,
           event->addr, noun, other->span.addr, other->line);
    return NULL;
}

static bool audit_range_removed(struct gp_audit *audit, struct device *device,
                                struct gp_ranges *ranges, const char *noun,
                                const struct gp_event *event)
{
    struct gp_range *range = gp_ranges_starting_at(ranges, event->addr);
    if (!range || range->span.size != event->size) {
        report(audit, "release of an unknown %s: none of %" PRIu64 " bytes starts at %#" PRIx64,
               noun, event->size, event->addr);
        return false;
    }
    const struct gp_range *user =
        gp_ranges_overlapping(&device->blocks, range->span.addr, range->span.size);
    /* A partial unmap by PyTorch appears as a release of the whole segment: no finding. */
    if (user && audit->reader->has_pool)
        report(audit, "%s %#" PRIx64 " is released while in use by the block from line %" PRIu64,
               noun, range->span.addr, user->line);
    gp_ranges_drop(ranges, range);
    return true;
}

static void charge(struct gp_audit *audit, struct device *device, const struct gp_event *event)
{
    uint64_t limit = gp_flags_budget(&audit->reader->flags, event->device, device->capacity);
    uint64_t rounding = gp_op_charged_route(event->op) ? 2 * GP_DRIVER_POOL_STEP - 1 : 0;

    device->reserved += event->size;
    /* Carried events are not in their original order, so the limit does not apply to them. */
    if (gp_excess(device->reserved, limit) > rounding && !event->carried)
        report(audit, "device %d holds %" PRIu64 " bytes, over the limit of %" PRIu64,
               event->device, device->reserved, limit);
}

static void audit_direct(struct gp_audit *audit, struct device *device,
                         const struct gp_event *event)
{
    struct gp_ranges *blocks = &device->direct[event->direct];
    struct gp_range *block = gp_ranges_starting_at(blocks, event->addr);
    const char *route = gp_route_names[event->direct];
    bool is_charged = !gp_route_has_driver_pool(event->direct);

    if (event->op == GP_OP_ALLOC && block) {
        report(audit, "%s block %#" PRIx64 " is live already, from line %" PRIu64, route,
               event->addr, block->line);
    } else if (event->op == GP_OP_ALLOC && (block = add(audit, blocks, event->addr, 1, 0))) {
        block->direct_size = event->size;
        if (is_charged)
            charge(audit, device, event);
    } else if (event->op == GP_OP_FREE && (!block || block->direct_size != event->size)) {
        report(audit,
               "double or unknown free: no live %s block of %" PRIu64 " bytes is at %#" PRIx64,
               route, event->size, event->addr);
    } else if (event->op == GP_OP_FREE) {
        device->reserved -= is_charged ? block->direct_size : 0;
        gp_ranges_drop(blocks, block);
    }
}

static void audit_host_page(struct gp_audit *audit, struct device *device,
                            const struct gp_event *event)
{
    uint64_t most = audit->reader->flags.spill;

    if (event->op == GP_OP_HOST_FREE) {
        if (audit_range_removed(audit, device, &device->host_pages, "host page", event))
            device->on_host -= event->size;
    } else if (audit_range_added(audit, &device->host_pages, "host page", event) &&
               (device->on_host += event->size) > most) {
        report(audit, "device %d has %" PRIu64 " bytes of host pages, over spill_mb's %" PRIu64,
               event->device, device->on_host, most);
    }
}

static void audit_alias(struct gp_audit *audit, struct device *device, const struct gp_event *event)
{
    struct gp_range *alias = audit_range_added(audit, &device->aliases, "alias", event);
    if (alias)
        alias->of = event->of;
}

static void audit_range_free(struct gp_audit *audit, struct device *device,
                             const struct gp_event *event)
{
    if (!audit_range_removed(audit, device, &device->va_ranges, "range", event))
        return;
    for (struct gp_range *alias;
         (alias = gp_ranges_overlapping(&device->aliases, event->addr, event->size));)
        gp_ranges_drop(&device->aliases, alias);
}

/* Destroying a context frees everything in its pool. */
static void close_pool(struct device *device, uint32_t pool)
{
    gp_ranges_drop_pool(&device->blocks, pool);
    gp_ranges_drop_pool(&device->va_ranges, pool);
    gp_ranges_drop_pool(&device->aliases, pool);
    device->reserved -= gp_ranges_drop_pool(&device->chunks, pool);
    device->on_host -= gp_ranges_drop_pool(&device->host_pages, pool);
}

static void audit_cache(struct gp_audit *audit, struct device *device, const struct gp_event *event)
{
    struct gp_ranges *blocks = event->direct ? &device->direct[event->direct] : &device->blocks;
    const struct gp_range *block =
        event->op == GP_OP_SEGMENT ? gp_ranges_starting_at(blocks, event->addr) : NULL;
    struct gp_error finding;

    enum gp_status status =
        gp_tensor_audit_feed(&device->cache, audit->reader, event, block, &finding);
    if (status == GP_INVALID)
        report(audit, "%s", finding.text);
    audit->out_of_memory |= status == GP_NO_HOST_MEMORY;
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
    audit_cache(audit, device, event);
    if (event->direct) {
        audit_direct(audit, device, event);
        return !audit->out_of_memory;
    }
    switch (event->op) {
    case GP_OP_DEVICE_OPEN:
        device->capacity = event->size;
        break;
    case GP_OP_DRIVER_POOLS:
    case GP_OP_GRAPH_POOL:
        device->reserved -= device->driver_pools[gp_op_charged_route(event->op)];
        device->driver_pools[gp_op_charged_route(event->op)] = event->size;
        charge(audit, device, event);
        break;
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
        if (audit_range_added(audit, &device->chunks, "chunk", event))
            charge(audit, device, event);
        break;
    case GP_OP_CHUNK_FREE:
        if (audit_range_removed(audit, device, &device->chunks, "chunk", event))
            device->reserved -= event->size;
        break;
    case GP_OP_HOST_ALLOC:
    case GP_OP_HOST_FREE:
        audit_host_page(audit, device, event);
        break;
    case GP_OP_RANGE_ALLOC:
        audit_range_added(audit, &device->va_ranges, "range", event);
        break;
    case GP_OP_ALIAS:
        audit_alias(audit, device, event);
        break;
    case GP_OP_RANGE_FREE:
        audit_range_free(audit, device, event);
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
        const struct gp_tensor_audit *cache = &audit->devices[device].cache;
        const struct gp_range *block;
        LIST_FOREACH (block, &audit->devices[device].blocks.all, link)
            if (!block->held && !block->whole)
                visit(context, &(struct gp_audit_block){
                                   device, block->span.addr, block->span.size, block->line,
                                   gp_tensor_audit_has_segment(cache, block->span.addr, GP_PLAIN)});
        for (int route = 0; route < GP_ROUTES; route++)
            LIST_FOREACH (block, &audit->devices[device].direct[route].all, link)
                visit(context, &(struct gp_audit_block){
                                   device, block->span.addr, block->direct_size, block->line,
                                   gp_tensor_audit_has_segment(cache, block->span.addr, route)});
    }
}

void gp_audit_delete(struct gp_audit *audit)
{
    for (int device = 0; audit && device < GP_MAX_DEVICES; device++) {
        gp_ranges_destroy(&audit->devices[device].blocks);
        gp_ranges_destroy(&audit->devices[device].chunks);
        gp_ranges_destroy(&audit->devices[device].host_pages);
        gp_ranges_destroy(&audit->devices[device].va_ranges);
        gp_ranges_destroy(&audit->devices[device].aliases);
        gp_tensor_audit_destroy(&audit->devices[device].cache);
        for (int route = 0; route < GP_ROUTES; route++)
            gp_ranges_destroy(&audit->devices[device].direct[route]);
    }
    free(audit);
}
