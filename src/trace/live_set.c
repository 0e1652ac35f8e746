#include "trace/live_set.h"

#include <stdlib.h>
#include <string.h>

void gp_live_set_init(struct gp_live_set *standing)
{
    *standing = (struct gp_live_set){.records.record_size = sizeof(struct gp_live_event)};
    TAILQ_INIT(&standing->events);
}

void gp_live_set_destroy(struct gp_live_set *standing)
{
    const struct gp_live_event *each;
    TAILQ_FOREACH (each, &standing->events, link)
        free((char *)each->event.scope);
    gp_map_destroy(&standing->by_key);
    gp_slab_destroy(&standing->records);
    gp_live_set_init(standing);
}

/*
 * Of the `op` event about the same thing as `event`. Among one kind of thing, no two are the same.
 */
static uint64_t key_of(enum gp_op op, const struct gp_event *event)
{
    uint64_t name = gp_op_forms[op].keys & GP_KEY_ADDR ? event->addr : event->pool;
    return name ^ gp_hash((uint64_t)op << 16 | event->direct << 8 | event->device);
}

static struct gp_live_event *find(const struct gp_live_set *standing, enum gp_op op,
                                  const struct gp_event *event)
{
    return gp_map_get(&standing->by_key, key_of(op, event));
}

static struct gp_level weight_of(const struct gp_live_event *each)
{
    const struct gp_event *event = &each->event;

    if (event->op == GP_OP_ALLOC)
        return (struct gp_level){each->freed ? 0 : event->size, gp_event_charge(event)};
    bool is_pooled = event->op == GP_OP_CHUNK_ALLOC || event->op == GP_OP_DRIVER_POOLS;
    return (struct gp_level){0, is_pooled ? event->size : 0};
}

static void weigh_in(struct gp_live_set *standing, const struct gp_live_event *each)
{
    struct gp_level *level = &standing->levels[each->event.device],
                    *peak = &standing->peaks[each->event.device];
    struct gp_level weight = weight_of(each);

    peak->requested = gp_max(peak->requested, level->requested += weight.requested);
    peak->reserved = gp_max(peak->reserved, level->reserved += weight.reserved);
}

static void weigh_out(struct gp_live_set *standing, const struct gp_live_event *each)
{
    struct gp_level weight = weight_of(each);

    standing->levels[each->event.device].requested -= weight.requested;
    standing->levels[each->event.device].reserved -= weight.reserved;
}

static void drop(struct gp_live_set *standing, struct gp_live_event *each)
{
    if (!each)
        return;
    weigh_out(standing, each);
    gp_map_remove(&standing->by_key, each->key);
    TAILQ_REMOVE(&standing->events, each, link);
    if (each->event.scope)
        free((char *)each->event.scope);
    gp_slab_give(&standing->records, each);
}

/* It takes the place of any earlier one about the same thing. */
static bool keep(struct gp_live_set *standing, const struct gp_event *event)
{
    char *scope = NULL;

    drop(standing, find(standing, event->op, event));
    if (!gp_slab_reserve(&standing->records, 1) || !gp_map_reserve(&standing->by_key) ||
        (event->scope && !(scope = strdup(event->scope))))
        return false;

    struct gp_live_event *each = gp_slab_take(&standing->records);
    each->event = *event;
    each->event.scope = scope;
    each->event.oom_state = NULL;
    each->event.driver_ns = each->event.wait_ns = 0;
    each->key = key_of(event->op, event);
    each->freed = false;
    TAILQ_INSERT_TAIL(&standing->events, each, link);
    gp_map_add(&standing->by_key, each->key, each);
    weigh_in(standing, each);
    return true;
}

static void drop_range(struct gp_live_set *standing, const struct gp_event *range)
{
    struct gp_event next = *range;

    drop(standing, find(standing, GP_OP_RANGE_ALLOC, range));
    for (struct gp_live_event *alias;
         next.addr - range->addr < range->size && (alias = find(standing, GP_OP_ALIAS, &next));) {
        next.addr += alias->event.size;
        drop(standing, alias);
    }
}

static void drop_pool(struct gp_live_set *standing, const struct gp_event *close)
{
    for (struct gp_live_event *each = TAILQ_FIRST(&standing->events), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (gp_event_is_in_pool(&each->event, close))
            drop(standing, each);
    }
}

/*
 * A pool numbers its frees on lanes, and `passed` events go by that. Its pool_open keeps the count.
 */
static void count_lane_free(const struct gp_live_set *standing, const struct gp_event *event)
{
    struct gp_live_event *opening = event->lane ? find(standing, GP_OP_POOL_OPEN, event) : NULL;
    if (opening)
        opening->event.through++;
}

GP_HOT bool gp_live_set_feed(struct gp_live_set *standing, const struct gp_event *event)
{
    struct gp_live_event *block;

    switch (event->op) {
    case GP_OP_ALLOC:
    case GP_OP_CHUNK_ALLOC:
    case GP_OP_RANGE_ALLOC:
    case GP_OP_ALIAS:
    case GP_OP_DEVICE_OPEN:
    case GP_OP_DRIVER_POOLS:
    case GP_OP_POOL_OPEN:
    case GP_OP_MAX_IDLE:
    case GP_OP_WARMUP_END:
        return keep(standing, event);
    case GP_OP_FREE:
        if ((block = find(standing, GP_OP_ALLOC, event)) && event->held) {
            weigh_out(standing, block);
            block->freed = true;
            weigh_in(standing, block);
            return keep(standing, event);
        }
        drop(standing, block);
        count_lane_free(standing, event);
        break;
    case GP_OP_REUSABLE:
        if ((block = find(standing, GP_OP_ALLOC, event)) && block->freed)
            drop(standing, block);
        drop(standing, find(standing, GP_OP_FREE, event));
        count_lane_free(standing, event);
        break;
    case GP_OP_HAND_OVER:
        count_lane_free(standing, event);
        break;
    case GP_OP_CHUNK_FREE:
        drop(standing, find(standing, GP_OP_CHUNK_ALLOC, event));
        break;
    case GP_OP_RANGE_FREE:
        drop_range(standing, event);
        break;
    case GP_OP_POOL_CLOSE:
        drop_pool(standing, event);
        break;
    default:
        break;
    }
    return true;
}

const struct gp_live_event *gp_live_set_ended_by(const struct gp_live_set *standing,
                                                 const struct gp_event *event,
                                                 const struct gp_live_event *previous)
{
    const struct gp_live_event *each;

    if (event->op == GP_OP_POOL_CLOSE) {
        each = previous ? TAILQ_NEXT(previous, link) : TAILQ_FIRST(&standing->events);
        while (each && !(gp_live_event_is_block(each) && gp_event_is_in_pool(&each->event, event)))
            each = TAILQ_NEXT(each, link);
        return each;
    }
    each = event->op == GP_OP_FREE && !previous ? find(standing, GP_OP_ALLOC, event) : NULL;
    return each && !each->freed ? each : NULL;
}
