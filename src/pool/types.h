/* A pool's state, which every file of this folder shares. pool.h and stitch.h have its rules. */
#pragma once

#include "flags/flags.h"
#include "pool/arena.h"
#include "pool/budget.h"
#include "pool/device.h"

#define GP_CLEAN        0
#define GP_VIEW_BUCKETS 256
#define GP_DRIVER_PAGE  (2 * GP_MIB)

/* Where a page lies. Only a pool that may spill has any on the host. */
enum gp_side {
    GP_ON_DEVICE,
    GP_ON_HOST,
    GP_SIDES,
};

struct gp_lane {
    uint64_t passed;      /* the GPU is past this lane's frees up to this number */
    struct gp_fit free[]; /* one for each of the pool's sides */
};

/* See spill.h. The members are as their namesakes below, which count only the device's pages. */
struct gp_host_pages {
    uint64_t capacity;
    struct gp_chunk *range;
    struct gp_span *absent;
    struct gp_gauge committed;
    uint64_t idle;
    uint64_t in_use;      /* by live blocks */
    uint64_t recent_peak; /* of `in_use`, when a block spilled, since the shim last reset this */
};

struct gp_stitched {
    uint64_t page, capacity;
    struct gp_chunk *base_range; /* NULL until the first request */
    struct gp_span *absent;      /* the parts of it with no pages, by address */
    struct gp_gauge committed;
    uint64_t idle; /* bytes of the whole pages in lane 0's holes, which could be given back now */

    struct gp_lane *lanes[GP_MAX_LANES]; /* each made when first named */
    uint16_t first_lane;
    bool shared; /* by more than one stream */
    uint64_t frees;

    /* Runs of wholly free pages, from gp_holes_list_free_runs(). */
    struct gp_free_run *free_runs;
    size_t free_run_count, free_run_capacity;

    TAILQ_HEAD(, gp_view) idle_views; /* least recently used first */
    LIST_HEAD(, gp_view) idle_by_size[GP_VIEW_BUCKETS];
    uint64_t idle_view_count, idle_view_bytes;

    struct gp_host_pages host;
};

/* The effective settings, after conflicts between flags are resolved. */
struct gp_policy {
    enum gp_placement {
        GP_BEST_FIT,
        GP_EXACT_FIT,    /* V2's warm-up */
        GP_NO_REUSE,     /* every block is a chunk */
        GP_WHOLE_CHUNKS, /* every block is a chunk, which a similar one may reuse */
        GP_STITCHED,
    } placement;
    bool arenas, free_idle_chunk;
    bool aligns_segments; /* see gp_holes_take() */
    uint64_t alignment;
    uint64_t small_threshold;
    uint64_t growth[GP_CLASSES], prealloc[GP_CLASSES];
    uint64_t max_idle, reserve;
};

struct gp_pool {
    LIST_ENTRY(gp_pool) link;
    uint32_t id;
    enum gp_route route;
    const struct gp_flags *flags;
    struct gp_ledger *ledger;
    struct gp_device *device;
    struct gp_policy policy;
    uint64_t allocations;
    struct gp_gauge requested; /* this pool's share of the ledger's */
    uint64_t recent_peak;      /* of `requested`, since the shim last reset this */
    bool has_grown;
    struct gp_arena arena;
    struct gp_stitched stitched; /* empty unless that is the placement */
};

static inline bool gp_pool_is_stitched(const struct gp_pool *pool)
{
    return pool->policy.placement == GP_STITCHED;
}

/* The most that the pool may spill. Only if this is not 0 may a call have `may_spill`. */
static inline uint64_t gp_pool_host_capacity(const struct gp_pool *pool)
{
    return gp_pool_is_stitched(pool) ? pool->stitched.host.capacity : 0;
}

static inline int gp_stitch_sides(const struct gp_stitched *stitched)
{
    return stitched->host.capacity > 0 ? GP_SIDES : 1;
}

static inline size_t gp_stitch_lane_size(const struct gp_stitched *stitched)
{
    return sizeof(struct gp_lane) + gp_stitch_sides(stitched) * sizeof(struct gp_fit);
}

/* On the device and on the host. */
static inline uint64_t gp_stitch_all_pages(const struct gp_stitched *stitched)
{
    return stitched->committed.now + stitched->host.committed.now;
}

/* What a live block adds to the allocated bytes. Its span may be larger. */
static inline uint64_t gp_pool_rounded(const struct gp_pool *pool, uint64_t requested)
{
    return gp_round_up(requested, pool->policy.alignment);
}

/* A quick bound: it counts the pages that streams may still be using, and those partly in use. */
static inline bool gp_pool_may_exceed_max_idle(const struct gp_pool *pool)
{
    return gp_excess(gp_stitch_all_pages(&pool->stitched), pool->requested.now) >
           pool->policy.max_idle;
}

/* Whether there are more cached views than may be kept, once the GPU is past them. */
static inline bool gp_stitch_has_excess_views(const struct gp_stitched *stitched)
{
    /* Each mapped page costs the driver host memory and page tables. */
    const uint64_t max_views = 4096, max_pages = 1 << 17;
    return stitched->idle_view_count > max_views ||
           stitched->idle_view_bytes > max_pages * gp_min(stitched->page, 8 * GP_MIB);
}

#define GP_REPORT(of, ...) GP_LEDGER_REPORT((of)->ledger, .pool = (of)->id, __VA_ARGS__)

/* For the events that the ledger's `watch_spills` takes too. */
#define GP_REPORT_SPILL(of, ...)                                                                   \
    gp_ledger_report_spill((of)->ledger, (struct gp_event){.pool = (of)->id, __VA_ARGS__})
