/*
 * One device's blocks and segments in a PyTorch snapshot. The file has them as they were at its
 * end. Undoing its events, from the last, gives what the recording began with.
 */
#pragma once

#include "base/map.h"
#include "base/span.h"
#include "base/text.h"
#include "read/pickle.h"

enum gp_snapshot_action {
    GP_SNAPSHOT_OTHER,
    GP_SNAPSHOT_ALLOC,
    GP_SNAPSHOT_FREE_REQUESTED,
    GP_SNAPSHOT_FREE_COMPLETED, /* only now is it reusable */
    GP_SNAPSHOT_SEGMENT_ADDED,  /* allocated, or mapped into an expandable one */
    GP_SNAPSHOT_SEGMENT_REMOVED,
    GP_SNAPSHOT_OOM,
    GP_SNAPSHOT_ACTIONS,
};

struct gp_snapshot_entry {
    enum gp_snapshot_action action; /* also OTHER if its address or size is invalid */
    uint64_t addr, size, stream;
    struct gp_pickled frames;
};

struct gp_snapshot_block {
    struct gp_snapshot_entry alloc;
    bool held;
};

/* Zero-initialise before use. */
struct gp_snapshot_device {
    struct gp_map blocks; /* by address */
    struct gp_span *segments;
    uint64_t live, reserved;
};

struct gp_snapshot_entry gp_snapshot_entry(struct gp_pickled event);
/* As a trace's members. Native frames count only up to the innermost of Python's. */
void gp_snapshot_describe_stack(struct gp_text *out, struct gp_items frames);

/* These return false if the host has no memory. */
bool gp_snapshot_add_segment(struct gp_snapshot_device *device, struct gp_pickled segment);
bool gp_snapshot_undo(struct gp_snapshot_device *device, const struct gp_snapshot_entry *entry);
bool gp_snapshot_put_block(struct gp_snapshot_device *device,
                           const struct gp_snapshot_entry *alloc);
/* Removes the range from all segments, then adds it as one if `add`. `listener` may be NULL. */
typedef void gp_segment_listener(void *context, bool added, const struct gp_span *segment);
bool gp_snapshot_remap(struct gp_snapshot_device *device, uint64_t addr, uint64_t size, bool add,
                       gp_segment_listener *listener, void *context);

void gp_snapshot_hold_block(struct gp_snapshot_device *device, struct gp_snapshot_block *block);
void gp_snapshot_drop_block(struct gp_snapshot_device *device, uint64_t addr);
/* In address order and ending with NULL, from malloc(); NULL if the host has no memory. */
struct gp_snapshot_block **gp_snapshot_sorted_blocks(const struct gp_snapshot_device *device);
uint64_t gp_snapshot_largest_hole(const struct gp_snapshot_device *device);
/* As in a gp_oom_state. */
uint64_t gp_snapshot_pinned(const struct gp_snapshot_device *device);
void gp_snapshot_destroy(struct gp_snapshot_device *device);
