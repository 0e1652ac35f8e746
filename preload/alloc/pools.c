#include "alloc/pools.h"

#include "base/pages.h"
#include "ipc/exports.h"
#include "process/state.h"

static struct gp_cuda_pool *_Atomic records[GP_MAX_DEVICES];
static atomic_uint pools_opened;
static atomic_bool warmup_ended;
static atomic_bool any_stitched;
_Thread_local struct gp_cuda_pool *gp_last_owner;

struct gp_cuda_pool *gp_pools_on(const struct gp_gpu *gpu)
{
    return atomic_load_explicit(&records[gp_gpu_device(gpu)], memory_order_acquire);
}

void *gp_cuda_pool_create(struct gp_gpu *gpu, size_t size)
{
    struct gp_cuda_pool *pool = gp_pages_get(size);

    assert(gp_lock_is_held(&gpu->lock));
    if (pool) {
        pool->gpu = gpu;
        pool->next = gp_pools_on(gpu);
        records[gp_gpu_device(gpu)] = pool;
    }
    return pool;
}

void gp_cuda_pool_open(struct gp_cuda_pool *pool, CUcontext context)
{
    struct gp_ledger *ledger = &pool->gpu->ledger;

    assert(gp_lock_is_held(&pool->gpu->lock) && !pool->is_open);
    gp_backend_init(&pool->backend, pool->gpu, context, &pool->core);
    gp_deferred_init(&pool->deferred, &pool->core);
    gp_stream_events_init(&pool->streams, &pool->core);
    pool->probe = (struct gp_idle_probe){0};
    pool->is_all_wanted = false;
    pool->is_open = true;

    enum gp_status status = gp_pool_open(&pool->core, (struct gp_pool_setup){
                                                          .id = pools_opened++,
                                                          .flags = gp_shim_flags,
                                                          .ledger = ledger,
                                                          .device = &pool->backend.device,
                                                          .capacity = ledger->capacity,
                                                          .stream_ordered = !context,
                                                      });
    if (gp_pool_is_stitched(&pool->core))
        any_stitched = true;
    if (status != GP_OK)
        GP_SAY_ONCE(
            "device %d: could not take all of the reserve or pre-allocation: %s", ledger->device,
            status == GP_OVER_LIMIT ? pool->gpu->member ? "it would pass the limit"
                                                        : "it would pass gpu_memory_limit_mb"
                                    : "the driver refused it");
    pool->core.arena.clock = gp_shim_now_ns();
    if (warmup_ended)
        gp_pool_end_warmup(&pool->core);
}

void gp_cuda_pool_close(struct gp_cuda_pool *pool)
{
    assert(gp_lock_is_held(&pool->gpu->lock) && pool->is_open);
    assert(!gp_ledger_validate(&pool->gpu->ledger));
    pool->is_open = false;
    gp_exports_revoke_all(&pool->core);
    gp_deferred_destroy(&pool->deferred);
    gp_stream_events_destroy(&pool->streams);
    gp_backend_close(&pool->backend);
    gp_pool_close(&pool->core);
    gp_gpu_note_free(pool->gpu);
}

bool gp_pools_search(uint64_t addr, gp_pool_visitor *visit, void *argument)
{
    GP_EACH_GPU (gpu) {
        GP_EACH_POOL (pool, gpu) {
            if (pool != gp_last_owner && gp_pool_visit_if_owner(pool, addr, visit, argument)) {
                gp_last_owner = pool;
                return true;
            }
        }
    }
    return false;
}

static bool overlaps(const struct gp_arena *arena, uint64_t addr, uint64_t size)
{
    const struct gp_span *next = gp_spans_from(arena->by_address, addr);
    return gp_arena_chunk_around(arena, addr) || (next && next->addr - addr < size);
}

bool gp_pools_stitched_overlaps(uint64_t addr, uint64_t size)
{
    bool found = false;

    if (!any_stitched || !gp_shim_active())
        return false;
    GP_EACH_GPU (gpu) {
        gp_gpu_lock(gpu);
        GP_EACH_POOL (pool, gpu)
            found |= gp_pool_is_stitched(&pool->core) && overlaps(&pool->core.arena, addr, size);
        gp_gpu_unlock(gpu);
    }
    return found;
}

void gp_cuda_pool_poll(struct gp_cuda_pool *pool)
{
    assert(gp_lock_is_held(&pool->gpu->lock) && pool->is_open);
    gp_deferred_poll(&pool->deferred, 0);
    gp_stream_events_poll(&pool->streams);
}

void gp_pools_poll(const struct gp_gpu *gpu)
{
    GP_EACH_POOL (pool, gpu)
        if (pool->is_open)
            gp_cuda_pool_poll(pool);
}

void gp_pools_detach(CUstream stream)
{
    GP_EACH_GPU (gpu) {
        if (!gp_shim_flags->stream_ordered && !gp_shim_flags->compact)
            return;
        gp_gpu_lock(gpu);
        GP_EACH_POOL (pool, gpu)
            if (pool->is_open)
                gp_stream_events_detach(&pool->streams, stream);
        gp_gpu_unlock(gpu);
    }
}

void gp_pools_end_warmup(void)
{
    warmup_ended = true;
    GP_EACH_GPU (gpu) {
        gp_gpu_lock(gpu);
        GP_EACH_POOL (pool, gpu)
            if (pool->is_open)
                gp_pool_end_warmup(&pool->core);
        gp_gpu_unlock(gpu);
    }
}
