#include "status/oom.h"

#include "device/backend.h"
#include "pool/stats.h"
#include "pool/tensors.h"
#include "process/framework.h"
#include "process/state.h"
#include "status/sites.h"
#include "trace/oom_cause.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

/* A job's `except` block may save a checkpoint, and so allocate again, before it gives up. */
#define HANDLER_NS (60 * GP_NS_PER_S)

/* Segments that are more than all the plain memory must be virtual. */
static bool has_expandable_segments(const struct gp_ledger *ledger)
{
    uint64_t live[GP_ROUTES], segments = ledger->tensors.segments;

    gp_ledger_by_route(ledger, live);
    return gp_frameworks_cache() == GP_CACHE_PYTORCH && segments > live[GP_PLAIN] &&
           live[GP_VIRTUAL] > 0;
}

static void note_group(struct gp_gpu *gpu, struct gp_event *request, struct gp_oom_state *known)
{
    gp_member_describe(gpu->member, &known->group);
    /* A stitched pool takes what the group leaves it for the device's free memory. */
    uint64_t room = gp_gpu_group_room(gpu, known->available);
    if (request->reason == GP_DEVICE_FULL && room < known->available &&
        room < gp_round_up(gp_min(request->size, GP_SIZE_MAX), gp_shim_flags->page))
        request->reason = GP_OVER_LIMIT;
}

/* Never 0, which means unknown. A job may retry in a loop, so a reading serves for its second. */
static uint64_t host_room(const struct gp_ledger *ledger, uint64_t now_ns)
{
    bool is_fresh = ledger->oom_state.host_room &&
                    ledger->refusal.time_ns / GP_NS_PER_S == now_ns / GP_NS_PER_S;
    return is_fresh ? ledger->oom_state.host_room : gp_max(gp_backend_host_room().bytes, 1);
}

static void record(struct gp_gpu *gpu, CUcontext context, struct gp_event request,
                   struct gp_oom_state known, bool is_repeat)
{
    struct gp_ledger *ledger = &gpu->ledger;
    uint64_t guess = request.reason == GP_DEVICE_FULL
                         ? 0
                         : gp_excess(ledger->capacity, ledger->usage.reserved.now);

    request.time_ns = gp_shim_now_ns();
    known.available = gp_gpu_available(gpu, context, guess);
    known.host_room = host_room(ledger, request.time_ns);
    known.cache = gp_frameworks_cache();
    known.expandable |= has_expandable_segments(ledger);
    if (gpu->member)
        note_group(gpu, &request, &known);
    gp_tensors_report_peak(ledger);
    gp_ledger_refuse(ledger, request, &known, is_repeat);
}

/* PyTorch asks the driver again each time that it has given back some of its cache. */
static bool is_pytorchs_retry(const struct gp_ledger *ledger, const struct gp_event *request)
{
    const struct gp_event *last = &ledger->refusal;

    if (ledger->oom_state.cache != GP_CACHE_PYTORCH || ledger->oom_state.for_tensor ||
        !ledger->tensors.follows_refusal || request->api != last->api ||
        gp_min(request->size, GP_SIZE_MAX) != last->size)
        return false;
    /* An expandable segment may get some of its pages at each try. */
    return request->api == GP_API_MEM_CREATE || gp_ledger_unrecovered(ledger) > 0;
}

void gp_oom_record(struct gp_gpu *gpu, CUcontext context, uint64_t size, struct gp_call call,
                   enum gp_route direct, enum gp_status reason)
{
    struct gp_event request = {
        .size = size, .api = call.api, .stream = call.stream, .direct = direct, .reason = reason};
    record(gpu, context, request, (struct gp_oom_state){.limit = gp_gpu_limit(gpu)},
           is_pytorchs_retry(&gpu->ledger, &request));
}

void gp_oom_record_tensor(struct gp_gpu *gpu, uint64_t size)
{
    const struct gp_ledger *ledger = &gpu->ledger;
    const struct gp_event *last = &ledger->refusal;
    struct gp_event request = {.size = size, .api = GP_API_TENSOR, .reason = last->reason};
    struct gp_oom_state known = {.limit = gp_gpu_limit(gpu),
                                 .for_tensor = gp_min(size, GP_SIZE_MAX)};
    bool follows_refusal = gp_ledger_unrecovered(ledger) > 0 && !ledger->oom_state.for_tensor;
    bool is_repeat =
        follows_refusal && (last->api == GP_API_MEM_CREATE || last->size >= known.for_tensor);

    if (is_repeat && last->api == GP_API_MEM_CREATE) {
        /* An expandable segment asks a page at a time, and has since given back those it got. */
        known.expandable = true;
    } else if (is_repeat) {
        request.size = last->size;
        request.api = last->api;
        request.direct = last->direct;
    } else if (gp_shim_flags->compact &&
               ledger->tensors.segments + known.for_tensor + GP_TORCH_PAGE >
                   gp_min(known.limit, ledger->capacity)) {
        /* The memory fraction that --compact sets is all of the limit, or of the device. */
        request.reason = known.limit < ledger->capacity ? GP_OVER_LIMIT : GP_DEVICE_FULL;
    } else {
        /* The framework has not asked the driver, so its own cap was in the way. */
        request.reason = GP_OVER_LIMIT;
        known.limit = GP_UNLIMITED;
    }
    record(gpu, NULL, request, known, is_repeat);
}

bool gp_oom_was_retry(const struct gp_gpu *gpu, uint64_t size)
{
    const struct gp_ledger *ledger = &gpu->ledger;

    if (ledger->oom_state.cache == GP_CACHE_PYTORCH)
        return !ledger->oom_state.for_tensor;
    /* Paddle does not report giving up, so only the size tells that this is the same request. */
    return size <= ledger->refusal.size && ledger->refusal.size < size + 2 * GP_MIB;
}

void gp_oom_say_cause(const struct gp_gpu *gpu, const char *dump, uint8_t status)
{
    const struct gp_ledger *ledger = &gpu->ledger;
    const struct gp_event *refusal = &ledger->refusal;
    uint64_t since_ns = gp_shim_now_ns() - refusal->time_ns;
    char ending[48] = "ends";

    if (gp_ledger_unrecovered(ledger) == 0) {
        if (status == 0 || ledger->usage.refusals == 0 || since_ns > HANDLER_NS ||
            !gp_oom_state_reached_job(&ledger->oom_state))
            return;
        snprintf(ending, sizeof ending, "ends with status %d, %.1f s", status,
                 (double)since_ns / GP_NS_PER_S);
    }
    struct gp_oom_explanation why = gp_oom_explain(refusal, gp_shim_flags);
    gp_say("process %d %s after device %d refused it %s (%s): %s", getpid(), ending, ledger->device,
           GP_HUMAN(refusal->size), gp_api_names[refusal->api], why.headline);
    gp_say("  %s", why.arithmetic);
    gp_say("  live: %s; largest hole: %s", why.live, GP_HUMAN(ledger->oom_state.largest_hole));
    if (why.sees_tensors)
        gp_say("  of which: %s", why.split);
    if (*why.members)
        gp_say("  in group %s, %s", ledger->oom_state.group.name, why.members);
    gp_say("  %s", why.advice);
    if (why.least_spill && (why.cause == GP_CAUSE_LIMIT || why.cause == GP_CAUSE_FULL))
        gp_say("  --spill %" PRIu64 "MB would have served this request from host memory, slowly%s",
               why.least_spill / GP_MIB, why.spill_replaces);
    gp_sites_say_refusal(gpu);
    if (dump)
        gp_say("  the state at that moment is in %s", dump);
}
