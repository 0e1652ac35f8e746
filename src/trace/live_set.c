#include "trace/live_set.h"

#include <stdlib.h>
#include <string.h>

void gp_live_set_init(struct gp_live_set *live_set)
{
    *live_set = (struct gp_live_set){.records.record_size = sizeof(struct gp_live_event)};
    TAILQ_INIT(&live_set->events);
}

void gp_live_set_destroy(struct gp_live_set *live_set)
{
    const struct gp_live_event *each;
    TAILQ_FOREACH (each, &live_set->events, link)
        free((char *)each->event.scope);
    gp_map_destroy(&live_set->by_key);
    gp_slab_destroy(&live_set->records);
    gp_live_set_init(live_set);
}

/* The key of the `op` event about the same block, chunk or pool as `event`. */
static uint64_t key_of(enum gp_op op, const struct gp_event *event)
{
    uint64_t name = gp_op_forms[op].keys & GP_KEY_ADDR ? event->addr : event->pool;
    return name ^ gp_hash((uint64_t)op << 16 | event->direct << 8 | event->device);
}

static struct gp_live_event *find(const struct gp_live_set *live_set, enum gp_op op,
                                  const struct gp_event *event)
{
    return gp_map_get(&live_set->by_key, key_of(op, event));
}

static struct gp_level usage_of(const struct gp_live_event *each)
{
    const struct gp_event *event = &each->event;

    if (event->op == GP_OP_ALLOC)
        return (struct gp_level){each->freed ? 0 : event->size, gp_event_charge(event)};
    bool is_pooled = event->op == GP_OP_CHUNK_ALLOC || gp_op_charged_route(event->op);
    return (struct gp_level){0, is_pooled ? event->size : 0};
}

static void add_usage(struct gp_live_set *live_set, const struct gp_live_event *each)
{
    struct gp_level *level = &live_set->levels[each->event.device],
                    *peak = &live_set->peaks[each->event.device];
    struct gp_level usage = usage_of(each);

    peak->requested = gp_max(peak->requested, level->requested += usage.requested);
    peak->reserved = gp_max(peak->reserved, level->reserved += usage.reserved);
}

static void subtract_usage(struct gp_live_set *live_set, const struct gp_live_event *each)
{
    struct gp_level usage = usage_of(each);

    live_set->levels[each->event.device].requested -= usage.requested;
    live_set->levels[each->event.device].reserved -= usage.reserved;
}

static void drop(struct gp_live_set *live_set, struct gp_live_event *each)
{
    if (!each)
        return;
    subtract_usage(live_set, each);
    gp_map_remove(&live_set->by_key, each->key);
    TAILQ_REMOVE(&live_set->events, each, link);
    if (each->event.scope)
        free((char *)each->event.scope);
    gp_slab_give(&live_set->records, each);
}

/* Replaces any earlier event with the same key. */
static bool keep(struct gp_live_set *live_set, const struct gp_event *event)
{
    char *scope = NULL;

    drop(live_set, find(live_set, event->op, event));
    if (!gp_slab_reserve(&live_set->records, 1) || !gp_map_reserve(&live_set->by_key) ||
        (event->scope && !(scope = strdup(event->scope))))
        return false;

    struct gp_live_event *each = gp_slab_take(&live_set->records);
    each->event = *event;
    each->event.scope = scope;
    each->event.oom_state = NULL;
    each->event.driver_ns = each->event.wait_ns = 0;
    each->key = key_of(event->op, event);
    each->freed = false;
    TAILQ_INSERT_TAIL(&live_set->events, each, link);
    gp_map_add(&live_set->by_key, each->key, each);
    add_usage(live_set, each);
    return true;
}

static void drop_range(struct gp_live_set *live_set, const struct gp_event *range)
{
    struct gp_event next = *range;

    drop(live_set, find(live_set, GP_OP_RANGE_ALLOC, range));
    for (struct gp_live_event *alias;
         next.addr - range->addr < range->size && (alias = find(live_set, GP_OP_ALIAS, &next));) {
        next.addr += alias->event.size;
        drop(live_set, alias);
    }
}

static void drop_pool(struct gp_live_set *live_set, const struct gp_event *close)
{
    for (struct gp_live_event *each = TAILQ_FIRST(&live_set->events), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (gp_event_is_in_pool(&each->event, close))
            drop(live_set, each);
    }
}

/* `passed` events refer to lane frees by number, so keep the count in the pool_open event. */
static void count_lane_free(const struct gp_live_set *live_set, const struct gp_event *event)
{
    struct gp_live_event *opening = event->lane ? find(live_set, GP_OP_POOL_OPEN, event) : NULL;
    if (opening)
        opening->event.through++;
}

GP_HOT bool gp_live_set_feed(struct gp_live_set *live_set, const struct gp_event *event)
{
    struct gp_live_event *block;

    switch (event->op) {
    case GP_OP_ALLOC:
    case GP_OP_CHUNK_ALLOC:
    case GP_OP_HOST_ALLOC:
    case GP_OP_RANGE_ALLOC:
    case GP_OP_ALIAS:
    case GP_OP_DEVICE_OPEN:
    case GP_OP_DRIVER_POOLS:
    case GP_OP_GRAPH_POOL:
    case GP_OP_POOL_OPEN:
    case GP_OP_MAX_IDLE:
    case GP_OP_WARMUP_END:
    case GP_OP_SEGMENT:
    case GP_OP_TENSOR_ALLOC:
    case GP_OP_TENSOR_PEAK:
        return keep(live_set, event);
    case GP_OP_TENSOR_FREE:
        drop(live_set, find(live_set, GP_OP_TENSOR_ALLOC, event));
        break;
    case GP_OP_FREE:
        drop(live_set, find(live_set, GP_OP_SEGMENT, event));
        if ((block = find(live_set, GP_OP_ALLOC, event)) && event->held) {
            subtract_usage(live_set, block);
            block->freed = true;
            add_usage(live_set, block);
            return keep(live_set, event);
        }
        drop(live_set, block);
        count_lane_free(live_set, event);
        break;
    case GP_OP_REUSABLE:
        if ((block = find(live_set, GP_OP_ALLOC, event)) && block->freed)
            drop(live_set, block);
        drop(live_set, find(live_set, GP_OP_FREE, event));
        count_lane_free(live_set, event);
        break;
    case GP_OP_HAND_OVER:
        count_lane_free(live_set, event);
        break;
    case GP_OP_CHUNK_FREE:
        drop(live_set, find(live_set, GP_OP_CHUNK_ALLOC, event));
        break;
    case GP_OP_HOST_FREE:
        drop(live_set, find(live_set, GP_OP_HOST_ALLOC, event));
        break;
    case GP_OP_RANGE_FREE:
        drop_range(live_set, event);
        break;
    case GP_OP_POOL_CLOSE:
        drop_pool(live_set, event);
        break;
    default:
        break;
    }
    return true;
}

bool gp_live_set_is_segment(const struct gp_live_set *live_set, const struct gp_event *alloc)
{
    return find(live_set, GP_OP_SEGMENT, alloc);
}

const struct gp_live_event *gp_live_set_ended_by(const struct gp_live_set *live_set,
                                                 const struct gp_event *event,
                                                 const struct gp_live_event *previous)
{
    const struct gp_live_event *each;

    if (event->op == GP_OP_POOL_CLOSE) {
        each = previous ? TAILQ_NEXT(previous, link) : TAILQ_FIRST(&live_set->events);
        while (each && !(gp_live_event_is_block(each) && gp_event_is_in_pool(&each->event, event)))
            each = TAILQ_NEXT(each, link);
        return each;
    }
    if (event->op == GP_OP_TENSOR_FREE)
        return previous ? NULL : find(live_set, GP_OP_TENSOR_ALLOC, event);
    each = event->op == GP_OP_FREE && !previous ? find(live_set, GP_OP_ALLOC, event) : NULL;
    return each && !each->freed ? each : NULL;
}
