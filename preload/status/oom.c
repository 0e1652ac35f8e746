#include "status/oom.h"

#include "pool/stats.h"
#include "startup.h"
#include "status/dump.h"
#include "trace/oom_cause.h"

#include <unistd.h>

bool gp_injecting;

void gp_refusals_prepare(void)
{
    gp_injecting = gp_shim_flags.fail_nth > 0 || gp_shim_flags.fail_probability > 0;
}

/* It depends on nothing but the flags and the request's number, so a run can be repeated. */
static bool starts_failures(uint64_t number)
{
    uint64_t draw = gp_hash(gp_hash(gp_shim_flags.fail_seed + 1) + number) >> 11;
    return number == (uint64_t)gp_shim_flags.fail_nth ||
           (double)draw * 0x1p-53 < gp_shim_flags.fail_probability;
}

bool gp_inject(void)
{
    static atomic_uint_fast64_t requests;

    uint64_t number = gp_injecting ? ++requests : 0;
    for (int64_t back = 0; back < gp_shim_flags.fail_count && number > 0; back++, number--)
        if (starts_failures(number))
            return true;
    return false;
}

CUresult gp_refuse(struct gp_gpu *gpu, uint64_t size, struct gp_call call, enum gp_status reason)
{
    struct gp_ledger *ledger = &gpu->ledger;
    struct gp_event request = {.size = size,
                               .api = call.api,
                               .stream = call.stream,
                               .reason = reason,
                               .time_ns = gp_shim_now_ns()};
    uint64_t guess =
        reason == GP_DEVICE_FULL ? 0 : gp_excess(ledger->capacity, ledger->usage.reserved.now);

    gp_ledger_refuse(ledger, request, gp_gpu_available(gpu, guess), gp_shim_cache());
    gp_gpu_unlock(gpu);
    gp_dump_at_refusal(gpu);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static void sum_up(const struct gp_ledger *ledger, const char *dump)
{
    const struct gp_event *refusal = &ledger->refusal;
    struct gp_oom_explanation verdict = gp_oom_explain(refusal);

    gp_say("process %d ends after device %d refused it %s (%s): %s", getpid(), ledger->device,
           GP_HUMAN(refusal->size), gp_api_names[refusal->api], verdict.headline);
    gp_say("  %s", verdict.arithmetic);
    gp_say("  live: %s; largest hole: %s", verdict.live, GP_HUMAN(ledger->scene.largest_hole));
    gp_say("  %s", verdict.advice);
    if (dump)
        gp_say("  the state at that moment is in %s", dump);
}

void gp_refusals_sum_up(const char *dump)
{
    for (struct gp_gpu *gpu = gp_gpus; gpu < gp_gpus + GP_MAX_DEVICES; gpu++) {
        if (!gpu->in_use || !gp_gpu_try_lock(gpu))
            continue;
        if (gp_ledger_unrecovered(&gpu->ledger) > 0)
            sum_up(&gpu->ledger, dump);
        pthread_mutex_unlock(&gpu->lock);
    }
}
