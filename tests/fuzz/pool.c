/*
 * The first line has NAME=VALUE words, and every four bytes after it are a call on one of a
 * device's two pools. The pools must stay valid, and their events must pass the audit and replay
 * exactly.
 */
#include "fuzz.h"

#include "analysis/audit.h"
#include "analysis/fake_device.h"
#include "analysis/replay.h"
#include "pool/pool.h"

#define CAPACITY (256 * GP_MIB)
#define SLOTS    16
#define LANES    4

struct step {
    uint8_t call, slot, digits, shift;
};

static struct gp_reader reader; /* gives the audit its flags and line numbers */
static struct gp_audit *audit;
static struct gp_replay *replay;

static void check_event(struct gp_event *event)
{
    event->seq = ++reader.line;
    must(gp_audit_feed(audit, event) && gp_replay_feed(replay, event, reader.line));
}

static void reject(void *context, uint64_t line, const char *reason)
{
    (void)context;
    gp_say("event %llu: %s", (unsigned long long)line, reason);
    abort();
}

/* From 1 byte to half of the device. */
static uint64_t size_of(struct step step)
{
    return (uint64_t)(step.digits + 1) << step.shift % 20;
}

/* Allocates if the slot is empty. If not, takes its block a step towards being free. */
static void use_slot(struct gp_pool *pool, struct gp_block **slot, struct step step, uint16_t lane)
{
    struct gp_call call = {*slot ? GP_API_MEM_FREE : GP_API_MEM_ALLOC, .lane = lane};
    struct gp_block *block = *slot;

    if (!block) {
        if (!gp_is_refusal(gp_pool_alloc(pool, size_of(step), call, slot)))
            return;
        call.may_spill = gp_pool_host_capacity(pool) > 0;
        if (call.may_spill)
            gp_pool_alloc(pool, size_of(step), call, slot);
    } else if (block->state == GP_BLOCK_HELD) {
        gp_pool_reuse(pool, block, lane);
        *slot = NULL;
    } else if (step.digits % 8 == 0) {
        gp_pool_hold(pool, block, call);
    } else if (step.digits % 8 == 1 && !gp_pool_is_stitched(pool) && gp_block_fills_chunk(block)) {
        gp_pool_export(pool, block);
    } else {
        gp_pool_free(pool, block, call);
        *slot = NULL;
    }
}

/* A new lane changes placement, so the shim tells replay of it by an event, as this does. */
static uint16_t open_lane(struct gp_pool *pool, uint16_t lane)
{
    if (!gp_pool_is_stitched(pool))
        return GP_CLEAN;
    if (!pool->stitched.lanes[lane]) {
        must(gp_pool_open_lane(pool, lane));
        gp_pool_pass(pool, lane, 0);
    }
    return lane;
}

static void take_step(struct gp_pool *pool, struct gp_block **slots, struct step step)
{
    uint16_t lane = open_lane(pool, step.slot / SLOTS % LANES);

    switch (step.call / 2 % 16) {
    case 0:
        gp_pool_pass(pool, lane, gp_excess(pool->stitched.frees, step.digits % 4));
        break;
    case 1:
        gp_pool_hand_over(pool, lane, open_lane(pool, step.digits % LANES));
        break;
    case 2:
        gp_pool_trim(pool);
        break;
    case 3:
        gp_pool_trim_to(pool, size_of(step));
        break;
    case 4:
        gp_pool_trim_host(pool, size_of(step));
        break;
    case 5:
        gp_pool_evict(pool, size_of(step));
        must(pool->arena.idle_bytes[GP_GROWTH] <= size_of(step));
        break;
    case 6:
        if (pool->route == GP_STREAM_ORDERED || gp_flags_idle_is_automatic(pool->flags))
            gp_pool_set_max_idle(pool, size_of(step));
        break;
    case 7:
        gp_pool_end_warmup(pool);
        break;
    default:
        use_slot(pool, &slots[step.slot % SLOTS], step, lane);
    }
}

static void run(const struct step *steps, size_t count)
{
    static struct gp_pool pools[2];
    struct gp_block *slots[GP_COUNT(pools)][SLOTS] = {{NULL}};
    struct gp_fake_device fake;
    struct gp_ledger ledger;

    gp_fake_device_init(&fake, CAPACITY);
    gp_ledger_open(&ledger, 0, CAPACITY, gp_flags_budget(&reader.flags, 0, CAPACITY), check_event);
    for (uint32_t i = 0; i < GP_COUNT(pools); i++)
        gp_pool_open(&pools[i], (struct gp_pool_setup){i, &reader.flags, &ledger, &fake.device,
                                                       CAPACITY, .stream_ordered = i == 1});
    for (const struct step *step = steps; step < steps + count; step++) {
        take_step(&pools[step->call % 2], slots[step->call % 2], *step);
        const char *broken = gp_ledger_validate(&ledger);
        if (broken)
            reject(NULL, reader.line, broken);
        must(fake.used == ledger.usage.reserved.now && fake.used <= ledger.limit);
    }
    for (size_t i = 0; i < GP_COUNT(pools); i++)
        gp_pool_close(&pools[i]);
    must(ledger.usage.reserved.now == 0 && ledger.usage.host_pages.now == 0);
    gp_ledger_close(&ledger);
    gp_fake_device_destroy(&fake);
}

static void read_flags(const uint8_t *line, size_t length)
{
    char *text = text_of(line, length), *rest = text;
    struct gp_error error;

    gp_flags_init(&reader.flags);
    for (const char *word; (word = strsep(&rest, " "));)
        gp_flags_assign(&reader.flags, word, &error);
    gp_flags_follow_compact(&reader.flags);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *newline = memchr(data, '\n', size);
    if (!newline)
        return 0;

    reader = (struct gp_reader){.has_pool = true, .has_chunks = true};
    read_flags(data, newline - data);
    struct gp_flags replayed = gp_replay_flags(&reader.flags, &reader.flags);
    audit = gp_audit_new(&reader, reject, NULL);
    replay = gp_replay_new(&(struct gp_replay_setup){&replayed, &reader.flags, .exact = true});

    run((const struct step *)(newline + 1), (data + size - newline - 1) / sizeof(struct step));
    const struct gp_replay_result *result = gp_replay_finish(replay);
    if (result->mismatch_line)
        reject(NULL, result->mismatch_line, result->mismatch.text);
    gp_replay_delete(replay);
    gp_audit_delete(audit);
    return 0;
}
