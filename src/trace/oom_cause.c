#include "trace/oom_cause.h"

#include "base/message.h"

#include <stdio.h>

static const struct {
    const char *name, *headline, *advice;
} causes[] = {
    [GP_CAUSE_LIMIT] = {"over_limit", "over the limit",
                        "raise gpu_memory_limit_mb, or make the job smaller"},
    [GP_CAUSE_OTHER_PROCESS] =
        {"other_process", "another process holds the memory",
         "nvidia-smi and `growpool top` show which; reserve_mb takes the memory at the start"},
    [GP_CAUSE_FRAGMENTATION] = {"fragmentation", "fragmentation",
                                "use_virtual_memory_auto_growth=1 with stitch_page_mb=2 joins free "
                                "pieces to serve any size"},
    [GP_CAUSE_FULL] = {"device_full", "the device is truly full",
                       "make the job smaller, or use a larger device"},
    [GP_CAUSE_CACHE] = {"framework_cache",
                        "held by a framework's cache, whose contents cannot be seen",
                        "`growpool run --own-tensors` holds only what the tensors need, and shows "
                        "how much that is"},
    [GP_CAUSE_INJECTED] = {"injected", "an injected failure",
                           "unset fail_nth and fail_probability"},
};

/* The terms of the sum. Managed memory counts towards the limit, but need not be on the device. */
struct sum {
    uint64_t request, live, held;
    uint64_t bound;  /* the limit, or else the device's capacity */
    uint64_t unseen; /* on the device, but not in the ledger */
    bool by_limit;
};

static struct sum sum_of(const struct gp_event *refusal)
{
    const struct gp_oom_state *oom_state = refusal->oom_state;
    bool by_limit = refusal->reason == GP_OVER_LIMIT;
    uint64_t elsewhere = by_limit ? 0 : oom_state->live[GP_MANAGED];
    struct sum sum = {refusal->size, .held = gp_excess(oom_state->reserved, elsewhere),
                      .bound = by_limit ? oom_state->limit : oom_state->capacity,
                      .by_limit = by_limit};

    sum.live = gp_oom_state_live(oom_state) - elsewhere;
    sum.unseen = by_limit ? 0 : gp_excess(oom_state->capacity, oom_state->available + sum.held);
    return sum;
}

static enum gp_cause cause_of(const struct gp_event *refusal, const struct sum *sum)
{
    /* Up to this much of what the ledger lacks is taken to be the process's own context. */
    uint64_t context = gp_min(sum->unseen, gp_min(GP_GIB, refusal->oom_state->capacity / 16));
    uint64_t need = sum->live + sum->request;

    if (refusal->reason == GP_INJECTED)
        return GP_CAUSE_INJECTED;
    if (sum->bound == GP_UNLIMITED)
        return GP_CAUSE_LIMIT;
    /* The driver refuses just before free memory reaches 0, which is not fragmentation. */
    bool has_holes = sum->by_limit || sum->request > refusal->oom_state->available;
    if (has_holes && need + sum->unseen <= sum->bound)
        return GP_CAUSE_FRAGMENTATION;
    if (sum->unseen > context && need + context <= sum->bound)
        return GP_CAUSE_OTHER_PROCESS;
    if (refusal->oom_state->cache && sum->request + context <= sum->bound)
        return GP_CAUSE_CACHE;
    return sum->by_limit ? GP_CAUSE_LIMIT : GP_CAUSE_FULL;
}

/* Whether the request would still not fit if the shim's own pools wasted nothing. */
static bool driver_pools_are_in_the_way(const struct gp_oom_state *oom_state, const struct sum *sum)
{
    return sum->live + sum->request + sum->unseen + oom_state->driver_idle > sum->bound;
}

static void show_arithmetic(struct gp_oom_explanation *explanation,
                            const struct gp_oom_state *oom_state, const struct sum *sum)
{
    char *text = explanation->arithmetic, terms[160];
    size_t room = sizeof explanation->arithmetic;
    const char *bound = sum->by_limit ? "the limit of" : "the device's";
    uint64_t total = sum->live + sum->request + sum->unseen;
    bool is_drivers = driver_pools_are_in_the_way(oom_state, sum);

    int length = snprintf(terms, sizeof terms, "%s %s%s + %s requested", GP_HUMAN(sum->live),
                          oom_state->cache ? "live or cached by " : "live",
                          gp_cache_names[oom_state->cache], GP_HUMAN(sum->request));
    if (sum->unseen)
        snprintf(terms + length, sizeof terms - length, " + %s in %s", GP_HUMAN(sum->unseen),
                 explanation->cause == GP_CAUSE_OTHER_PROCESS ? "other processes and the context"
                                                              : "the context or other processes");

    if (explanation->cause == GP_CAUSE_INJECTED)
        snprintf(text, room, "the flags asked for it, whatever memory there was");
    else if (sum->bound == GP_UNLIMITED)
        snprintf(text, room,
                 "%s = %s; the driver had %s free, so the job's own cap must have refused it",
                 terms, GP_HUMAN(total), GP_HUMAN(oom_state->available));
    else if (explanation->cause == GP_CAUSE_FRAGMENTATION)
        snprintf(text, room,
                 "%s = %s, within %s %s; but %s is held in pieces that cannot serve it%s", terms,
                 GP_HUMAN(total), bound, GP_HUMAN(sum->bound),
                 GP_HUMAN(is_drivers ? oom_state->driver_idle : gp_excess(sum->held, sum->live)),
                 is_drivers ? ", by the driver's own pools" : "");
    else if (total > sum->bound)
        snprintf(text, room, "%s = %s, which is %s over %s %s", terms, GP_HUMAN(total),
                 GP_HUMAN(total - sum->bound), bound, GP_HUMAN(sum->bound));
    else
        snprintf(text, room, "%s = %s of %s %s, and the driver did not give out the rest", terms,
                 GP_HUMAN(total), bound, GP_HUMAN(sum->bound));
}

static void list_routes(struct gp_oom_explanation *explanation,
                        const struct gp_oom_state *oom_state)
{
    size_t length = 0;

    for (int route = 0; route < GP_ROUTES; route++)
        if (oom_state->live[route])
            length += snprintf(explanation->live + length, sizeof explanation->live - length,
                               "%s%s %s", length ? ", " : "", GP_HUMAN(oom_state->live[route]),
                               gp_route_names[route]);
}

static const char *advice_on_fragmentation(const struct gp_oom_state *oom_state,
                                           const struct sum *sum, const struct gp_flags *flags)
{
    bool has_small_pages = flags->page <= 2 * GP_MIB;

    if (driver_pools_are_in_the_way(oom_state, sum) || (flags->stitched && has_small_pages))
        return causes[sum->by_limit ? GP_CAUSE_LIMIT : GP_CAUSE_FULL].advice;
    if (flags->stitched)
        return "stitch_page_mb=2 leaves less unused in each page";
    if (has_small_pages)
        return "use_virtual_memory_auto_growth=1 joins free pieces to serve any size";
    return causes[GP_CAUSE_FRAGMENTATION].advice;
}

/* It never names a setting that the job had already. */
static const char *advice_on(enum gp_cause cause, const struct gp_oom_state *oom_state,
                             const struct sum *sum, const struct gp_flags *flags)
{
    if (cause == GP_CAUSE_FRAGMENTATION)
        return advice_on_fragmentation(oom_state, sum, flags);
    if (cause == GP_CAUSE_OTHER_PROCESS && flags->reserve)
        return "nvidia-smi and `growpool top` show which";
    if (cause == GP_CAUSE_CACHE && oom_state->cache == GP_CACHE_CUPY)
        return "cupy.cuda.set_allocator(None) holds only what the arrays need, and shows how much "
               "that is";
    if (cause == GP_CAUSE_LIMIT && sum->bound == GP_UNLIMITED)
        return "raise the fraction in set_per_process_memory_fraction(), or make the job smaller";
    return causes[cause].advice;
}

struct gp_oom_explanation gp_oom_explain(const struct gp_event *refusal,
                                         const struct gp_flags *flags)
{
    struct sum sum = sum_of(refusal);
    enum gp_cause cause = cause_of(refusal, &sum);
    struct gp_oom_explanation explanation = {cause, causes[cause].name, causes[cause].headline,
                                             advice_on(cause, refusal->oom_state, &sum, flags),
                                             .live = "nothing"};

    list_routes(&explanation, refusal->oom_state);
    show_arithmetic(&explanation, refusal->oom_state, &sum);
    return explanation;
}
