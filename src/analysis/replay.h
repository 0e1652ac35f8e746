/*
 * Runs a stream of events through the shim's pool, over a fake device. An exact replay feeds the
 * pool the recorded driver answers, and expects every recorded address back. An inexact one
 * predicts what other flags would do. Memory use is proportional to the live blocks.
 */
#pragma once

#include "flags/flags.h"
#include "pool/ledger.h"

struct gp_replay_setup {
    const struct gp_flags *flags;    /* must outlive the replay */
    const struct gp_flags *recorded; /* NULL leaves the result's `recorded` figures at 0 */
    uint64_t capacity; /* of each device; 0 takes the recorded one, or else has no bound */
    bool exact;
    /* Replays what --own-tensors would see of this framework's tensors, in place of its cache. */
    enum gp_cache own_tensors;
    /* Puts that framework's cache, as --compact sets it, before the pool. Without `own_tensors`,
     * every block is taken for a tensor, as in a snapshot. */
    enum gp_cache compact;
    uint64_t shared_segment; /* for cache_model.h */

    /* A recorded failure to try again, with the device memory that the job could have. Under
     * `own_tensors`, it may be a tensor's refusal. */
    struct {
        uint64_t seq;
        int device;
        uint64_t room, room_before;
    } retry;
};

struct gp_replay_result {
    struct {
        bool used;
        struct gp_usage recorded, replayed;
        uint64_t failures; /* its share of those below */
    } devices[GP_MAX_DEVICES];

    /* Requests that succeeded when recorded and fail here, and the first of them. */
    uint64_t failures;
    struct {
        uint64_t line;
        struct gp_event event; /* its `reason` is the replay's */
        struct gp_usage usage;
    } first_failure;

    bool has_tensor_events;
    bool retry_served; /* and every request before it */

    uint64_t unmatched; /* frees of no live block, and allocations over a live one */
    uint64_t first_unmatched_line;

    uint64_t mismatch_line; /* where an exact replay first differed from the trace, or 0 */
    struct gp_error mismatch;
};

/* The recorded flags, with printing off, overridden by those that options set in `chosen`. */
struct gp_flags gp_replay_flags(const struct gp_flags *recorded, const struct gp_flags *chosen);
/* Whether `flags` place every block as the recorded flags did. */
bool gp_replay_flags_match(const struct gp_flags *flags, const struct gp_flags *recorded);

/* NULL if the host has no memory. */
struct gp_replay *gp_replay_new(const struct gp_replay_setup *setup);
/* False if the host has no memory. */
bool gp_replay_feed(struct gp_replay *replay, const struct gp_event *event, uint64_t line);
/* A result that the events still to come will change. It may lack the latest request. */
const struct gp_replay_result *gp_replay_so_far(struct gp_replay *replay);
/* The result lives as long as the replay. NULL if the host has no memory. */
const struct gp_replay_result *gp_replay_finish(struct gp_replay *replay);
void gp_replay_delete(struct gp_replay *replay);
