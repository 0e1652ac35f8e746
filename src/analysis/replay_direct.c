/*
 * Replays the blocks that the driver served directly. They only compete with the pools for room. An
 * exact replay releases idle chunks where the shim did; an inexact one, when a block needs it.
 */
#include "analysis/replay_state.h"

#include "pool/direct.h"

static enum gp_status room_for(const struct gp_replayed_device *device, enum gp_route route,
                               uint64_t size)
{
    if (size > gp_budget_room(&device->ledger))
        return GP_OVER_LIMIT;
    return route == GP_MANAGED || size <= gp_fake_device_room(&device->fake) ? GP_OK
                                                                             : GP_DEVICE_FULL;
}

enum gp_status gp_replay_find_room(struct gp_replayed_device *device, enum gp_route route,
                                   uint64_t size)
{
    if (room_for(device, route, size) != GP_OK)
        gp_direct_make_room(&device->ledger, size);
    if (room_for(device, route, size) != GP_OK && gp_replay_complete_frees(&device->ledger))
        gp_direct_make_room(&device->ledger, size);
    return room_for(device, route, size);
}

static bool admit(struct gp_replay *replay, struct gp_replayed_device *device, enum gp_route route,
                  uint64_t size)
{
    enum gp_status status = replay->setup.exact ? GP_OK : gp_replay_find_room(device, route, size);
    if (status == GP_OK && !gp_budget_reserve(&device->ledger, size, 0))
        status = GP_OVER_LIMIT;
    if (status != GP_OK)
        gp_replay_note_failure(replay, device, status);
    return status == GP_OK;
}

static void run_alloc(struct gp_replay *replay, struct gp_replayed_device *device)
{
    const struct gp_event *event = &device->pending;
    uint64_t charge = gp_event_charge(event);

    if (gp_direct_find(&device->ledger, event->direct, event->addr)) {
        gp_replay_note_unmatched(replay, device);
    } else if (!gp_direct_prepare(&device->ledger, event->direct)) {
        replay->out_of_memory = true;
    } else {
        /* A refused block stays, with no size, for its free to find. */
        bool admitted = admit(replay, device, event->direct, charge);
        gp_direct_add(&device->ledger, event->direct, event->addr, admitted ? event->size : 0,
                      (struct gp_call){0});
    }
}

static void run_driver_pools(struct gp_replay *replay, struct gp_replayed_device *device)
{
    struct gp_ledger *ledger = &device->ledger;
    enum gp_route route = gp_op_charged_route(device->pending.op);
    uint64_t growth = gp_excess(device->pending.size, ledger->direct[route].charged);
    enum gp_status status =
        replay->setup.exact ? GP_OK : gp_replay_find_room(device, route, growth);

    /* The shim lets a stream-ordered pool's last step pass the limit. */
    if (status == GP_OVER_LIMIT && route == GP_STREAM_ORDERED &&
        ledger->usage.reserved.now + growth - ledger->limit < GP_DRIVER_POOL_STEP)
        status = growth <= gp_fake_device_room(&device->fake) ? GP_OK : GP_DEVICE_FULL;
    if (status == GP_OK)
        gp_direct_set_driver_pools(ledger, route, device->pending.size);
    else
        gp_replay_note_failure(replay, device, status);
}

void gp_replay_run_direct(struct gp_replay *replay, struct gp_replayed_device *device)
{
    const struct gp_event *event = &device->pending;
    struct gp_ledger *ledger = &device->ledger;
    struct gp_direct *block;

    switch (event->op) {
    case GP_OP_ALLOC:
        run_alloc(replay, device);
        break;
    case GP_OP_FREE:
        if ((block = gp_direct_find(ledger, event->direct, event->addr)))
            gp_direct_remove(ledger, block, (struct gp_call){.api = event->api});
        else
            gp_replay_note_unmatched(replay, device);
        break;
    case GP_OP_ALLOC_FAILED:
        if (replay->setup.exact)
            gp_direct_fail(ledger, event->direct, event->size, (struct gp_call){0}, event->reason);
        break;
    case GP_OP_DRIVER_POOLS:
    case GP_OP_GRAPH_POOL:
        run_driver_pools(replay, device);
        break;
    case GP_OP_MAKE_ROOM:
        if (replay->setup.exact)
            gp_direct_make_room(ledger, event->size);
        break;
    default:
        break;
    }
}
