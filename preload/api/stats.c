/* The public API's view of the pools. */
#include "alloc/pools.h"
#include "base/emit.h"
#include "device/driver_pools.h"
#include "pool/describe.h"

#include <growpool/growpool.h>
#include <stdio.h>

const char *growpool_version(void)
{
    return GP_VERSION;
}

const char *growpool_status_text(enum growpool_status status)
{
    switch (status) {
    case GROWPOOL_OK:
        return "success";
    case GROWPOOL_INVALID:
        return "invalid argument";
    case GROWPOOL_OUT_OF_MEMORY:
        return "out of memory";
    case GROWPOOL_CUDA_ERROR:
        return "the CUDA driver failed; is a context current?";
    }
    return "unknown status";
}

static bool is_device(int device)
{
    return device >= 0 && device < GP_MAX_DEVICES;
}

static struct growpool_stats stats_of(struct gp_gpu *gpu)
{
    const struct gp_usage *usage = &gpu->ledger.usage;
    uint64_t limit = gp_gpu_limit(gpu);

    return (struct growpool_stats){
        .requested = usage->requested.now,
        .peak_requested = usage->requested.peak,
        .allocated = usage->allocated.now,
        .peak_allocated = usage->allocated.peak,
        .reserved = usage->reserved.now,
        .peak_reserved = usage->reserved.peak,
        .limit = limit == GP_UNLIMITED ? 0 : limit,
        .allocations = usage->allocations,
        .frees = usage->frees,
        .failures = usage->failures,
        .chunks_obtained = usage->chunks_obtained,
        .chunks_released = usage->chunks_released,
    };
}

enum growpool_status growpool_get_stats(int device, struct growpool_stats *stats, size_t size)
{
    if (!is_device(device) || !stats)
        return GROWPOOL_INVALID;

    struct growpool_stats known = {0};
    struct gp_gpu *gpu = gp_gpu_in_use(device);
    if (gpu) {
        gp_gpu_lock(gpu);
        gp_driver_pools_refresh(gpu);
        known = stats_of(gpu);
        gp_gpu_unlock(gpu);
    }
    memset(stats, 0, size);
    memcpy(stats, &known, gp_min(size, sizeof known));
    return GROWPOOL_OK;
}

enum growpool_status growpool_reset_peaks(int device)
{
    if (!is_device(device))
        return GROWPOOL_INVALID;

    struct gp_gpu *gpu = gp_gpu_in_use(device);
    if (gpu) {
        gp_gpu_lock(gpu);
        struct gp_usage *usage = &gpu->ledger.usage;
        gpu->ledger.reserved_peak_before_reset = gp_ledger_reserved_peak_ever(&gpu->ledger);
        usage->requested.peak = usage->requested.now;
        usage->allocated.peak = usage->allocated.now;
        usage->reserved.peak = usage->reserved.now;
        gp_gpu_unlock(gpu);
    }
    return GROWPOOL_OK;
}

static uint64_t release_idle(struct gp_gpu *gpu)
{
    gp_gpu_lock(gpu);
    uint64_t before = gpu->ledger.usage.reserved.now;
    GP_EACH_POOL (pool, gpu) {
        if (!pool->is_open)
            continue;
        gp_cuda_pool_poll(pool);
        gp_pool_trim(&pool->core);
        gp_backend_trim(&pool->backend);
    }
    uint64_t released = gp_excess(before, gpu->ledger.usage.reserved.now);
    gp_gpu_unlock(gpu);
    return released;
}

enum growpool_status growpool_release_idle(int device, uint64_t *released)
{
    if (!is_device(device))
        return GROWPOOL_INVALID;

    struct gp_gpu *gpu = gp_gpu_in_use(device);
    uint64_t bytes = gpu ? release_idle(gpu) : 0;
    if (released)
        *released = bytes;
    return GROWPOOL_OK;
}

size_t growpool_block_map(char *buffer, size_t size)
{
    struct gp_text json = {0};

    gp_emit_object(&json, NULL);
    gp_emit_array(&json, "devices");
    GP_EACH_GPU (gpu) {
        gp_emit_object(&json, NULL);
        gp_emit_number(&json, "device", gp_gpu_device(gpu));
        gp_gpu_lock(gpu);
        gp_describe_blocks(&json, &gpu->ledger);
        gp_gpu_unlock(gpu);
        gp_emit_object_end(&json);
    }
    gp_emit_array_end(&json);
    gp_emit_object_end(&json);

    size_t length = json.failed ? 0 : json.length;
    if (buffer)
        snprintf(buffer, size, "%s", gp_text_string(&json));
    gp_text_destroy(&json);
    return length;
}

void growpool_end_warmup(void)
{
    gp_pools_end_warmup();
}
