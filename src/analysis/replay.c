#include "analysis/replay_state.h"

#include "pool/caching.h"
#include "pool/direct.h"
#include "pool/pool.h"
#include "pool/spill.h"

#include <inttypes.h>
#include <stdlib.h>

static struct gp_replayed_pool *pool_of(struct gp_replay *replay, struct gp_replayed_device *device,
                                        const struct gp_event *event)
{
    struct gp_pool *pool;
    LIST_FOREACH (pool, &device->ledger.pools, link)
        if (pool->id == event->pool)
            return (struct gp_replayed_pool *)pool;

    struct gp_replayed_pool *opened = calloc(1, sizeof *opened);
    if (!opened)
        return NULL;
    gp_pool_open(&opened->pool,
                 (struct gp_pool_setup){event->pool, replay->setup.flags, &device->ledger,
                                        &device->fake.device, device->ledger.capacity,
                                        event->stream_ordered});
    if (event->op == GP_OP_POOL_OPEN)
        opened->pool.stitched.frees = event->through; /* as a later part of a trace finds them */
    if (event->stream_ordered && !replay->setup.exact)
        gp_pool_set_max_idle(&opened->pool, gp_policy_stream_ordered_max_idle(replay->setup.flags));
    return opened;
}

static void close_pool(struct gp_replayed_device *device, struct gp_replayed_pool *pool)
{
    uint64_t before = device->ledger.usage.reserved.now;
    gp_pool_close(&pool->pool);
    device->fake.used -= before - device->ledger.usage.reserved.now;
    gp_map_destroy(&pool->blocks);
    free(pool);
}

static struct gp_call call_of(const struct gp_event *event)
{
    return (struct gp_call){.lane = event->lane};
}

/* An exact replay waits and spills where the job did. Any other does so before a refusal. */
static enum gp_status allocate(const struct gp_replay *replay, struct gp_pool *pool,
                               const struct gp_event *event, struct gp_block **block)
{
    struct gp_call call = call_of(event);
    bool can_spill = gp_pool_host_capacity(pool) > 0;

    call.may_spill = can_spill && replay->setup.exact && event->may_spill;
    enum gp_status status = gp_pool_alloc(pool, event->size, call, block);
    if (!replay->setup.exact && gp_is_refusal(status) && gp_replay_complete_frees(pool->ledger))
        status = gp_pool_alloc(pool, event->size, call, block);
    call.may_spill = can_spill && !replay->setup.exact && gp_is_refusal(status);
    return call.may_spill ? gp_pool_alloc(pool, event->size, call, block) : status;
}

static void run_alloc(struct gp_replay *replay, const struct gp_replayed_device *device,
                      struct gp_replayed_pool *pool, struct gp_error *mismatch)
{
    const struct gp_event *event = &device->pending;
    struct gp_block *block = &gp_replay_no_block;

    if (gp_map_get(&pool->blocks, event->addr)) {
        gp_replay_note_unmatched(replay, device);
        return;
    }
    enum gp_status status = gp_map_reserve(&pool->blocks)
                                ? allocate(replay, &pool->pool, event, &block)
                                : GP_NO_HOST_MEMORY;
    if (status == GP_NO_HOST_MEMORY) {
        replay->out_of_memory = true;
        return;
    }
    gp_map_add(&pool->blocks, event->addr, block);
    if (status != GP_OK) {
        gp_replay_note_failure(replay, device, status);
    } else if (replay->setup.exact && block->span.addr != event->addr) {
        gp_fail(mismatch, "the replay places this block at %#" PRIx64 ", not %#" PRIx64,
                block->span.addr, event->addr);
    } else if (replay->setup.exact && (block->is_spilled || event->spilled) &&
               gp_spill_bytes_of(&pool->pool, block) != event->spilled) {
        gp_fail(mismatch, "the replay spills %" PRIu64 " bytes of this block, not %" PRIu64,
                gp_spill_bytes_of(&pool->pool, block), event->spilled);
    }
}

/* The job never got this block, so free it again if the pool serves it now. */
static enum gp_status try_again(const struct gp_replay *replay, struct gp_pool *pool,
                                const struct gp_event *event)
{
    struct gp_block *block;
    enum gp_status status = allocate(replay, pool, event, &block);
    if (status == GP_OK)
        gp_pool_free(pool, block, call_of(event));
    return status;
}

static void run_failed_alloc(const struct gp_replay *replay, struct gp_pool *pool,
                             const struct gp_event *event, struct gp_error *mismatch)
{
    if (!event->size || event->reason == GP_NO_HOST_MEMORY || event->reason == GP_INJECTED)
        gp_pool_fail(pool, event->size, call_of(event), event->reason);
    else if (try_again(replay, pool, event) == GP_OK)
        gp_fail(mismatch, "the replay serves this request, which the trace shows refused");
}

/* `pool` is NULL for a direct request. */
static void run_retry(struct gp_replay *replay, struct gp_replayed_device *device,
                      struct gp_pool *pool)
{
    const struct gp_event *event = &device->pending;

    /* Other processes may have taken memory since; this one must be able to release it. */
    uint64_t taken = gp_excess(device->fake.capacity, replay->setup.retry.room);
    if (taken > gp_fake_device_room(&device->fake))
        gp_direct_make_room(&device->ledger, taken);
    bool spared = taken <= gp_fake_device_room(&device->fake);
    device->fake.capacity = replay->setup.retry.room;
    enum gp_status status = pool ? try_again(replay, pool, event)
                                 : gp_replay_find_room(device, event->direct, event->size);
    replay->result.retry_served = spared && status == GP_OK && replay->result.failures == 0;
}

/* A free, or something else that happens to a block. */
static void run_on_block(struct gp_replay *replay, const struct gp_replayed_device *device,
                         struct gp_replayed_pool *pool)
{
    const struct gp_event *event = &device->pending;
    struct gp_block *block = gp_map_get(&pool->blocks, event->addr);
    enum gp_block_state needed = event->op == GP_OP_REUSABLE ? GP_BLOCK_HELD : GP_BLOCK_LIVE;

    if (!block || (block != &gp_replay_no_block && block->state != needed)) {
        gp_replay_note_unmatched(replay, device);
        return;
    }
    if (event->op != GP_OP_EXPORT && !event->held)
        gp_map_remove(&pool->blocks, event->addr);
    if (block == &gp_replay_no_block)
        return;

    pool->held_blocks += (event->op == GP_OP_FREE && event->held) - (event->op == GP_OP_REUSABLE);
    if (event->op == GP_OP_REUSABLE)
        gp_pool_reuse(&pool->pool, block, event->lane);
    else if (event->op == GP_OP_FREE)
        (event->held ? gp_pool_hold : gp_pool_free)(&pool->pool, block, call_of(event));
    else if (!gp_pool_is_stitched(&pool->pool) && gp_block_fills_chunk(block))
        gp_pool_export(&pool->pool, block);
}

static void run(struct gp_replay *replay, struct gp_replayed_device *device,
                struct gp_replayed_pool *pool, struct gp_error *mismatch)
{
    const struct gp_event *event = &device->pending;

    switch (event->op) {
    case GP_OP_ALLOC:
        run_alloc(replay, device, pool, mismatch);
        break;
    case GP_OP_ALLOC_FAILED:
        if (replay->setup.exact)
            run_failed_alloc(replay, &pool->pool, event, mismatch);
        break;
    case GP_OP_FREE:
    case GP_OP_REUSABLE:
    case GP_OP_EXPORT:
        run_on_block(replay, device, pool);
        break;
    case GP_OP_TRIM:
        gp_pool_trim(&pool->pool);
        break;
    case GP_OP_TRIM_TO:
        gp_pool_trim_to(&pool->pool, event->size);
        break;
    case GP_OP_TRIM_HOST:
        gp_pool_trim_host(&pool->pool, event->size);
        break;
    case GP_OP_EVICT:
        if (replay->setup.exact)
            gp_pool_evict(&pool->pool, event->size);
        break;
    case GP_OP_PASSED:
        gp_pool_pass(&pool->pool, event->lane, event->through);
        break;
    case GP_OP_HAND_OVER:
        gp_pool_hand_over(&pool->pool, event->lane, event->to_lane);
        break;
    case GP_OP_WARMUP_END:
        gp_pool_end_warmup(&pool->pool);
        break;
    case GP_OP_MAX_IDLE:
        if (pool->pool.route == GP_STREAM_ORDERED ? replay->setup.exact
                                                  : gp_flags_idle_is_automatic(replay->setup.flags))
            gp_pool_set_max_idle(&pool->pool, event->size);
        break;
    case GP_OP_POOL_CLOSE:
        close_pool(device, pool);
        break;
    default:
        break;
    }
}

/* What the shim would have evicted before this event, had the GPU been idle. */
static void evict(const struct gp_replay *replay, struct gp_replayed_device *device,
                  const struct gp_pool *pool)
{
    const struct gp_event *event = &device->pending;
    struct gp_ledger *ledger = &device->ledger;
    uint64_t timeout = replay->idle_timeout_ns;
    struct gp_pool *each;

    LIST_FOREACH (each, &ledger->pools, link) {
        each->arena.clock = event->time_ns;
        if (timeout)
            gp_pool_evict(each, gp_pool_idle_after(each, gp_excess(event->time_ns, timeout)));
    }
    if (event->op == GP_OP_ALLOC && gp_caching_needs_eviction(ledger, pool, event->size))
        LIST_FOREACH (each, &ledger->pools, link)
            gp_pool_evict(each, gp_caching_allowance(each, event->size));
}

static void run_pending(struct gp_replay *replay, struct gp_replayed_device *device)
{
    const struct gp_fake_device *fake = &device->fake;
    uint64_t line = device->pending_line;
    struct gp_error mismatch;
    if (!line)
        return;

    const struct gp_event *event = &device->pending;
    bool pooled = !event->direct && gp_op_forms[event->op].keys & GP_KEY_POOL;
    struct gp_replayed_pool *pool = pooled ? pool_of(replay, device, event) : NULL;
    if (pooled && (!pool || !gp_pool_open_lane(&pool->pool, event->lane) ||
                   !gp_pool_open_lane(&pool->pool, event->to_lane))) {
        replay->out_of_memory = true;
        return;
    }
    mismatch.text[0] = '\0';
    if (!replay->setup.exact)
        evict(replay, device, pool ? &pool->pool : NULL);
    if (event->op == GP_OP_ALLOC_FAILED && event->seq && event->seq == replay->setup.retry.seq)
        run_retry(replay, device, pool ? &pool->pool : NULL);
    else if (pool)
        run(replay, device, pool, &mismatch);
    else
        gp_replay_run_direct(replay, device);
    device->pending_line = 0;

    if (fake->mismatch_line)
        gp_replay_note_mismatch(replay, fake->mismatch_line, fake->mismatch.text);
    else if (fake->ran_out && (!replay->finishing || mismatch.text[0]))
        gp_replay_note_mismatch(replay, line, fake->mismatch.text);
    else if (mismatch.text[0])
        gp_replay_note_mismatch(replay, line, mismatch.text);
}

/* The replay should by now have used every driver answer recorded before `line`. */
static void expect_answers_used(struct gp_replay *replay, const struct gp_replayed_device *device,
                                uint64_t line)
{
    uint64_t unused_line = gp_fake_device_first_unused_line(&device->fake);
    if (unused_line && unused_line < line)
        gp_replay_note_mismatch(replay, unused_line, "the replay makes no such call to the driver");
}

static struct gp_replayed_device *device_of(struct gp_replay *replay, const struct gp_event *event)
{
    const struct gp_replay_setup *setup = &replay->setup;
    int index = event->device;
    struct gp_replayed_device *device = replay->devices[index];
    if (device || !(device = calloc(1, sizeof *device)))
        return device;

    bool opens = event->op == GP_OP_DEVICE_OPEN || event->op == GP_OP_POOL_OPEN;
    uint64_t capacity = setup->capacity || !opens ? setup->capacity : event->size;
    gp_ledger_open(&device->ledger, index, capacity, gp_flags_budget(setup->flags, index, capacity),
                   NULL);
    if (setup->retry.seq && setup->retry.device == index)
        capacity = gp_max(setup->retry.room, setup->retry.room_before);
    gp_fake_device_init(&device->fake, capacity ? capacity : GP_SIZE_MAX);
    device->fake.ledger = &device->ledger;
    device->fake.scripted = replay->setup.exact;
    return replay->devices[index] = device;
}

/* The event's device has been opened. */
static bool take_request(void *context, const struct gp_event *event, uint64_t line)
{
    struct gp_replay *replay = context;
    struct gp_replayed_device *device = replay->devices[event->device];
    uint64_t last_line = device->pending_line;
    const struct gp_pool *pool;

    /* With many live blocks, a replay mostly waits for memory. This wait overlaps the next step. */
    LIST_FOREACH (pool, &device->ledger.pools, link)
        if (pool->id == event->pool)
            gp_map_prefetch(&((const struct gp_replayed_pool *)pool)->blocks, event->addr);
    run_pending(replay, device);
    expect_answers_used(replay, device, last_line);
    device->pending = *event;
    device->pending_line = line;
    return !replay->out_of_memory;
}

struct gp_replay *gp_replay_new(const struct gp_replay_setup *setup)
{
    struct gp_replay *replay = calloc(1, sizeof *replay);
    if (replay) {
        replay->setup = *setup;
        replay->idle_timeout_ns = gp_flags_idle_timeout_ns(setup->flags);
        replay->model = (struct gp_cache_model){setup->compact, setup->shared_segment,
                                                setup->own_tensors ? GP_TENSOR_POOL : 0,
                                                take_request, .context = replay};
        /* The filter gives PyTorch's tensors a pool of their own, by which the model knows them. */
        if (setup->compact)
            gp_own_tensors_init(&replay->filter, GP_CACHE_PYTORCH, gp_cache_model_feed,
                                &replay->model);
        else
            gp_own_tensors_init(&replay->filter, setup->own_tensors, take_request, replay);
    }
    return replay;
}

bool gp_replay_feed(struct gp_replay *replay, const struct gp_event *event, uint64_t line)
{
    if (!(gp_op_forms[event->op].keys & GP_KEY_DEVICE))
        return true;
    struct gp_replayed_device *device = device_of(replay, event);
    const struct gp_flags *recorded = replay->setup.recorded;
    if (!device || (recorded && !gp_tally_feed(&device->recorded, recorded, event)))
        return false;
    if (gp_op_is_answer(event->op))
        return !replay->setup.exact || gp_fake_device_script(&device->fake, event, line);

    replay->result.has_tensor_events |= event->op == GP_OP_TENSOR_ALLOC;
    if (!replay->setup.own_tensors && replay->setup.compact)
        return gp_cache_model_feed(&replay->model, event, line);
    if (!replay->setup.own_tensors)
        return gp_op_is_in_cache(event->op) || take_request(replay, event, line);
    if (event->seq && event->seq == replay->setup.retry.seq &&
        !gp_own_tensors_flush(&replay->filter))
        return false;
    return gp_own_tensors_feed(&replay->filter, event, line);
}

const struct gp_replay_result *gp_replay_so_far(struct gp_replay *replay)
{
    for (int i = 0; i < GP_MAX_DEVICES; i++) {
        const struct gp_replayed_device *device = replay->devices[i];
        if (!device)
            continue;
        replay->result.devices[i].used = true;
        replay->result.devices[i].recorded = device->recorded.usage;
        replay->result.devices[i].replayed = device->ledger.usage;
    }
    return &replay->result;
}

const struct gp_replay_result *gp_replay_finish(struct gp_replay *replay)
{
    replay->out_of_memory |= !gp_own_tensors_flush(&replay->filter);
    replay->finishing = true;
    for (int i = 0; i < GP_MAX_DEVICES; i++) {
        struct gp_replayed_device *device = replay->devices[i];
        if (!device)
            continue;
        /* Even after a clean end, another thread may have been halfway through an allocation. */
        uint64_t last_line = device->pending_line;
        run_pending(replay, device);
        expect_answers_used(replay, device, last_line);

        const char *broken = gp_ledger_validate(&device->ledger);
        if (broken)
            gp_replay_note_mismatch(replay, last_line, broken);
    }
    return replay->out_of_memory ? NULL : gp_replay_so_far(replay);
}

void gp_replay_delete(struct gp_replay *replay)
{
    for (int i = 0; replay && i < GP_MAX_DEVICES; i++) {
        struct gp_replayed_device *device = replay->devices[i];
        if (!device)
            continue;
        for (struct gp_pool *pool = LIST_FIRST(&device->ledger.pools), *next; pool; pool = next) {
            next = LIST_NEXT(pool, link);
            close_pool(device, (struct gp_replayed_pool *)pool);
        }
        gp_ledger_close(&device->ledger);
        gp_fake_device_destroy(&device->fake);
        gp_tally_destroy(&device->recorded);
        free(device);
    }
    if (replay) {
        gp_own_tensors_destroy(&replay->filter);
        gp_cache_model_destroy(&replay->model);
    }
    free(replay);
}
