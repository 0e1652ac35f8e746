#include "device/graph_pool.h"

#include "base/clock.h"
#include "base/thread.h"

#include <stdlib.h>

static struct graph_pool {
    bool is_in_use;
    /* The driver's figures. A launch that fails can leave memory reserved that is never used. */
    uint64_t reserved, used;

    /* The footprint of the launched blocks, which is computed again only when they change. */
    uint64_t pinned;
    bool is_pinned_stale;

    /* The latest launch. Until another comes or the pool shrinks, its graph keeps its memory. */
    uint64_t exec;
    bool is_mapped;
    struct gp_stream stream;
    bool has_other_streams; /* which may be using what the pool keeps */

    uint64_t begun; /* launches so far */

    /* The launches that are in the driver now. */
    unsigned launches;
    uint64_t growth;  /* the sum of theirs */
    uint64_t ceiling; /* the most that the pool can hold when they return */
} pools[GP_MAX_DEVICES];

static struct graph_pool *pool_of(const struct gp_gpu *gpu)
{
    assert(gp_lock_is_held(&gpu->lock));
    return &pools[gp_gpu_device(gpu)];
}

/* If the driver will not say, the worst is assumed. */
static void measure(struct gp_gpu *gpu)
{
    struct graph_pool *pool = pool_of(gpu);
    CUdevice device = gp_gpu_device(gpu);
    cuuint64_t reserved = gp_max(pool->reserved, pool->ceiling), used = 0;

    gp_driver()->cuDeviceGetGraphMemAttribute(device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT,
                                              &reserved);
    gp_driver()->cuDeviceGetGraphMemAttribute(device, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, &used);
    if (used < pool->used)
        pool->exec = 0;
    pool->used = used;
    /* A launch that counted on the pool's memory takes back whatever is trimmed before it. */
    pool->reserved = pool->launches > 0 ? gp_max(pool->reserved, reserved) : reserved;
}

/* `new_live` is the size of the blocks that the caller is about to add. */
static void recharge(struct gp_gpu *gpu, uint64_t new_live)
{
    const struct graph_pool *pool = pool_of(gpu);
    struct gp_ledger *ledger = &gpu->ledger;
    uint64_t held = gp_max(pool->reserved, gp_gpu_is_limited(gpu) ? pool->ceiling : 0);

    gp_direct_set_driver_pools(ledger, GP_GRAPH,
                               gp_max(held, ledger->direct[GP_GRAPH].live + new_live));
}

void gp_graph_pool_refresh(struct gp_gpu *gpu)
{
    if (!pool_of(gpu)->is_in_use)
        return;
    measure(gpu);
    recharge(gpu, 0);
}

bool gp_graph_pool_trim(struct gp_gpu *gpu)
{
    const struct graph_pool *pool = pool_of(gpu);
    uint64_t before = gpu->ledger.direct[GP_GRAPH].charged;

    if (pool->reserved > 0 && pool->launches == 0)
        gp_driver()->cuDeviceGraphMemTrim(gp_gpu_device(gpu));
    gp_graph_pool_refresh(gpu);
    return gpu->ledger.direct[GP_GRAPH].charged < before;
}

static int by_address(const void *left, const void *right)
{
    const struct gp_direct *const *a = left, *const *b = right;
    return ((*a)->id > (*b)->id) - ((*a)->id < (*b)->id);
}

/* What the pool keeps for no block. With no host memory to work that out, nothing. */
static uint64_t kept(struct gp_gpu *gpu)
{
    struct graph_pool *pool = pool_of(gpu);

    if (pool->is_pinned_stale) {
        struct gp_footprint pinned = {0};
        void **blocks = gp_map_sorted(&gpu->ledger.direct[GP_GRAPH].blocks, by_address);
        if (!blocks)
            return 0;
        for (size_t i = 0; blocks[i]; i++) {
            const struct gp_direct *block = blocks[i];
            if (!block->graph)
                gp_footprint_add(&pinned, block->id, block->size);
        }
        free(blocks);
        pool->pinned = pinned.bytes;
        pool->is_pinned_stale = false;
    }
    return gp_excess(pool->used, pool->pinned);
}

/* Launches on one stream cannot overlap, so the driver gives them the same memory. */
static uint64_t growth_for(struct gp_gpu *gpu, const struct gp_graph_demand *demand)
{
    struct graph_pool *pool = pool_of(gpu);

    if (pool->launches > 0)
        return demand->missing;
    if (pool->exec == demand->exec && pool->is_mapped)
        return 0;
    uint64_t reusable = kept(gpu);
    if (reusable == 0 && !pool->is_pinned_stale) {
        pool->stream = demand->stream;
        pool->has_other_streams = false;
    }
    bool is_only_stream = !pool->has_other_streams && gp_stream_equal(pool->stream, demand->stream);
    return gp_excess(demand->missing, is_only_stream ? reusable : 0);
}

uint64_t gp_graph_pool_estimate(struct gp_gpu *gpu, struct gp_graph_demand *demand)
{
    struct graph_pool *pool = pool_of(gpu);
    const struct gp_ledger *ledger = &gpu->ledger;

    pool->is_in_use = true;
    gp_graph_pool_refresh(gpu);
    demand->growth = growth_for(gpu, demand);
    uint64_t charge = gp_max(gp_max(pool->reserved, pool->ceiling) + demand->growth,
                             ledger->direct[GP_GRAPH].live + demand->new_live);
    return gp_excess(charge, ledger->direct[GP_GRAPH].charged);
}

void gp_graph_pool_begin_launch(struct gp_gpu *gpu, const struct gp_graph_demand *demand)
{
    struct graph_pool *pool = pool_of(gpu);

    /* Of launches that overlap, we cannot tell which the driver saw last. */
    pool->exec = pool->launches++ == 0 ? demand->exec : 0;
    pool->begun++;
    pool->is_mapped = false;
    pool->has_other_streams |= !gp_stream_equal(pool->stream, demand->stream);
    pool->growth += demand->growth;
    pool->ceiling = gp_max(pool->reserved, pool->ceiling) + demand->growth;
    recharge(gpu, demand->new_live);
}

/* With no limit, it is the driver that refuses, and it waits for its own frees. */
static void note_queued_free(struct gp_gpu *gpu, CUstream stream)
{
    if (gp_gpu_is_limited(gpu))
        gp_driver_frees_note(&gpu->driver_frees, gp_gpu_device(gpu), stream, 0);
}

void gp_graph_pool_end_launch(struct gp_gpu *gpu, const struct gp_graph_demand *demand,
                              bool has_succeeded, bool has_pinned)
{
    struct graph_pool *pool = pool_of(gpu);

    pool->launches--;
    pool->growth -= demand->growth;
    pool->is_mapped = has_succeeded;
    pool->is_pinned_stale |= has_pinned;
    measure(gpu);
    pool->ceiling = pool->launches > 0 ? gp_min(pool->ceiling, pool->reserved + pool->growth) : 0;
    recharge(gpu, 0);
    if (has_succeeded)
        note_queued_free(gpu, demand->stream.handle);
    gp_gpu_note_free(gpu);
}

bool gp_graph_pool_is_launching(const struct gp_gpu *gpu)
{
    return pool_of(gpu)->launches > 0;
}

uint64_t gp_graph_pool_launches_begun(const struct gp_gpu *gpu)
{
    return pool_of(gpu)->begun;
}

void gp_graph_pool_await_launches(struct gp_gpu *gpu, uint64_t deadline_ns)
{
    for (;; gp_thread_pause()) {
        gp_gpu_lock(gpu);
        bool is_launching = gp_graph_pool_is_launching(gpu);
        gp_gpu_unlock(gpu);
        if (!is_launching || gp_now_ns() >= deadline_ns)
            return;
    }
}

void gp_graph_pool_note_alloc(struct gp_gpu *gpu, uint64_t size)
{
    pool_of(gpu)->is_in_use = true;
    recharge(gpu, size);
}

void gp_graph_pool_note_free(struct gp_gpu *gpu, bool was_launched, struct gp_call call)
{
    struct graph_pool *pool = pool_of(gpu);

    if (was_launched) {
        bool is_queued = call.api == GP_API_MEM_FREE_ASYNC || call.api == GP_API_GRAPH_LAUNCH;
        struct gp_stream stream = {0};
        if (is_queued) {
            gp_stream_identify((CUstream)call.stream, &stream);
            note_queued_free(gpu, stream.handle);
        }
        pool->has_other_streams |= !gp_stream_equal(pool->stream, stream);
        pool->is_pinned_stale = true;
    }
    if (call.api != GP_API_NONE) /* else the caller recharges, or the next query does */
        recharge(gpu, 0);
}

bool gp_graph_pool_frees_at_launch(const struct gp_direct *block, struct gp_call call)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;

    if (block->route != GP_GRAPH || block->graph)
        return false;
    if (call.api == GP_API_MEM_FREE_ASYNC)
        gp_driver()->cuStreamIsCapturing((CUstream)call.stream, &status);
    return call.api == GP_API_GRAPH_ADD_NODE || status != CU_STREAM_CAPTURE_STATUS_NONE;
}
