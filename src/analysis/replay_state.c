#include "analysis/replay_state.h"

struct gp_block gp_replay_no_block;

static bool reuse_held_blocks(struct gp_replayed_pool *pool)
{
    bool has_any = pool->held_blocks > 0;

    for (size_t i = 0; i < pool->blocks.capacity && pool->held_blocks > 0; i++) {
        struct gp_block *block = pool->blocks.slots[i].value;
        if (block && block->state == GP_BLOCK_HELD) {
            gp_pool_reuse(&pool->pool, block, GP_CLEAN);
            pool->blocks.slots[i].value = &gp_replay_no_block;
            pool->held_blocks--;
        }
    }
    return has_any;
}

bool gp_replay_complete_frees(struct gp_ledger *ledger)
{
    bool was_pending = false;
    struct gp_pool *pool;

    LIST_FOREACH (pool, &ledger->pools, link) {
        const struct gp_stitched *stitched = &pool->stitched;
        was_pending |= reuse_held_blocks((struct gp_replayed_pool *)pool);
        for (uint16_t lane = 1; lane < GP_MAX_LANES; lane++) {
            if (stitched->lanes[lane] && stitched->lanes[lane]->passed < stitched->frees) {
                gp_pool_pass(pool, lane, stitched->frees);
                was_pending = true;
            }
        }
    }
    return was_pending;
}

void gp_replay_note_mismatch(struct gp_replay *replay, uint64_t line, const char *reason)
{
    if (!replay->setup.exact)
        return;
    replay->setup.exact = false;
    replay->result.mismatch_line = line;
    gp_fail(&replay->result.mismatch, "%s", reason);
    for (int i = 0; i < GP_MAX_DEVICES; i++)
        if (replay->devices[i])
            replay->devices[i]->fake.scripted = false;
}

void gp_replay_note_unmatched(struct gp_replay *replay, const struct gp_replayed_device *device)
{
    uint64_t line = device->pending_line;
    if (replay->result.unmatched++ == 0)
        replay->result.first_unmatched_line = line;
    gp_replay_note_mismatch(replay, line, "the event does not fit the blocks that are live");
}

void gp_replay_note_failure(struct gp_replay *replay, const struct gp_replayed_device *device,
                            enum gp_status reason)
{
    struct gp_replay_result *result = &replay->result;

    gp_replay_note_mismatch(replay, device->pending_line, "the replay refuses this request");
    result->devices[device->pending.device].failures++;
    if (result->failures++ > 0)
        return;
    result->first_failure.line = device->pending_line;
    result->first_failure.event = device->pending;
    result->first_failure.event.reason = reason;
    result->first_failure.usage = device->ledger.usage;
}
