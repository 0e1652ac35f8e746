#include "status/oom.h"

#include "pool/stats.h"
#include "pool/tensors.h"
#include "process/framework.h"
#include "process/state.h"
#include "status/sites.h"
#include "trace/oom_cause.h"

#include <unistd.h>

static void record(struct gp_gpu *gpu, CUcontext context, struct gp_event request, uint64_t limit)
{
    struct gp_ledger *ledger = &gpu->ledger;
    uint64_t guess = request.reason == GP_DEVICE_FULL
                         ? 0
                         : gp_excess(ledger->capacity, ledger->usage.reserved.now);

    request.time_ns = gp_shim_now_ns();
    gp_tensors_report_peak(ledger);
    gp_ledger_refuse(ledger, request, limit, gp_gpu_available(gpu, context, guess),
                     gp_frameworks_cache());
}

void gp_oom_record(struct gp_gpu *gpu, CUcontext context, uint64_t size, struct gp_call call,
                   enum gp_status reason)
{
    struct gp_event request = {
        .size = size, .api = call.api, .stream = call.stream, .reason = reason};
    record(gpu, context, request, gpu->ledger.limit);
}

bool gp_oom_record_tensor(struct gp_gpu *gpu, uint64_t size)
{
    const struct gp_ledger *ledger = &gpu->ledger;
    const struct gp_event *last = &ledger->refusal;
    struct gp_event request = {.size = size, .api = GP_API_TENSOR, .reason = GP_OVER_LIMIT};

    /* The framework has not asked the driver, so its own cap was in the way. */
    if (gp_ledger_unrecovered(ledger) == 0 || last->api == GP_API_TENSOR) {
        record(gpu, NULL, request, GP_UNLIMITED);
        return true;
    }
    /* An expandable segment asks a page at a time, and has since given back the pages that it got.
     */
    if (last->api != GP_API_MEM_CREATE)
        return false;
    request.reason = last->reason;
    record(gpu, NULL, request, ledger->limit);
    return true;
}

void gp_oom_say_cause(const struct gp_gpu *gpu, const char *dump)
{
    const struct gp_ledger *ledger = &gpu->ledger;
    const struct gp_event *refusal = &ledger->refusal;
    struct gp_oom_explanation why = gp_oom_explain(refusal, gp_shim_flags);

    gp_say("process %d ends after device %d refused it %s (%s): %s", getpid(), ledger->device,
           GP_HUMAN(refusal->size), gp_api_names[refusal->api], why.headline);
    gp_say("  %s", why.arithmetic);
    gp_say("  live: %s; largest hole: %s", why.live, GP_HUMAN(ledger->oom_state.largest_hole));
    gp_say("  %s", why.advice);
    gp_sites_say_refusal(gpu);
    if (dump)
        gp_say("  the state at that moment is in %s", dump);
}
