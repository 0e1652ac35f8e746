#include "status/oom.h"

#include "pool/stats.h"
#include "process/framework.h"
#include "process/state.h"
#include "trace/oom_cause.h"

#include <unistd.h>

void gp_oom_record(struct gp_gpu *gpu, CUcontext context, uint64_t size, struct gp_call call,
                   enum gp_status reason)
{
    struct gp_ledger *ledger = &gpu->ledger;
    struct gp_event request = {
        .size = size,
        .api = call.api,
        .stream = call.stream,
        .reason = reason,
        .time_ns = gp_shim_now_ns(),
    };
    uint64_t guess =
        reason == GP_DEVICE_FULL ? 0 : gp_excess(ledger->capacity, ledger->usage.reserved.now);

    gp_ledger_refuse(ledger, request, gp_gpu_available(gpu, context, guess), gp_frameworks_cache());
}

static void explain(const struct gp_ledger *ledger, const char *dump)
{
    const struct gp_event *refusal = &ledger->refusal;
    struct gp_oom_explanation why = gp_oom_explain(refusal, gp_shim_flags);

    gp_say("process %d ends after device %d refused it %s (%s): %s", getpid(), ledger->device,
           GP_HUMAN(refusal->size), gp_api_names[refusal->api], why.headline);
    gp_say("  %s", why.arithmetic);
    gp_say("  live: %s; largest hole: %s", why.live, GP_HUMAN(ledger->oom_state.largest_hole));
    gp_say("  %s", why.advice);
    if (dump)
        gp_say("  the state at that moment is in %s", dump);
}

void gp_oom_report(const char *dump)
{
    GP_EACH_GPU (gpu) {
        if (!gp_lock_within(&gpu->lock, 1))
            continue;
        if (gp_ledger_unrecovered(&gpu->ledger) > 0)
            explain(&gpu->ledger, dump);
        gp_unlock(&gpu->lock);
    }
}
