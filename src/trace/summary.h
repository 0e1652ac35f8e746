/*
 * Who holds one device's memory, by stack: the tensors, and the blocks that are not part of a
 * framework's cache. The shim keeps one as the job runs, and `report` makes the same from a trace.
 * Its size follows the stacks and what is live, not the time. Not thread-safe.
 */
#pragma once

#include "base/slab.h"
#include "trace/event.h"
#include "trace/leaks.h"
#include "trace/owner.h"

enum gp_moment {
    GP_AT_PEAK,            /* of the tensors, if there are any; else of the blocks */
    GP_AT_REFUSAL,         /* the latest */
    GP_AT_LAST_ALLOCATION, /* the end, but for the job's clean-up */
    GP_NOW,
};

/* A zeroed summary is empty. */
struct gp_summary {
    struct gp_map by_owner, live;
    struct gp_slab records;
    struct gp_leak_clock clock;
    uint64_t epochs[GP_NOW]; /* each rises when its moment comes again */
    uint64_t tensor_bytes, block_bytes, peak;
    bool has_tensors, has_segments;
    const struct gp_owner *refused; /* who asked, at the latest refusal */
};

/*
 * A row of the summary: the stacks that share their site and their innermost frame. Under a
 * trainer, all have the same site.
 */
struct gp_site {
    const struct gp_owner *owner; /* the one of them with the most bytes */
    struct gp_amount amount;      /* held, or grown by */
    uint64_t allocations, after_warmup;
};

struct gp_sites {
    struct gp_site *rows; /* the most bytes first; from malloc() */
    size_t count;
    bool failed; /* the host has no memory */
};

/* Whether the op's events need their owner. */
static inline bool gp_op_has_owner(enum gp_op op)
{
    return op == GP_OP_ALLOC || op == GP_OP_TENSOR_ALLOC || op == GP_OP_REFUSAL;
}

/* Takes one of the device's events. False if the host has no memory. */
bool gp_summary_feed(struct gp_summary *summary, const struct gp_event *event,
                     const struct gp_owner *owner);
/* Every site, also those that held nothing at that moment. */
struct gp_sites gp_summary_holders(const struct gp_summary *summary, enum gp_moment moment);
/*
 * The sites that leak. `has_cache` says that a framework's cache was on. If its segments cannot be
 * told from other blocks, no site is named.
 */
struct gp_sites gp_summary_growing(const struct gp_summary *summary, bool has_cache);
void gp_summary_destroy(struct gp_summary *summary);
