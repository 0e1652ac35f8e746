/*
 * The events that are still in effect: what was opened, obtained or allocated, and not yet undone.
 * In order, they form a short trace that reaches the same blocks and chunks. Not thread-safe.
 */
#pragma once

#include "base/map.h"
#include "base/slab.h"
#include "trace/event.h"

#include <sys/queue.h>

struct gp_live_event {
    TAILQ_ENTRY(gp_live_event) link;
    struct gp_event event; /* which owns its scope */
    uint64_t key;
    bool freed; /* an alloc whose block is freed but held; its free is in the set too */
};

struct gp_live_set {
    TAILQ_HEAD(, gp_live_event) events;
    struct gp_map by_key;
    struct gp_slab records;
    struct gp_level levels[GP_MAX_DEVICES], peaks[GP_MAX_DEVICES];
};

void gp_live_set_init(struct gp_live_set *live_set);
void gp_live_set_destroy(struct gp_live_set *live_set);
/* False if the host has no memory. */
bool gp_live_set_feed(struct gp_live_set *live_set, const struct gp_event *event);
/*
 * The live blocks or the tensor that `event` ends: a free's one, or all the blocks of a pool that
 * closes. Gives the one after `previous`, or with NULL the first; NULL at the end. Ask before
 * feeding the event.
 */
const struct gp_live_event *gp_live_set_ended_by(const struct gp_live_set *live_set,
                                                 const struct gp_event *event,
                                                 const struct gp_live_event *previous);

/* Whether the live block that `alloc` made is part of a framework's cache. */
bool gp_live_set_is_segment(const struct gp_live_set *live_set, const struct gp_event *alloc);

static inline bool gp_live_event_is_block(const struct gp_live_event *each)
{
    return each->event.op == GP_OP_ALLOC && !each->freed;
}
