/*
 * What one device has spilled: how much, for how long, and for which call sites. The shim keeps one
 * as the job runs, and `report` makes the same from a trace. Its size follows the sites and the
 * blocks that are on the host, not the time. Not thread-safe.
 */
#pragma once

#include "base/map.h"
#include "base/text.h"
#include "flags/flags.h"
#include "trace/event.h"
#include "trace/owner.h"

struct gp_spill_level {
    uint64_t now, peak;
};

/* A zeroed one is empty. */
struct gp_spills {
    struct gp_spill_level pages; /* the host pages that are held, in bytes */
    struct gp_spill_level bytes; /* the parts of live blocks that lie in them */
    uint64_t blocks;             /* that have spilled, ever */
    uint64_t duration_ns;        /* for which any block was on the host, up to `changed_ns` */
    uint64_t changed_ns;
    struct gp_map live, sites, pages_by_pool;
};

/* Takes any of the device's events, with its time. False if the host has no memory. */
bool gp_spills_feed(struct gp_spills *spills, const struct gp_event *event,
                    const struct gp_owner *owner);
/* Writes the object that docs/json.md describes, as it is at `now_ns`. `key` may be NULL. */
void gp_spills_describe(struct gp_text *out, const char *key, const struct gp_spills *spills,
                        const struct gp_flags *flags, uint64_t now_ns);
void gp_spills_destroy(struct gp_spills *spills);
