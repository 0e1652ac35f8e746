#include "alloc/direct.h"

#include "alloc/reclaim.h"
#include "base/clock.h"
#include "device/driver_pools.h"
#include "driver/driver.h"
#include "process/stopwatch.h"
#include "startup.h"
#include "status/oom.h"
#include "tracing/stack.h"

struct gp_claim gp_claim_on(CUdevice device, enum gp_route route, struct gp_call call,
                            uint64_t size)
{
    struct gp_claim claim = {.route = route, .call = call, .size = gp_min(size, GP_SIZE_MAX)};

    if (size == 0 || device < 0 || device >= GP_MAX_DEVICES || !gp_shim_start() ||
        (route == GP_MANAGED && !gp_shim_flags.count_managed))
        return claim;
    if (route != GP_STREAM_ORDERED) { /* those come a tensor at a time, and have their stack */
        gp_shim_look_again();
        gp_stack_note();
    }
    CUresult result = gp_gpu_lock_set_up(device);
    claim.gpu = result == CUDA_SUCCESS ? &gp_gpus[device] : NULL;
    claim.result = gp_is_transient_error(result) ? result : CUDA_SUCCESS;
    return claim;
}

struct gp_claim gp_claim_here(enum gp_route route, enum gp_api api, uint64_t size)
{
    CUcontext current = NULL;
    CUdevice device = -1;
    CUresult result = gp_driver()->cuCtxGetCurrent(&current);
    if (gp_is_transient_error(result) ||
        gp_is_transient_error(result = gp_driver_ask_device(current, &device)))
        return (struct gp_claim){.result = result};

    CUcontext owner = device < 0 ? NULL : gp_driver_owner_of_memory(current, device);
    struct gp_claim claim = gp_claim_on(device, route, (struct gp_call){.api = api}, size);
    claim.owner = owner;
    return claim;
}

static bool fits(const struct gp_claim *claim)
{
    struct gp_gpu *gpu = claim->gpu;

    /* Chunks on their way out still take memory. */
    if (gpu->leaving > 0 && claim->size + gpu->leaving > gp_ledger_room(&gpu->ledger))
        gp_gpu_await_departures(gpu);
    return claim->route == GP_STREAM_ORDERED
               ? gp_driver_pool_admits(claim->owner, claim->size, claim->remedies > 1)
               : claim->size <= gp_ledger_room(&gpu->ledger);
}

/*
 * Tries the next thing that may help, the cheapest first. False when none is left. A driver pool is
 * asked again even if there was nothing to wait for, since its frees come due by themselves.
 */
static bool remedy(struct gp_claim *claim)
{
    struct gp_gpu *gpu = claim->gpu;
    uint64_t most = claim->route == GP_MANAGED ? GP_UNLIMITED : gpu->ledger.capacity;
    unsigned step = claim->remedies++;

    if (claim->size > gp_min(most, gpu->ledger.limit))
        return false;
    if (step == 0) {
        claim->deadline_ns = gp_now_ns() + gp_shim_flags.retry_ms * GP_NS_PER_MS;
    } else if (step > 1 || !(gp_reclaim(gpu, NULL) || claim->route == GP_STREAM_ORDERED)) {
        if (gp_shim_flags.retry_ms <= 0 || !gp_gpu_await_free(gpu, claim->deadline_ns))
            return false;
    }
    gp_contexts_poll(gpu);
    gp_driver_pools_trim(gpu);
    if (claim->status == GP_DEVICE_FULL || !fits(claim))
        gp_direct_make_room(&gpu->ledger, claim->size);
    gp_gpu_await_departures(gpu);
    return true;
}

bool gp_claim_attempt(struct gp_claim *claim)
{
    bool is_first = claim->attempts++ == 0;

    if (!claim->gpu)
        return is_first && claim->result == CUDA_SUCCESS;
    gp_stopwatch_stop(claim->started, &gp_driver_ns);
    if (is_first && gp_inject()) {
        claim->status = GP_INJECTED;
    } else if (!is_first && claim->result != CUDA_ERROR_OUT_OF_MEMORY) {
        return false;
    } else {
        claim->status = !is_first ? GP_DEVICE_FULL : fits(claim) ? GP_OK : GP_OVER_LIMIT;
        while (claim->status != GP_OK && remedy(claim))
            claim->status = fits(claim) ? GP_OK : GP_OVER_LIMIT;
    }
    if (claim->status == GP_OK && !gp_direct_prepare(&claim->gpu->ledger, claim->route))
        claim->status = GP_NO_HOST_MEMORY;
    if (claim->status != GP_OK)
        claim->result = CUDA_ERROR_OUT_OF_MEMORY;
    claim->started = gp_stopwatch_start();
    return claim->status == GP_OK;
}

static void drop(struct gp_gpu *gpu, struct gp_direct *block, struct gp_call call)
{
    struct gp_driver_pool *pool = block->route == GP_STREAM_ORDERED ? block->owner : NULL;
    uint64_t size = block->size;

    gp_direct_remove(&gpu->ledger, block, call);
    if (pool)
        gp_driver_pool_note_free(pool, size, call);
    gp_gpu_note_free(gpu);
}

static void record(const struct gp_claim *claim, uint64_t id)
{
    struct gp_ledger *ledger = &claim->gpu->ledger;
    struct gp_direct *former = gp_direct_find(ledger, claim->route, id);

    /* The driver has freed it already, on a thread that has yet to tell us. */
    if (former)
        drop(claim->gpu, former, (struct gp_call){0});
    if (claim->route == GP_STREAM_ORDERED)
        gp_driver_pool_note_alloc(claim->owner, claim->size);
    gp_direct_add(ledger, claim->route, id, claim->size, claim->call)->owner = claim->owner;
}

CUresult gp_claim_settle(struct gp_claim *claim, uint64_t id)
{
    if (!claim->gpu)
        return claim->result;
    if (claim->result == CUDA_SUCCESS)
        record(claim, id);
    else
        gp_direct_fail(&claim->gpu->ledger, claim->route, claim->size, claim->call,
                       claim->status == GP_OK ? GP_DEVICE_ERROR : claim->status);

    if (gp_is_refusal(claim->status) || claim->status == GP_INJECTED)
        return gp_refuse(claim->gpu, claim->size, claim->call, claim->status);
    gp_gpu_unlock(claim->gpu);
    return claim->result;
}

/* The newest there that no other thread is freeing. */
static struct gp_direct *find_unclaimed(struct gp_ledger *ledger, uint64_t id, bool is_array)
{
    static const enum gp_route routes[][4] = {{GP_STREAM_ORDERED, GP_PITCHED, GP_MANAGED},
                                              {GP_ARRAY}};
    struct gp_direct *newest = NULL;

    for (const enum gp_route *route = routes[is_array]; *route; route++) {
        struct gp_direct *block = gp_direct_find(ledger, *route, id);
        if (block && !block->is_parting && (!newest || block->serial > newest->serial))
            newest = block;
    }
    return newest;
}

struct gp_parting gp_parting_of(uint64_t id, bool is_array)
{
    struct gp_parting parting = {.id = id};

    for (CUdevice device = 0; id && device < GP_MAX_DEVICES && !parting.gpu; device++) {
        struct gp_gpu *gpu = gp_gpu_lock_in_use(device);
        if (!gpu)
            continue;
        struct gp_direct *block = find_unclaimed(&gpu->ledger, id, is_array);
        if (block) {
            block->is_parting = true;
            parting = (struct gp_parting){gpu, block->route, id, block->serial};
        }
        gp_gpu_unlock(gpu);
    }
    return parting;
}

CUresult gp_parting_end(struct gp_parting parting, struct gp_call call, CUresult result)
{
    if (!parting.gpu)
        return result;

    gp_gpu_lock(parting.gpu);
    struct gp_direct *block = gp_direct_find(&parting.gpu->ledger, parting.route, parting.id);
    if (block && block->serial == parting.serial) {
        block->is_parting = false;
        if (result == CUDA_SUCCESS)
            drop(parting.gpu, block, call);
    }
    gp_gpu_unlock(parting.gpu);
    return result;
}

void gp_claims_forget(struct gp_gpu *gpu, CUcontext context)
{
    for (int route = 0; route < GP_ROUTES; route++) {
        const struct gp_map *blocks = &gpu->ledger.direct[route].blocks;
        /* A removal may move another block into the same slot. */
        for (size_t i = 0; i < blocks->capacity; i++)
            for (struct gp_direct *block;
                 (block = blocks->slots[i].value) && block->owner == context;)
                drop(gpu, block, (struct gp_call){0});
    }
    gp_queued_forget(&gpu->queued, context);
}
