/* A replay's own state, for replay.c, which runs the pools, and replay_direct.c. */
#pragma once

#include "analysis/cache_model.h"
#include "analysis/fake_device.h"
#include "analysis/own_tensors.h"
#include "analysis/replay.h"
#include "analysis/tally.h"
#include "pool/pool.h"

struct gp_replayed_pool {
    struct gp_pool pool;  /* first */
    struct gp_map blocks; /* by recorded address: a block of the pool, or gp_replay_no_block */
    int64_t held_blocks;
};

/* Stands for a block that the replay has refused, or has reused sooner than the job did. */
extern struct gp_block gp_replay_no_block;

struct gp_replayed_device {
    struct gp_ledger ledger;
    struct gp_fake_device fake;
    struct gp_tally recorded;
    /*
     * In a trace, driver answers precede the alloc that needed them, and follow the free. So each
     * request is delayed until the next one arrives, when all its answers are scripted.
     */
    struct gp_event pending;
    uint64_t pending_line;
};

struct gp_replay {
    struct gp_replay_setup setup;
    uint64_t idle_timeout_ns;
    struct gp_replayed_device *devices[GP_MAX_DEVICES];
    /* If the setup asks for them. */
    struct gp_own_tensors filter;
    struct gp_cache_model model;
    struct gp_replay_result result;
    bool finishing; /* the trace may end before the last request's answers */
    bool out_of_memory;
};

/* The replay no longer matches the recording, and goes on as an inexact one. */
void gp_replay_note_mismatch(struct gp_replay *replay, uint64_t line, const char *reason);

/* As the shim waits for streams before it refuses a request. False if no free was pending. */
bool gp_replay_complete_frees(struct gp_ledger *ledger);

/* These three act on the device's pending event. */
void gp_replay_note_unmatched(struct gp_replay *replay, const struct gp_replayed_device *device);
void gp_replay_note_failure(struct gp_replay *replay, const struct gp_replayed_device *device,
                            enum gp_status reason);
/* Runs an event that belongs to no pool. */
void gp_replay_run_direct(struct gp_replay *replay, struct gp_replayed_device *device);

/* Whether `size` more can be had outside the pools, once they have made what room they can. */
enum gp_status gp_replay_find_room(struct gp_replayed_device *device, enum gp_route route,
                                   uint64_t size);
