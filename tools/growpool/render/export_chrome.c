/* Chrome's trace format, for Perfetto: counters per device, a slice per block or tensor, and
 * refusals. */
#include "render/export.h"

#include "base/emit.h"

#include <inttypes.h>

struct drawing {
    struct cli_exporting *exporting;
    const struct gp_reader *reader;
    uint64_t origin_ns, now_ns;
    struct gp_tally tallies[GP_MAX_DEVICES];
    struct gp_live_set live_set;
    struct gp_text entry;
};

static void begin(struct drawing *drawing, const char *phase, const char *name)
{
    struct gp_text *entry = &drawing->entry;
    uint64_t ns = drawing->origin_ns + drawing->now_ns;
    char fraction[8];

    snprintf(fraction, sizeof fraction, ".%03u", (unsigned)(ns % 1000));
    gp_text_put(entry, ",\n");
    gp_emit_object(entry, NULL);
    gp_emit_word(entry, "ph", phase);
    gp_emit_number(entry, "tid", 0);
    gp_emit_number(entry, "pid", drawing->exporting->sources + 1);
    gp_emit_number(entry, "ts", ns / 1000);
    gp_text_put(entry, fraction);
    gp_emit_string(entry, "name", name);
}

static void finish(struct drawing *drawing, const char *closing)
{
    gp_text_put(&drawing->entry, closing);
    cli_check_memory(!drawing->entry.failed);
    fwrite(drawing->entry.data, 1, drawing->entry.length, drawing->exporting->out);
    drawing->entry.length = 0;
}

static void draw_block(struct drawing *drawing, const struct gp_event *alloc, bool begins)
{
    const struct gp_owner *owner = cli_check_alloc(
        (void *)gp_owner_of(&drawing->exporting->owners, drawing->reader, alloc->stack));
    struct gp_text *entry = &drawing->entry;
    bool is_tensor = alloc->op == GP_OP_TENSOR_ALLOC;
    char category[32];

    begin(drawing, begins ? "b" : "e",
          alloc->stack   ? owner->site
          : alloc->scope ? alloc->scope
          : is_tensor    ? "tensor"
                         : gp_route_names[gp_event_route(alloc)]);
    /* A tensor may have its segment's address, which is its id within the category. */
    snprintf(category, sizeof category, "device %d%s", alloc->device, is_tensor ? " tensors" : "");
    gp_emit_word(entry, "cat", category);
    gp_emit_object(entry, "id2");
    gp_emit_address(entry, "local", alloc->addr);
    if (begins) {
        gp_emit_object_end(entry);
        gp_emit_object(entry, "args");
        gp_emit_number(entry, "size", alloc->size);
        gp_emit_address(entry, "stream", alloc->stream);
    }
    finish(drawing, "}}");
}

static void draw_blocks(struct drawing *drawing, const struct gp_event *event)
{
    const struct gp_live_event *ended = NULL;

    if (event->op == GP_OP_ALLOC || event->op == GP_OP_TENSOR_ALLOC)
        draw_block(drawing, event, true);
    while ((ended = gp_live_set_ended_by(&drawing->live_set, event, ended)))
        draw_block(drawing, &ended->event, false);
}

static bool draw(void *context, const struct gp_event *event)
{
    struct drawing *drawing = context;
    struct gp_tally *tally = &drawing->tallies[event->device];
    uint64_t live = tally->usage.requested.now, reserved = tally->usage.reserved.now;
    char name[32];

    if (!cli_exports(drawing->exporting, event->device))
        return true;
    drawing->now_ns = gp_max(drawing->now_ns, event->time_ns);
    draw_blocks(drawing, event);
    if (!gp_live_set_feed(&drawing->live_set, event) ||
        !gp_tally_feed(tally, &drawing->reader->flags, event))
        return false;

    if (tally->usage.requested.now != live || tally->usage.reserved.now != reserved) {
        snprintf(name, sizeof name, "device %d", event->device);
        begin(drawing, "C", name);
        gp_emit_object(&drawing->entry, "args");
        gp_emit_number(&drawing->entry, "live", tally->usage.requested.now);
        if (drawing->reader->has_chunks)
            gp_emit_number(&drawing->entry, "reserved", tally->usage.reserved.now);
        finish(drawing, "}}");
    }
    if (event->op == GP_OP_TENSOR_ALLOC || event->op == GP_OP_TENSOR_FREE) {
        snprintf(name, sizeof name, "device %d tensors", event->device);
        begin(drawing, "C", name);
        gp_emit_object(&drawing->entry, "args");
        gp_emit_number(&drawing->entry, "bytes", tally->tensors.bytes.now);
        finish(drawing, "}}");
    }
    if (gp_reader_is_refusal(drawing->reader, event)) {
        begin(drawing, "i", "out of memory");
        gp_emit_word(&drawing->entry, "s", "p");
        gp_emit_object(&drawing->entry, "args");
        gp_emit_number(&drawing->entry, "device", event->device);
        gp_emit_number(&drawing->entry, "size", event->size);
        finish(drawing, "}}");
    }
    return true;
}

bool cli_export_chrome(struct cli_exporting *exporting, struct cli_source *source)
{
    struct drawing drawing = {
        exporting, &source->reader,
        .origin_ns = source->source_count > 1 ? 1000 * gp_reader_origin_us(&source->reader) : 0};

    gp_live_set_init(&drawing.live_set);
    begin(&drawing, "M", "process_name");
    gp_emit_object(&drawing.entry, "args");
    gp_emit_string(&drawing.entry, "name", source->name);
    if (exporting->sources == 0)
        drawing.entry.data[0] = ' '; /* the array's first entry has no comma */
    finish(&drawing, "}}");

    bool readable = cli_stream(&source->reader, draw, &drawing);
    for (int i = 0; i < GP_MAX_DEVICES; i++)
        gp_tally_destroy(&drawing.tallies[i]);
    gp_live_set_destroy(&drawing.live_set);
    gp_text_destroy(&drawing.entry);
    return readable;
}
