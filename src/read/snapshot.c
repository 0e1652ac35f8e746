#include "read/snapshot.h"

#include "base/emit.h"
#include "base/text.h"
#include "trace/format.h"

#include <stdlib.h>
#include <string.h>

#define NAME_BYTES 1024

static bool is_range(uint64_t addr, uint64_t size)
{
    return size > 0 && size <= GP_SIZE_MAX && addr < INT64_MAX - GP_SIZE_MAX;
}

struct gp_snapshot_entry gp_snapshot_entry(struct gp_pickled event)
{
    static const struct {
        const char *name;
        enum gp_snapshot_action action;
    } actions[] = {
        {"alloc", GP_SNAPSHOT_ALLOC},
        {"free_requested", GP_SNAPSHOT_FREE_REQUESTED},
        {"free_completed", GP_SNAPSHOT_FREE_COMPLETED},
        {"segment_alloc", GP_SNAPSHOT_SEGMENT_ADDED},
        {"segment_map", GP_SNAPSHOT_SEGMENT_ADDED},
        {"segment_free", GP_SNAPSHOT_SEGMENT_REMOVED},
        {"segment_unmap", GP_SNAPSHOT_SEGMENT_REMOVED},
        {"oom", GP_SNAPSHOT_OOM},
    };
    const char *name = gp_pickle_text(event, "action");
    struct gp_snapshot_entry entry = {
        .addr = gp_pickle_number(event, "addr", UINT64_MAX),
        .size = gp_pickle_number(event, "size", 0),
        .stream = gp_pickle_number(event, "stream", 0),
        .frames = gp_pickle_member(event, "frames"),
    };

    for (size_t i = 0; i < GP_COUNT(actions) && !entry.action; i++)
        if (strcmp(name, actions[i].name) == 0)
            entry.action = actions[i].action;
    if (entry.action != GP_SNAPSHOT_OOM && !is_range(entry.addr, entry.size))
        entry.action = GP_SNAPSHOT_OTHER;
    return entry;
}

void gp_snapshot_hold_block(struct gp_snapshot_device *device, struct gp_snapshot_block *block)
{
    device->live -= block->held ? 0 : block->alloc.size;
    block->held = true;
}

void gp_snapshot_drop_block(struct gp_snapshot_device *device, uint64_t addr)
{
    struct gp_snapshot_block *block = gp_map_remove(&device->blocks, addr);
    if (block)
        gp_snapshot_hold_block(device, block);
    free(block);
}

bool gp_snapshot_put_block(struct gp_snapshot_device *device, const struct gp_snapshot_entry *alloc)
{
    gp_snapshot_drop_block(device, alloc->addr);
    struct gp_snapshot_block *block =
        gp_map_get_or_create(&device->blocks, alloc->addr, sizeof *block);
    if (block) {
        block->alloc = *alloc;
        device->live += alloc->size;
    }
    return block;
}

static bool add_range(struct gp_snapshot_device *device, uint64_t addr, uint64_t end,
                      gp_segment_listener *listener, void *context)
{
    if (addr >= end)
        return true;
    struct gp_span *segment = malloc(sizeof *segment);
    if (!segment)
        return false;
    *segment = (struct gp_span){.addr = addr, .size = end - addr};
    gp_spans_insert_by_address(&device->segments, segment);
    device->reserved += segment->size;
    if (listener)
        listener(context, true, segment);
    return true;
}

bool gp_snapshot_remap(struct gp_snapshot_device *device, uint64_t addr, uint64_t size, bool add,
                       gp_segment_listener *listener, void *context)
{
    uint64_t end = addr + size;

    for (;;) {
        struct gp_span *segment = gp_spans_containing(device->segments, addr);
        segment = segment ? segment : gp_spans_from(device->segments, addr);
        if (!segment || segment->addr >= end)
            return !add || add_range(device, addr, end, listener, context);

        struct gp_span whole = *segment;
        gp_spans_remove(&device->segments, segment);
        free(segment);
        device->reserved -= whole.size;
        if (listener)
            listener(context, false, &whole);
        if (!add_range(device, whole.addr, addr, listener, context) ||
            !add_range(device, end, gp_span_end(&whole), listener, context))
            return false;
    }
}

bool gp_snapshot_add_segment(struct gp_snapshot_device *device, struct gp_pickled segment)
{
    uint64_t addr = gp_pickle_number(segment, "address", UINT64_MAX),
             size = gp_pickle_number(segment, "total_size", 0);
    struct gp_items blocks = gp_pickle_list(gp_pickle_member(segment, "blocks"));
    bool has_memory =
        !is_range(addr, size) || gp_snapshot_remap(device, addr, size, true, NULL, NULL);

    /* Old files give a block no address, and keep its frames and size in a history. */
    for (size_t i = 0; i < blocks.count && has_memory; i++) {
        struct gp_pickled block = blocks.values[i];
        struct gp_items history = gp_pickle_list(gp_pickle_member(block, "history"));
        struct gp_pickled origin = history.count ? history.values[0] : block;
        uint64_t rounded = gp_pickle_number(block, "size", 0);
        struct gp_snapshot_entry alloc = {
            .addr = gp_pickle_number(block, "address", addr),
            .size = gp_pickle_number(block, "requested_size",
                                     gp_pickle_number(origin, "real_size", rounded)),
            .stream = gp_pickle_number(segment, "stream", 0),
            .frames = gp_pickle_member(origin, "frames"),
        };
        if (strcmp(gp_pickle_text(block, "state"), "active_allocated") == 0 &&
            is_range(alloc.addr, alloc.size))
            has_memory = gp_snapshot_put_block(device, &alloc);
        addr = alloc.addr + rounded;
    }
    return has_memory;
}

bool gp_snapshot_undo(struct gp_snapshot_device *device, const struct gp_snapshot_entry *entry)
{
    /* A free's frames are not its block's. */
    struct gp_snapshot_entry alloc = {
        .addr = entry->addr, .size = entry->size, .stream = entry->stream};

    switch (entry->action) {
    case GP_SNAPSHOT_ALLOC:
        gp_snapshot_drop_block(device, entry->addr);
        return true;
    case GP_SNAPSHOT_FREE_REQUESTED:
        return gp_snapshot_put_block(device, &alloc);
    case GP_SNAPSHOT_SEGMENT_ADDED:
    case GP_SNAPSHOT_SEGMENT_REMOVED:
        return gp_snapshot_remap(device, entry->addr, entry->size,
                                 entry->action == GP_SNAPSHOT_SEGMENT_REMOVED, NULL, NULL);
    default:
        return true;
    }
}

static int by_address(const void *left, const void *right)
{
    const struct gp_snapshot_block *const *a = left, *const *b = right;
    return ((*a)->alloc.addr > (*b)->alloc.addr) - ((*a)->alloc.addr < (*b)->alloc.addr);
}

struct gp_snapshot_block **gp_snapshot_sorted_blocks(const struct gp_snapshot_device *device)
{
    return (struct gp_snapshot_block **)gp_map_sorted(&device->blocks, by_address);
}

uint64_t gp_snapshot_largest_hole(const struct gp_snapshot_device *device)
{
    struct gp_snapshot_block **blocks = gp_snapshot_sorted_blocks(device), **next = blocks;
    uint64_t largest = 0;

    for (const struct gp_span *segment = gp_spans_first(device->segments); blocks && segment;
         segment = gp_spans_next(segment)) {
        uint64_t start = segment->addr;
        for (; *next && (*next)->alloc.addr < gp_span_end(segment); next++) {
            largest = gp_max(largest, gp_excess((*next)->alloc.addr, start));
            start = gp_max(start, (*next)->alloc.addr + gp_round_up((*next)->alloc.size, 512));
        }
        largest = gp_max(largest, gp_excess(gp_span_end(segment), start));
        /* An expandable segment's parts adjoin, and a block may run on into the next. */
        next -= next > blocks && start > gp_span_end(segment);
    }
    free(blocks);
    return largest;
}

uint64_t gp_snapshot_pinned(const struct gp_snapshot_device *device)
{
    uint64_t pinned = 0;

    for (const struct gp_span *segment = gp_spans_first(device->segments); segment;
         segment = gp_spans_next(segment))
        pinned += gp_min(segment->size, GP_TORCH_PAGE);
    return pinned;
}

void gp_snapshot_destroy(struct gp_snapshot_device *device)
{
    gp_map_destroy_all(&device->blocks);
    for (struct gp_span *segment; (segment = device->segments); free(segment))
        gp_spans_remove(&device->segments, segment);
}

static bool is_python(const char *file)
{
    return gp_glob_matches("@(*.py|*.pyx|<*>|*ipykernel*)", file) && strcmp(file, "<invalid>") != 0;
}

static const char *shortened(char text[static NAME_BYTES], const char *whole)
{
    *stpncpy(text, whole, strnlen(whole, NAME_BYTES - 1)) = '\0';
    return text;
}

void gp_snapshot_describe_stack(struct gp_text *out, struct gp_items frames)
{
    char file[NAME_BYTES], function[NAME_BYTES];
    bool in_python = false;

    gp_emit_array(out, "native");
    for (size_t i = 0; i < frames.count; i++) {
        bool python = is_python(shortened(file, gp_pickle_text(frames.values[i], "filename")));
        if (in_python && !python)
            continue;
        if (python && !in_python) {
            gp_emit_array_end(out);
            gp_emit_array(out, "python");
        }
        gp_format_source_line(out, file,
                              gp_min(gp_pickle_number(frames.values[i], "line", 0), UINT32_MAX),
                              shortened(function, gp_pickle_text(frames.values[i], "name")));
        in_python = python;
    }
    gp_emit_array_end(out);
}
