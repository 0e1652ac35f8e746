/*
 * The pool of one context: which block serves a request, when to grow, and when to give memory
 * back. docs/pool.md states the rules. Callers hold the lock of the pool's ledger.
 *
 * Placement depends only on the flags, these calls and the device's answers. Each is reported as an
 * event, which is what lets replay run this same code and arrive at the same addresses.
 */
#pragma once

#include "pool/stitch.h"
#include "pool/types.h"

/* policy.c */
struct gp_policy gp_policy_from(const struct gp_flags *flags);
/* For the pool that serves stream-ordered calls. It starts with no bound on its idle memory. */
struct gp_policy gp_policy_stream_ordered(const struct gp_flags *flags);
/* The bound that the user has put on that pool's idle memory, for gp_pool_set_max_idle(). */
uint64_t gp_policy_stream_ordered_max_idle(const struct gp_flags *flags);
/* Tells the user of flags that are set but have no effect. */
void gp_policy_warn(const struct gp_flags *flags);

struct gp_pool_setup {
    uint32_t id;
    const struct gp_flags *flags; /* must outlive the pool */
    struct gp_ledger *ledger;
    struct gp_device *device;
    uint64_t capacity; /* the device's total memory */
    bool stream_ordered;
};

/*
 * First use: takes the reserve and the pre-allocated chunks, and returns the first refusal among
 * them, if any. The pool is open regardless.
 */
enum gp_status gp_pool_open(struct gp_pool *pool, struct gp_pool_setup setup);
/* The context is gone, and its memory with it: nothing is released to the device. */
void gp_pool_close(struct gp_pool *pool);

/* `size` is not 0. The block's record is valid until it is freed. */
enum gp_status gp_pool_alloc(struct gp_pool *pool, uint64_t size, struct gp_call call,
                             struct gp_block **block);
/* Counts an attempt that failed before it came to the pool. */
void gp_pool_fail(struct gp_pool *pool, uint64_t size, struct gp_call call, enum gp_status reason);
/* Frees a live block, which the GPU has finished with unless the call names a lane. */
void gp_pool_free(struct gp_pool *pool, struct gp_block *block, struct gp_call call);
/* Frees a live block, but keeps it from reuse until gp_pool_reuse(). */
void gp_pool_hold(struct gp_pool *pool, struct gp_block *block, struct gp_call call);
void gp_pool_reuse(struct gp_pool *pool, struct gp_block *block, uint16_t lane);

/* These act only on a stitched pool; see stitch.h. False if the host has no memory for the lane. */
bool gp_pool_open_lane(struct gp_pool *pool, uint16_t lane);
/* The GPU has completed the lane's frees, up to the one numbered `through`. */
void gp_pool_pass(struct gp_pool *pool, uint16_t lane, uint64_t through);
/* The stream of lane `to` now waits for all the frees on lane `from`. It counts as a free. */
void gp_pool_hand_over(struct gp_pool *pool, uint16_t from, uint16_t to);
/* Releases idle pages until no more than `keep` bytes are held, or none is left. */
void gp_pool_trim_to(struct gp_pool *pool, uint64_t keep);
/* The same for its host pages, which nothing else gives back, since they are slow to create. */
void gp_pool_trim_host(struct gp_pool *pool, uint64_t keep);

/* The block, which fills its chunk, was exported by IPC, so the chunk is never reused. */
void gp_pool_export(struct gp_pool *pool, struct gp_block *block);
/* Releases the idle chunks, except the reserve. */
void gp_pool_trim(struct gp_pool *pool);
/* The bytes of the chunks that have become idle at `time_ns` or later, by the arena's clock. */
uint64_t gp_pool_idle_after(const struct gp_pool *pool, uint64_t time_ns);
/* Releases the longest idle chunks, but no pre-allocated one, until at most `keep` bytes are idle.
 */
void gp_pool_evict(struct gp_pool *pool, uint64_t keep);
void gp_pool_end_warmup(struct gp_pool *pool);
void gp_pool_set_max_idle(struct gp_pool *pool, uint64_t bytes);

/* validate.c: NULL if the ledger and its pools are consistent, else the first rule broken. */
const char *gp_ledger_validate(const struct gp_ledger *ledger);
