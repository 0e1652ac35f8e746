#include "analysis/tally.h"

#include <stdlib.h>

struct share {
    uint64_t requested, allocated, reserved;
};

static void add(struct gp_gauge *gauge, uint64_t *share, uint64_t bytes)
{
    gp_gauge_add(gauge, bytes);
    *share += bytes;
}

/* A faulty trace may take away more than it put in. */
static void subtract(struct gp_gauge *gauge, uint64_t *share, uint64_t bytes)
{
    bytes = gp_min(bytes, *share);
    gauge->now -= bytes;
    *share -= bytes;
}

/* A direct route's share is kept as if it were a pool's. */
static struct share *share_of(struct gp_tally *tally, const struct gp_event *event)
{
    enum gp_route route = event->direct ? event->direct : gp_op_charged_route(event->op);
    uint64_t pool = route ? (uint64_t)route << 32 : event->pool;
    return gp_map_get_or_create(&tally->shares, pool, sizeof(struct share));
}

static void count_tensors(struct gp_tally *tally, const struct gp_event *event)
{
    struct gp_gauge *bytes = &tally->tensors.bytes;

    if (event->op == GP_OP_TENSOR_ALLOC) {
        tally->tensors.allocations++;
        gp_gauge_add(bytes, event->size);
    } else if (event->op == GP_OP_TENSOR_FREE) {
        tally->tensors.frees++;
        bytes->now = gp_excess(bytes->now, event->size);
    }
    tally->tensors.peak =
        gp_max(tally->tensors.peak, event->op == GP_OP_TENSOR_PEAK ? event->size : bytes->peak);
}

bool gp_tally_feed(struct gp_tally *tally, const struct gp_flags *recorded,
                   const struct gp_event *event)
{
    if (gp_op_is_in_cache(event->op)) {
        count_tensors(tally, event);
        return true;
    }
    struct gp_usage *usage = &tally->usage;
    struct share *share = share_of(tally, event);
    uint64_t rounded = event->direct ? event->size : gp_round_up(event->size, recorded->alignment);
    uint64_t charge = gp_event_charge(event);
    if (!share)
        return false;

    switch (event->op) {
    case GP_OP_ALLOC:
        usage->allocations++;
        add(&usage->requested, &share->requested, event->size);
        add(&usage->allocated, &share->allocated, rounded);
        add(&usage->reserved, &share->reserved, charge);
        break;
    case GP_OP_FREE:
        usage->frees++;
        subtract(&usage->requested, &share->requested, event->size);
        subtract(&usage->allocated, &share->allocated, rounded);
        subtract(&usage->reserved, &share->reserved, charge);
        break;
    case GP_OP_ALLOC_FAILED:
        usage->failures += gp_event_is_failure(event);
        break;
    case GP_OP_REFUSAL:
        usage->refusals++;
        break;
    case GP_OP_DRIVER_POOLS:
    case GP_OP_GRAPH_POOL:
        subtract(&usage->reserved, &share->reserved, share->reserved);
        add(&usage->reserved, &share->reserved, event->size);
        break;
    case GP_OP_CHUNK_ALLOC:
        usage->chunks_obtained++;
        add(&usage->reserved, &share->reserved, event->size);
        break;
    case GP_OP_CHUNK_FREE:
        usage->chunks_released++;
        subtract(&usage->reserved, &share->reserved, event->size);
        break;
    case GP_OP_ALIAS:
        usage->pages_aliased += event->size / recorded->page;
        break;
    case GP_OP_POOL_CLOSE:
        usage->requested.now -= share->requested;
        usage->allocated.now -= share->allocated;
        usage->reserved.now -= share->reserved;
        free(gp_map_remove(&tally->shares, event->pool));
        break;
    default:
        break;
    }
    return true;
}

void gp_tally_destroy(struct gp_tally *tally)
{
    gp_map_destroy_all(&tally->shares);
}
