/*
 * Verifies a stream of events against the rules that any allocator must keep. It shares no code
 * with the pool, so a bug there cannot hide here. Memory use is proportional to the live blocks.
 */
#pragma once

#include "read/reader.h"

struct gp_audit_block {
    int device;
    uint64_t addr, size;
    uint64_t line; /* of its allocation */
    bool is_segment;
};

typedef void gp_finding_handler(void *context, uint64_t line, const char *reason);

/* `reader` gives the flags and line numbers, and must outlive the audit. NULL if out of memory. */
struct gp_audit *gp_audit_new(const struct gp_reader *reader, gp_finding_handler *handler,
                              void *context);
/* False if the host ran out of memory. */
bool gp_audit_feed(struct gp_audit *audit, const struct gp_event *event);
/* Visits the blocks that are live now, by device, the newest first. */
void gp_audit_each_live(const struct gp_audit *audit,
                        void (*visit)(void *context, const struct gp_audit_block *block),
                        void *context);
void gp_audit_delete(struct gp_audit *audit);
