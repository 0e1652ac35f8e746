#include "tuning/remedies.h"

#include "analysis/own_tensors.h"
#include "flags/value.h"
#include "trace/oom_cause.h"
#include "tuning/workers.h"

#include <stdlib.h>

#define STITCHED "use_virtual_memory_auto_growth=true allocator_strategy=auto_growth"

static const char least_growth[] =
    "auto_growth_chunk_size_in_mb=0 small_pool_auto_growth_chunk_size_in_mb=0 "
    "large_pool_auto_growth_chunk_size_in_mb=0 "
    "small_pool_pre_alloc_in_mb=0 large_pool_pre_alloc_in_mb=0 allocator_strategy=auto_growth";

/* What is tried, the mildest first. */
static const char *const remedies[] = {
    least_growth,
    "allocator_strategy=caching",
    "reserve_mb=0",
    "free_when_no_cache_hit=true",
    "small_pool_size_in_mb=1 small_pool_auto_growth_chunk_size_in_mb=2",
    STITCHED,
    (STITCHED " stitch_page_mb=2"),
    "stitch_page_mb=2",
    "allocator_strategy=passthrough reserve_mb=0",
};

#define LIMIT_FLAG "gpu_memory_limit_mb"

static void add_limit(struct cli_candidates *candidates, int device, uint64_t need)
{
    struct gp_flags flags = candidates->reader->flags;
    struct gp_text limits = {0};

    need = gp_min(gp_round_up(need, GP_MIB), GP_SIZE_MAX);
    struct gp_limit old = flags.limits[device];
    for (struct gp_limit *limit = flags.limits; limit < flags.limits + GP_MAX_DEVICES; limit++)
        if (limit->bytes == old.bytes && limit->percent == old.percent)
            *limit = (struct gp_limit){.bytes = need};
    gp_value_print(&limits, &flags, gp_flag_named(LIMIT_FLAG));
    cli_candidates_add(candidates, LIMIT_FLAG "=%s", gp_text_string(&limits));
    gp_text_destroy(&limits);
}

/* Tries limits from one that needs all free pool memory to be usable, to one that needs none. */
static void add_higher_limits(struct cli_candidates *candidates, const struct gp_refusal *refusal)
{
    const struct gp_flags *flags = &candidates->reader->flags;
    uint64_t unit = flags->stitched || flags->stream_ordered ? flags->page : flags->alignment;
    uint64_t overhead = flags->overhead == GP_UNLIMITED ? 0 : flags->overhead;
    uint64_t live = gp_oom_state_live(&refusal->oom_state),
             slack = gp_excess(refusal->oom_state.reserved, live);

    for (int quarters = 0; quarters <= 4; quarters++) {
        uint64_t need = live + slack * quarters / 4 + gp_round_up(refusal->event.size, unit);
        if (need > refusal->oom_state.limit)
            add_limit(candidates, refusal->event.device, need + overhead);
    }
}

static void add_candidates(struct cli_candidates *candidates, const struct gp_refusal *refusal,
                           const struct gp_oom_explanation *why)
{
    /* A snapshot's requests reach a pool only under --own-tensors, whose pool is stitched. */
    if (refusal->oom_state.from_snapshot) {
        if (why->own_tensors_fits) {
            cli_candidates_add(candidates, STITCHED);
            cli_candidates_add(candidates, STITCHED " stitch_page_mb=2");
        }
        return;
    }
    /* No pool flag reaches what is free inside a framework's cache. */
    bool could_pool_help = !why->sees_tensors || why->cause == GP_CAUSE_FRAGMENTATION ||
                           why->cause == GP_CAUSE_OTHER_PROCESS;
    for (size_t i = 0; could_pool_help && i < GP_COUNT(remedies); i++)
        cli_candidates_add(candidates, "%s", remedies[i]);
    if (refusal->event.reason == GP_OVER_LIMIT &&
        !gp_oom_state_is_bound_by_group(&refusal->oom_state))
        add_higher_limits(candidates, refusal);
}

/* The most that the process could have held then, beside the other processes. */
static uint64_t room_at(const struct gp_oom_state *oom_state)
{
    const struct gp_group_state *group = &oom_state->group;
    uint64_t managed = oom_state->live[GP_MANAGED];
    uint64_t room = gp_excess(oom_state->reserved, managed) + oom_state->available;

    return group->name[0] ? gp_min(room, gp_excess(group->limit, group->others + managed)) : room;
}

/* Prints any error and returns false. */
static bool replay_up_to(struct cli_candidates *candidates, struct cli_refused_job *job,
                         const struct gp_refusal *refusal)
{
    const struct gp_oom_state *oom_state = &refusal->oom_state;
    bool retries_tensor = candidates->mode != CLI_AS_RECORDED && oom_state->for_tensor;
    struct gp_replay_setup setup = {
        .capacity = candidates->reader->has_pool ? 0 : oom_state->capacity,
        .retry = {retries_tensor ? refusal->event.seq : refusal->attempt_seq, refusal->event.device,
                  room_at(oom_state), refusal->peak_reserved},
    };

    if (!job->parsed && !(job->parsed = cli_parse_again(job->reader)))
        return false;
    cli_candidates_run(candidates, job->parsed, setup, NULL);
    return true;
}

/* Whether `settings` only add to the earlier ones, or are a still higher limit. */
static bool is_redundant(const char *settings, const char *earlier)
{
    return *earlier && (strstr(settings, earlier) || strstr(earlier, LIMIT_FLAG));
}

/* A candidate that changes nothing is the recording itself. */
static json_t *list_remedies(const struct cli_candidates *candidates)
{
    json_t *found = json_array();
    const char *last = "";

    for (size_t i = 0; i < candidates->count; i++) {
        const struct cli_candidate *candidate = candidates->all[i];
        bool is_new = (*candidate->settings || !candidates->reader->has_pool) &&
                      !is_redundant(candidate->settings, last);
        if (candidate->result->retry_served && is_new) {
            json_array_append_new(found, cli_candidate_settings(candidate));
            last = candidate->settings;
        }
    }
    return found;
}

/* No one call asked for the tensor, so there is none to replay. */
static json_t *remedies_by_arithmetic(struct cli_candidates *candidates, int device,
                                      const struct gp_oom_explanation *why)
{
    json_t *found = json_array();

    if (why->least_limit)
        add_limit(candidates, device, why->least_limit);
    if (candidates->count > 0 && *candidates->all[0]->settings)
        json_array_append_new(found, cli_candidate_settings(candidates->all[0]));
    return found;
}

json_t *cli_remedies(struct cli_refused_job *job, const struct gp_refusal *refusal)
{
    struct gp_oom_explanation why = gp_oom_explain(&refusal->event, &job->reader->flags);
    struct cli_candidates candidates = {job->reader, .chosen = job->chosen};
    json_t *found = NULL;

    if (refusal->event.api == GP_API_TENSOR) {
        found = remedies_by_arithmetic(&candidates, refusal->event.device, &why);
    } else {
        add_candidates(&candidates, refusal, &why);
        if (replay_up_to(&candidates, job, refusal))
            found = list_remedies(&candidates);
    }
    cli_candidates_destroy(&candidates);
    return found;
}

static json_t *options_for(const struct cli_candidate *candidate, enum cli_mode mode)
{
    json_t *settings = cli_candidate_settings(candidate), *value;
    struct gp_text text = {0};
    const char *name;

    gp_text_put(&text, cli_mode_option(mode));
    json_object_foreach (settings, name, value) {
        char *option = cli_format(" --set %s=%s", name, json_string_value(value));
        gp_text_put(&text, option);
        free(option);
    }
    json_t *options = json_string(gp_text_string(&text));
    gp_text_destroy(&text);
    json_decref(settings);
    return options;
}

json_t *cli_mode_remedy(enum cli_mode mode, struct cli_refused_job *job,
                        const struct gp_refusal *refusal)
{
    const struct gp_event *event = &refusal->event;
    struct cli_candidates candidates = {job->reader, job->chosen, .mode = mode};

    /* The size of PyTorch's own cap is in no trace. */
    if (!event->oom_state || event->reason == GP_INJECTED ||
        (event->reason == GP_OVER_LIMIT && refusal->oom_state.limit == GP_UNLIMITED))
        return json_null();
    /* Paddle's own pool flags may be in no trace either, so its strategy is always named. */
    if (mode == CLI_MODE_OWN_TENSORS && gp_own_tensors_framework(job->reader) == GP_CACHE_PADDLE) {
        cli_candidates_add(&candidates, "allocator_strategy=caching");
        cli_candidates_add(&candidates, STITCHED " stitch_page_mb=2");
    } else {
        cli_candidates_add(&candidates, "%s", "");
        cli_candidates_add(&candidates, "stitch_page_mb=2");
    }
    json_t *remedy = replay_up_to(&candidates, job, refusal)
                         ? json_pack("{s:b, s:n, s:n}", "served", false, "flags", "options")
                         : NULL;
    for (size_t i = 0; remedy && i < candidates.count; i++) {
        const struct cli_candidate *candidate = candidates.all[i];
        if (candidate->result->retry_served) {
            json_object_update_new(remedy, json_pack("{s:b, s:o, s:o}", "served", true, "flags",
                                                     cli_candidate_settings(candidate), "options",
                                                     options_for(candidate, mode)));
            break;
        }
    }
    cli_candidates_destroy(&candidates);
    return remedy;
}

void cli_print_mode_remedy(const json_t *remedy)
{
    if (json_is_true(json_object_get(remedy, "served")))
        printf("  A replay of the tensors gets past that request with: %s\n",
               gp_json_text(remedy, "options"));
    else if (json_is_object(remedy))
        puts("  A replay of the tensors shows that taking them over would not have been enough.");
}

static void print_settings(json_t *settings, bool needs_own_tensors)
{
    const char *name;
    json_t *value;

    fputs(needs_own_tensors            ? "    --own-tensors"
          : json_object_size(settings) ? "   "
                                       : "    growpool's defaults",
          stdout);
    json_object_foreach (settings, name, value)
        printf(strchr(json_string_value(value), '*') ? " --set '%s=%s'" : " --set %s=%s", name,
               json_string_value(value));
    puts(json_object_get(settings, LIMIT_FLAG) ? "  (a lower bound)" : "");
}

void cli_print_remedies(const json_t *found, const struct gp_refusal *refusal)
{
    bool was_replayed = refusal->event.api != GP_API_TENSOR;
    json_t *settings;
    size_t i;

    if (json_array_size(found) == 0) {
        if (was_replayed)
            puts("  A replay finds no flags under which it would have succeeded.");
        return;
    }
    puts(was_replayed ? "  A replay up to that request serves it with any one of these:"
                      : "  There is room for that request with:");
    json_array_foreach (found, i, settings)
        print_settings(settings, refusal->oom_state.from_snapshot);
    puts("  What the job needs after that request is unknown, and may be more.");
}
