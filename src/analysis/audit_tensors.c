#include "analysis/audit_tensors.h"

#include <inttypes.h>

/* No pool has this id, so closing a pool leaves a direct segment alone. */
#define NO_POOL UINT32_MAX

static struct gp_ranges *segments_for(struct gp_tensor_audit *audit, const struct gp_event *event)
{
    return event->direct == GP_VIRTUAL ? &audit->pages : &audit->segments;
}

static uint32_t pool_of(const struct gp_event *event)
{
    return event->direct ? NO_POOL : event->pool;
}

static enum gp_status add_segment(struct gp_tensor_audit *audit, const struct gp_event *event,
                                  uint64_t line, struct gp_error *finding)
{
    struct gp_ranges *segments = segments_for(audit, event);
    struct gp_range segment = {
        {.addr = event->addr, .size = segments == &audit->pages ? 1 : event->size},
        line,
        .pool = pool_of(event)};
    const struct gp_range *other =
        gp_ranges_overlapping(segments, segment.span.addr, segment.span.size);

    if (other)
        return gp_fail(finding, "segment %#" PRIx64 " overlaps the segment from line %" PRIu64,
                       event->addr, other->line);
    return gp_ranges_add(segments, &segment) ? GP_OK : GP_NO_HOST_MEMORY;
}

static enum gp_status free_segment(struct gp_tensor_audit *audit, const struct gp_event *event,
                                   struct gp_error *finding)
{
    struct gp_ranges *segments = segments_for(audit, event);
    struct gp_range *segment = gp_ranges_starting_at(segments, event->addr);
    if (!segment || segment->pool != pool_of(event))
        return GP_OK;

    const struct gp_range *tensor =
        segments == &audit->pages
            ? NULL
            : gp_ranges_overlapping(&audit->tensors, segment->span.addr, segment->span.size);
    gp_ranges_drop(segments, segment);
    /* A free with no call is the shim's own, when the block's context is destroyed. */
    if (tensor && !tensor->held && event->api != GP_API_NONE)
        return gp_fail(
            finding, "segment %#" PRIx64 " is freed while in use by the tensor from line %" PRIu64,
            event->addr, tensor->line);
    return GP_OK;
}

/* The framework may still report the free of a tensor that went with its context, or never. */
static void close_pool(struct gp_tensor_audit *audit, uint32_t pool)
{
    struct gp_range *tensor;

    LIST_FOREACH (tensor, &audit->tensors.all, link)
        tensor->held |= tensor->pool == pool;
    gp_ranges_drop_pool(&audit->segments, pool);
}

/* On an overlap the newer tensor replaces the older, so that one fault gives one finding. */
static enum gp_status add_tensor(struct gp_tensor_audit *audit, const struct gp_event *event,
                                 uint64_t line, struct gp_error *finding)
{
    const struct gp_range *segment = gp_ranges_overlapping(&audit->segments, event->addr, 1);
    struct gp_range tensor = {{.addr = event->addr, .size = event->size},
                              line,
                              .pool = segment ? segment->pool : NO_POOL};
    enum gp_status status = GP_OK;

    if (segment ? event->size > segment->span.addr + segment->span.size - event->addr
                : LIST_EMPTY(&audit->pages.all))
        status =
            gp_fail(finding, "tensor %#" PRIx64 " of %" PRIu64 " bytes lies outside every segment",
                    event->addr, event->size);
    for (struct gp_range *other;
         (other = gp_ranges_overlapping(&audit->tensors, event->addr, event->size));) {
        if (!other->held)
            status = gp_fail(finding,
                             "tensor %#" PRIx64 " of %" PRIu64
                             " bytes overlaps the live tensor %#" PRIx64 " from line %" PRIu64,
                             event->addr, event->size, other->span.addr, other->line);
        gp_ranges_drop(&audit->tensors, other);
    }
    audit->bytes += event->size;
    audit->peak = gp_max(audit->peak, audit->bytes);
    return gp_ranges_add(&audit->tensors, &tensor) ? status : GP_NO_HOST_MEMORY;
}

static enum gp_status free_tensor(struct gp_tensor_audit *audit, const struct gp_event *event,
                                  struct gp_error *finding)
{
    struct gp_range *tensor = gp_ranges_starting_at(&audit->tensors, event->addr);
    enum gp_status status = GP_OK;

    audit->bytes = gp_excess(audit->bytes, event->size);
    if (!tensor)
        return gp_fail(finding, "double or unknown free: no live tensor starts at %#" PRIx64,
                       event->addr);
    if (tensor->span.size != event->size)
        status = gp_fail(finding,
                         "free of tensor %#" PRIx64 " gives %" PRIu64 " bytes, but line %" PRIu64
                         " allocated %" PRIu64,
                         event->addr, event->size, tensor->line, tensor->span.size);
    gp_ranges_drop(&audit->tensors, tensor);
    return status;
}

/* Without the tensors' events, all that is known of a peak is that it cannot fall. */
static enum gp_status compare_peak(struct gp_tensor_audit *audit, const struct gp_event *event,
                                   bool has_events, struct gp_error *finding)
{
    if (event->carried || (!has_events && event->size >= audit->peak))
        audit->peak = gp_max(audit->peak, event->size);
    else if (event->size != audit->peak)
        return gp_fail(
            finding, "tensor_peak gives %" PRIu64 " bytes, but the events before it give %" PRIu64,
            event->size, audit->peak);
    return GP_OK;
}

enum gp_status gp_tensor_audit_feed(struct gp_tensor_audit *audit, const struct gp_reader *reader,
                                    const struct gp_event *event, const struct gp_range *block,
                                    struct gp_error *finding)
{
    switch (event->op) {
    case GP_OP_SEGMENT:
        if (!block || block->held || block->whole ||
            (event->direct ? block->direct_size : block->span.size) != event->size)
            return gp_fail(finding, "segment %#" PRIx64 " of %" PRIu64 " bytes is not a live block",
                           event->addr, event->size);
        return add_segment(audit, event, reader->line, finding);
    case GP_OP_FREE:
        return free_segment(audit, event, finding);
    case GP_OP_POOL_CLOSE:
        close_pool(audit, event->pool);
        return GP_OK;
    case GP_OP_TENSOR_ALLOC:
        return add_tensor(audit, event, reader->line, finding);
    case GP_OP_TENSOR_FREE:
        return free_tensor(audit, event, finding);
    case GP_OP_TENSOR_PEAK:
        return compare_peak(audit, event, reader->flags.track_tensors, finding);
    default:
        return GP_OK;
    }
}

bool gp_tensor_audit_has_segment(const struct gp_tensor_audit *audit, uint64_t addr, int route)
{
    return gp_ranges_starting_at(route == GP_VIRTUAL ? &audit->pages : &audit->segments, addr);
}

void gp_tensor_audit_destroy(struct gp_tensor_audit *audit)
{
    gp_ranges_destroy(&audit->tensors);
    gp_ranges_destroy(&audit->segments);
    gp_ranges_destroy(&audit->pages);
}
