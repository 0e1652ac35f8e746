#include "trace/oom_cause.h"

#include "base/message.h"
#include "trace/oom_sum.h"

#include <inttypes.h>
#include <stdio.h>

static const struct {
    const char *name, *headline;
} causes[] = {
    [GP_CAUSE_LIMIT] = {"over_limit", "over the limit"},
    [GP_CAUSE_OTHER_PROCESS] = {"other_process", "another process holds the memory"},
    [GP_CAUSE_FRAGMENTATION] = {"fragmentation", "fragmentation"},
    [GP_CAUSE_CACHE_FRAGMENTATION] = {"fragmentation", "fragmentation of the framework's cache"},
    [GP_CAUSE_FULL] = {"device_full", "the device is truly full"},
    [GP_CAUSE_CACHE] = {"framework_cache",
                        "held by a framework's cache, whose contents cannot be seen"},
    [GP_CAUSE_INJECTED] = {"injected", "an injected failure"},
};

/* The most that PyTorch asks the driver for, to make a tensor that its cache cannot serve. */
static uint64_t pytorch_segment_for(uint64_t tensor, bool expandable)
{
    bool takes_pages = tensor > GP_MIB && (expandable || tensor < 10 * GP_MIB);
    uint64_t unit = takes_pages ? GP_TORCH_PAGE : 2 * GP_MIB;

    return (tensor + unit - 1) / unit * unit;
}

/* The driver serves the other routes, and so an expandable segment. */
static bool is_for_pool(const struct gp_event *refusal)
{
    return !refusal->oom_state->expandable && refusal->direct != GP_GRAPH &&
           (refusal->api == GP_API_NONE || refusal->api == GP_API_MEM_ALLOC ||
            refusal->api == GP_API_MEM_ALLOC_ASYNC || refusal->api == GP_API_TENSOR);
}

static struct gp_oom_sum sum_of(const struct gp_event *refusal)
{
    const struct gp_oom_state *state = refusal->oom_state;
    bool by_limit = refusal->reason == GP_OVER_LIMIT;
    uint64_t elsewhere = by_limit ? 0 : state->live[GP_MANAGED];
    struct gp_oom_sum sum = {state,
                             .request = refusal->size,
                             .wanted = refusal->size,
                             .live = gp_oom_state_live(state) - elsewhere,
                             .held = gp_excess(state->reserved, elsewhere),
                             .bound = by_limit ? state->limit : state->capacity,
                             .by_limit = by_limit,
                             .is_for_pool = is_for_pool(refusal)};

    sum.unseen = by_limit ? 0 : gp_excess(state->capacity, state->available + sum.held);
    if ((sum.by_group = by_limit && gp_oom_state_is_bound_by_group(state))) {
        sum.bound = state->group.limit;
        sum.unseen = state->group.others;
    }
    sum.held += state->host_pages;
    sum.bound += gp_oom_by_own_cap(&sum) ? 0 : state->host_pages;
    sum.sees_tensors = state->cache && state->has_tensors && state->tensors <= state->segments &&
                       state->segments <= sum.held;
    if (sum.sees_tensors) {
        sum.live = gp_max(sum.live, state->segments); /* a snapshot's live bytes are its tensors */
        sum.tensors = state->tensors;
        sum.cached = state->segments - state->tensors;
        sum.other = sum.live - state->segments;
        if (state->for_tensor)
            sum.wanted = gp_min(state->for_tensor, refusal->size);
        if (refusal->api == GP_API_TENSOR || state->from_snapshot)
            sum.request = pytorch_segment_for(sum.wanted, state->expandable);
    }
    sum.need = sum.live - sum.cached + sum.wanted + sum.unseen;
    return sum;
}

/* The driver refuses just before free memory reaches 0, by no more than this. */
static uint64_t driver_margin(const struct gp_oom_sum *sum)
{
    return gp_min(64 * GP_MIB, sum->state->capacity / 16);
}

/* Free memory is read just after the refusal, and by then another process may have freed some. */
static bool was_freed_since(const struct gp_oom_sum *sum)
{
    return !sum->by_limit && !sum->state->from_snapshot &&
           sum->request + driver_margin(sum) < sum->state->available &&
           sum->need + sum->cached <= sum->bound;
}

static enum gp_cause cause_of(const struct gp_event *refusal, const struct gp_oom_sum *sum)
{
    /* Up to this much of what the ledger lacks is taken to be the process's own context. */
    uint64_t context = gp_min(gp_excess(sum->unseen, sum->state->group.others),
                              gp_min(GP_GIB, sum->state->capacity / 16));
    bool has_holes = sum->by_limit || sum->request > sum->state->available;
    /* The memory fraction that --compact sets can refuse a segment before the pool is asked. */
    bool has_asked = refusal->api != GP_API_TENSOR || sum->state->expandable;

    if (refusal->reason == GP_INJECTED)
        return GP_CAUSE_INJECTED;
    if (gp_oom_by_own_cap(sum))
        return sum->need <= gp_oom_room(sum) ? GP_CAUSE_CACHE_FRAGMENTATION : GP_CAUSE_LIMIT;
    if (was_freed_since(sum))
        return GP_CAUSE_OTHER_PROCESS;
    if (has_asked && has_holes && sum->live + sum->request + sum->unseen <= sum->bound)
        return GP_CAUSE_FRAGMENTATION;
    if (sum->sees_tensors && sum->need + (has_holes ? 0 : driver_margin(sum)) <= sum->bound)
        return GP_CAUSE_CACHE_FRAGMENTATION;
    if (sum->unseen > context && sum->need - sum->unseen + context <= sum->bound)
        return GP_CAUSE_OTHER_PROCESS;
    if (sum->state->cache && !sum->sees_tensors && sum->request + context <= sum->bound)
        return GP_CAUSE_CACHE;
    return sum->by_limit ? GP_CAUSE_LIMIT : GP_CAUSE_FULL;
}

/* Appends to an array of char that holds a string. */
#define APPEND(text, ...) snprintf((text) + strlen(text), sizeof(text) - strlen(text), __VA_ARGS__)

static void show_terms(struct gp_oom_explanation *out, const struct gp_oom_sum *sum)
{
    if (sum->sees_tensors)
        APPEND(out->arithmetic, "%s in tensors", GP_HUMAN(sum->tensors));
    else
        APPEND(out->arithmetic, "%s %s%s", GP_HUMAN(sum->live),
               sum->state->cache ? "live or cached by " : "live",
               gp_cache_names[sum->state->cache]);
    if (sum->other)
        APPEND(out->arithmetic, " + %s in other libraries", GP_HUMAN(sum->other));
    APPEND(out->arithmetic, " + %s requested", GP_HUMAN(sum->wanted));
    if (sum->unseen)
        APPEND(out->arithmetic, " + %s in %s", GP_HUMAN(sum->unseen),
               sum->by_group                          ? "the group's other members"
               : out->cause == GP_CAUSE_OTHER_PROCESS ? "other processes and the context"
                                                      : "the context or other processes");
    APPEND(out->arithmetic, " = %s", GP_HUMAN(sum->need));
}

/* Names what takes a need that fits over the bound. */
static void show_waste(struct gp_oom_explanation *out, const struct gp_oom_sum *sum)
{
    bool is_drivers =
        out->cause == GP_CAUSE_FRAGMENTATION && gp_oom_driver_pools_are_in_the_way(sum);
    uint64_t idle = is_drivers ? sum->state->driver_idle : gp_excess(sum->held, sum->live);
    uint64_t waste = sum->cached + (out->cause == GP_CAUSE_FRAGMENTATION ? idle : 0);
    uint64_t room = gp_oom_room(sum);
    const char *joint = waste > 0 ? ", and" : "; but";

    if (waste > 0 && out->cause == GP_CAUSE_CACHE_FRAGMENTATION)
        APPEND(out->arithmetic, "; but %s is held free in %s's cache", GP_HUMAN(waste),
               gp_cache_names[sum->state->cache]);
    else if (waste > 0)
        APPEND(out->arithmetic, "; but %s is held in pieces that cannot serve it%s",
               GP_HUMAN(waste), is_drivers ? ", by the driver's own pools" : "");
    if (sum->need + waste > room)
        return;
    if (sum->need - sum->wanted + sum->request + waste > room)
        APPEND(out->arithmetic, "%s the request takes a new segment of %s", joint,
               GP_HUMAN(sum->request));
    else
        APPEND(out->arithmetic, "%s rounding takes more than the %s that is left", joint,
               GP_HUMAN(room - sum->need - waste));
}

static const char *name_of_bound(const struct gp_oom_sum *sum)
{
    if (sum->state->host_pages)
        return sum->by_limit ? "the limit and the host pages," : "the device and the host pages,";
    if (sum->by_limit)
        return sum->by_group ? "the group's limit of" : "the limit of";
    return sum->state->from_snapshot ? "the job's reserved and free" : "the device's";
}

static void show_arithmetic(struct gp_oom_explanation *out, const struct gp_oom_sum *sum)
{
    const char *bound = name_of_bound(sum);

    if (out->cause == GP_CAUSE_INJECTED) {
        APPEND(out->arithmetic, "the flags asked for it, whatever memory there was");
        return;
    }
    show_terms(out, sum);
    if (out->cause == GP_CAUSE_FRAGMENTATION || out->cause == GP_CAUSE_CACHE_FRAGMENTATION) {
        APPEND(out->arithmetic, ", within %s %s",
               gp_oom_by_own_cap(sum) ? "what the job's own cap has allowed," : bound,
               GP_HUMAN(gp_oom_room(sum)));
        show_waste(out, sum);
    } else if (gp_oom_by_own_cap(sum)) {
        APPEND(out->arithmetic,
               "; the driver had %s free, so the job's own cap must have refused it",
               GP_HUMAN(sum->state->available));
    } else if (sum->need > sum->bound) {
        APPEND(out->arithmetic, ", which is %s over %s %s", GP_HUMAN(sum->need - sum->bound), bound,
               GP_HUMAN(sum->bound));
    } else if (sum->by_group) {
        APPEND(out->arithmetic, " of %s %s; the rest was claimed by another member at that moment",
               bound, GP_HUMAN(sum->bound));
    } else {
        APPEND(out->arithmetic, " of %s %s, %s", bound, GP_HUMAN(sum->bound),
               was_freed_since(sum) ? "just after the refusal; so the rest was freed only then"
                                    : "and the driver did not give out the rest");
    }
}

static void show_live(struct gp_oom_explanation *out, const struct gp_oom_sum *sum)
{
    for (int route = 0; route < GP_ROUTES; route++)
        if (sum->state->live[route])
            APPEND(out->live, "%s%s %s", *out->live ? ", " : "", GP_HUMAN(sum->state->live[route]),
                   gp_route_names[route]);
    if (!*out->live)
        APPEND(out->live, "nothing");
    if (sum->sees_tensors)
        APPEND(out->split, "%s in tensors, %s cached by %s", GP_HUMAN(sum->tensors),
               GP_HUMAN(sum->cached), gp_cache_names[sum->state->cache]);
    if (sum->sees_tensors && !sum->state->from_snapshot)
        APPEND(out->split, ", %s in other libraries", GP_HUMAN(sum->other));
}

static void show_members(struct gp_oom_explanation *out, const struct gp_group_state *group)
{
    size_t named = gp_min(group->holders, GP_COUNT(group->largest));

    for (size_t i = 0; i < named; i++)
        APPEND(out->members, "%sprocess %d (%s) held %s", i ? ", " : "", group->largest[i].pid,
               group->largest[i].command, GP_HUMAN(group->largest[i].held));
    if (group->holders > named)
        APPEND(out->members, ", and %" PRIu64 " more held less", group->holders - named);
}

static bool could_spill(const struct gp_event *refusal, const struct gp_oom_sum *sum)
{
    return sum->is_for_pool && refusal->reason != GP_INJECTED && !gp_oom_by_own_cap(sum);
}

/* Pages that are used in part count as they were seen, or else as a fiftieth of the live bytes. */
static uint64_t least_spill(const struct gp_oom_sum *sum, const struct gp_flags *flags)
{
    uint64_t page = flags->compact ? flags->page : GP_COMPACT_PAGE;
    uint64_t held = flags->compact ? gp_max(sum->held, sum->live) : sum->live + sum->live / 50;
    uint64_t unusable =
        sum->unseen + sum->state->driver_idle + (sum->by_limit ? 0 : driver_margin(sum));
    uint64_t lacking = gp_excess(held + unusable + gp_round_up(sum->request, page), sum->bound);

    return gp_min(sum->state->host_pages + gp_round_up(gp_max(lacking, 1), page), GP_SIZE_MAX);
}

static bool host_has_room(const struct gp_oom_state *state, uint64_t spill)
{
    return !state->host_room || spill - state->host_pages <= state->host_room;
}

static const char *headline_of(enum gp_cause cause, const struct gp_oom_sum *sum)
{
    if (cause == GP_CAUSE_FULL && sum->state->from_snapshot)
        return "the device, or the job's limit, is truly full";
    if (cause == GP_CAUSE_OTHER_PROCESS && was_freed_since(sum))
        return "another process held the memory";
    if (cause == GP_CAUSE_CACHE_FRAGMENTATION && sum->cached == 0)
        return "rounding by the framework's cache";
    return causes[cause].headline;
}

struct gp_oom_explanation gp_oom_explain(const struct gp_event *refusal,
                                         const struct gp_flags *flags)
{
    struct gp_oom_sum sum = sum_of(refusal);
    enum gp_cause cause = cause_of(refusal, &sum);
    uint64_t spill = least_spill(&sum, flags);
    struct gp_oom_explanation explanation = {cause,
                                             causes[cause].name,
                                             headline_of(cause, &sum),
                                             .sees_tensors = sum.sees_tensors,
                                             .tensors = sum.tensors,
                                             .cached = sum.cached,
                                             .other = sum.other};

    if (could_spill(refusal, &sum) && spill > flags->spill && host_has_room(sum.state, spill))
        explanation.least_spill = spill;
    explanation.spill_replaces =
        flags->stream_ordered && !flags->compact ? ", in place of --own-tensors" : "";
    show_live(&explanation, &sum);
    show_arithmetic(&explanation, &sum);
    show_members(&explanation, &sum.state->group);
    gp_oom_advise(&explanation, &sum, flags);
    return explanation;
}
