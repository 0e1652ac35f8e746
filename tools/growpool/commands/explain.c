#include "tuning/candidates.h"

#include "analysis/refusals.h"
#include "base/clock.h"
#include "flags/value.h"
#include "trace/oom_cause.h"

#include <inttypes.h>
#include <stdlib.h>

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
    "use_virtual_memory_auto_growth=true allocator_strategy=auto_growth",
    "use_virtual_memory_auto_growth=true allocator_strategy=auto_growth stitch_page_mb=2",
    "stitch_page_mb=2",
    "allocator_strategy=passthrough reserve_mb=0",
};

#define LIMIT_FLAG "gpu_memory_limit_mb"

static void add_limit(struct cli_candidates *candidates, int device, uint64_t need)
{
    struct gp_flags flags = candidates->reader->flags;
    struct gp_text limits = {0};

    need += flags.overhead == GP_UNLIMITED ? 0 : flags.overhead;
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
    uint64_t live = gp_oom_state_live(&refusal->oom_state),
             slack = gp_excess(refusal->oom_state.reserved, live);

    for (int quarters = 0; quarters <= 4; quarters++) {
        uint64_t need = live + slack * quarters / 4 + gp_round_up(refusal->event.size, unit);
        if (need > refusal->oom_state.limit)
            add_limit(candidates, refusal->event.device, need);
    }
}

static bool try_remedies(struct cli_candidates *candidates, const struct gp_refusal *refusal)
{
    const struct gp_oom_state *oom_state = &refusal->oom_state;
    struct gp_replay_setup setup = {
        .capacity = candidates->reader->has_pool ? 0 : oom_state->capacity,
        .retry = {refusal->attempt_seq, refusal->event.device,
                  gp_excess(oom_state->reserved, oom_state->live[GP_MANAGED]) +
                      oom_state->available,
                  refusal->peak_reserved},
    };

    for (size_t i = 0; i < GP_COUNT(remedies); i++)
        cli_candidates_add(candidates, "%s", remedies[i]);
    if (refusal->event.reason == GP_OVER_LIMIT)
        add_higher_limits(candidates, refusal);
    return cli_candidates_run(candidates, setup);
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

static void print_remedies(const json_t *found)
{
    json_t *settings, *value;
    const char *name;
    size_t i;

    puts(json_array_size(found) ? "  A replay up to that request serves it with any one of these:"
                                : "  A replay finds no flags under which it would have succeeded.");
    json_array_foreach (found, i, settings) {
        fputs(json_object_size(settings) ? "   " : "    growpool's defaults", stdout);
        json_object_foreach (settings, name, value)
            printf(strchr(json_string_value(value), '*') ? " --set '%s=%s'" : " --set %s=%s", name,
                   json_string_value(value));
        putchar('\n');
    }
}

static json_t *request_json(const struct gp_refusal *refusal)
{
    const struct gp_event *event = &refusal->event;
    return json_pack("{s:I, s:i, s:I, s:s, s:s, s:I}", "line", (json_int_t)refusal->line, "device",
                     event->device, "size", (json_int_t)event->size, "api",
                     gp_api_names[event->api], "reason", gp_reason_names[event->reason], "time_ns",
                     (json_int_t)event->time_ns);
}

static json_t *refusal_json(const struct gp_reader *reader, const struct gp_refusal *refusal)
{
    const struct gp_oom_state *oom_state = &refusal->oom_state;
    json_t *object = request_json(refusal), *live = json_object();

    for (int route = 0; route < GP_ROUTES; route++)
        json_object_set_new(live, gp_route_names[route], cli_json_size(oom_state->live[route]));
    json_object_set_new(object, "recovered", json_boolean(!refusal->in_a_row));
    json_object_set_new(object, "live", live);
    json_object_set_new(object, "verdict", json_null());
    if (!refusal->event.oom_state)
        return object;

    struct gp_oom_explanation explanation = gp_oom_explain(&refusal->event, &reader->flags);
    json_object_update_new(object,
                           json_pack("{s:o, s:o, s:o, s:o, s:o, s:s?, s:s, s:s, s:s}", "capacity",
                                     cli_json_size(oom_state->capacity), "limit",
                                     cli_json_size(oom_state->limit), "available",
                                     cli_json_size(oom_state->available), "reserved",
                                     cli_json_size(oom_state->reserved), "largest_hole",
                                     cli_json_size(oom_state->largest_hole), "cache",
                                     oom_state->cache ? gp_cache_names[oom_state->cache] : NULL,
                                     "verdict", explanation.name, "arithmetic",
                                     explanation.arithmetic, "advice", explanation.advice));
    return object;
}

static void print_request(const char *label, const struct gp_reader *reader,
                          const struct gp_refusal *refusal)
{
    const struct gp_event *event = &refusal->event;

    printf("%s%s (%" PRIu64 " bytes) on device %d%s%s", label, GP_HUMAN(event->size), event->size,
           event->device, event->api ? " by " : "", gp_api_names[event->api]);
    if (reader->has_pool)
        printf(", %.3f s into the job", (double)event->time_ns / GP_NS_PER_S);
    if (!reader->is_dump && strcmp(reader->format, GP_SNAPSHOT_FORMAT) != 0)
        printf(", line %" PRIu64, refusal->line);
    putchar('\n');
}

/* Such a dump cannot show whether the job recovered. */
static bool ends_at_refusal(const struct gp_reader *reader)
{
    return reader->is_dump && strcmp(gp_json_text(reader->header, "occasion"), "refusal") == 0;
}

static void print_refusal(const struct gp_reader *reader, const struct gp_refusal *refusal)
{
    const struct gp_oom_state *oom_state = &refusal->oom_state;

    puts(ends_at_refusal(reader) ? "The last refusal, at which this dump was written:"
         : refusal->in_a_row     ? "The last refusal, after which the job allocated nothing more:"
                                 : "The last refusal, which the job recovered from:");
    print_request("  request       ", reader, refusal);
    if (!refusal->event.oom_state) {
        printf("  live          %s\n", GP_HUMAN(oom_state->live[GP_PLAIN]));
        return;
    }
    struct gp_oom_explanation explanation = gp_oom_explain(&refusal->event, &reader->flags);
    printf("  live          %s\n", explanation.live);
    if (reader->has_chunks)
        printf("  reserved      %s, and the driver had %s free\n  largest hole  %s\n",
               GP_HUMAN(oom_state->reserved), GP_HUMAN(oom_state->available),
               GP_HUMAN(oom_state->largest_hole));
    printf("  verdict       %s\n                %s\n  advice        %s\n", explanation.headline,
           explanation.arithmetic, explanation.advice);
}

static void report(const struct gp_refusals *refusals, const struct gp_refusal *last,
                   json_t *result)
{
    const struct gp_reader *reader = refusals->reader;
    uint64_t recovered = gp_refusals_recovered(refusals);
    json_t *earlier = json_array();

    if (!result && !last)
        cli_line("%s: no request was refused", reader->path);
    else if (!result)
        cli_line("%s: %" PRIu64 " request(s) were refused; the job %s from %" PRIu64, reader->path,
                 refusals->count, ends_at_refusal(reader) ? "had so far recovered" : "recovered",
                 recovered);
    for (size_t i = 0; last && i < GP_EARLIER_REFUSALS && refusals->earliest[i].line; i++) {
        const struct gp_refusal *each = &refusals->earliest[i],
                                *final = &refusals->last[each->event.device];
        if (each->event.seq == last->event.seq ||
            (final->in_a_row && each->event.seq >= final->run_seq))
            continue;
        json_array_append_new(earlier, request_json(each));
        if (!result)
            print_request("  recovered from ", reader, each);
    }
    json_object_update_new(
        result, json_pack("{s:I, s:I, s:o, s:o, s:n}", "refusals", (json_int_t)refusals->count,
                          "recovered", (json_int_t)recovered, "earlier", earlier, "last_refusal",
                          last ? refusal_json(reader, last) : json_null(), "remedies"));
    if (!result && last)
        print_refusal(reader, last);
}

static void report_no_history(const struct gp_reader *reader, json_t *result)
{
    if (result)
        json_object_update_new(result,
                               json_pack("{s:n, s:n, s:[], s:n, s:n}", "refusals", "recovered",
                                         "earlier", "last_refusal", "remedies"));
    else
        cli_line("%s: it has no history, so it cannot tell whether a request was refused",
                 reader->path);
}

static bool take(void *refusals, const struct gp_event *event)
{
    return gp_refusals_feed(refusals, event);
}

static void note_caveats(const struct gp_reader *reader, const struct gp_refusal *last,
                         json_t *result)
{
    const struct gp_oom_state *oom_state = &last->oom_state;

    if (ends_at_refusal(reader))
        cli_note(reader, result,
                 "it does not tell whether the job went on; the dump from its exit does");
    if (!last->event.oom_state)
        return;
    if (!reader->has_chunks)
        cli_note(
            reader, result,
            "the log has only requests, so its allocator is taken to have held all of --capacity. "
            "Another process, or a cap on that allocator, would look the same");
    if (last->event.reason == GP_OVER_LIMIT && reader->has_pool &&
        last->event.size >
            oom_state->available + gp_excess(oom_state->reserved, gp_oom_state_live(oom_state)))
        cli_note(
            reader, result,
            "a higher limit would not have been enough: the device had only %s free, and %s of "
            "it was held by other processes and the context",
            GP_HUMAN(oom_state->available),
            GP_HUMAN(gp_excess(oom_state->capacity, oom_state->available + oom_state->reserved)));
}

/* Prints an error and returns false if the input cannot be read again. */
static bool advise(const struct cli_request *request, struct gp_reader *reader,
                   const struct gp_refusal *last, json_t *result)
{
    struct cli_candidates candidates = {reader, .chosen = &request->flags};
    bool readable = true;

    if (reader->is_dump) {
        cli_note(reader, result,
                 "only a trace can be replayed to find flags that would have helped");
    } else if (!last->event.oom_state) {
        cli_note(
            reader, result,
            "a verdict needs the device's memory, which the log does not record; give --capacity");
    } else if (last->event.reason == GP_OVER_LIMIT && !reader->has_pool) {
        cli_note(reader, result, "the snapshot does not record that cap, so no flags were tried");
    } else if (last->event.reason != GP_INJECTED && last->attempt_seq &&
               (readable = try_remedies(&candidates, last))) {
        json_t *found = list_remedies(&candidates);
        if (!result)
            print_remedies(found);
        json_object_set_new(result, "remedies", found);
    }
    cli_candidates_destroy(&candidates);
    note_caveats(reader, last, result);
    return readable;
}

static int explain_one(const struct cli_trace *trace)
{
    const struct cli_request *request = trace->request;
    struct gp_reader *reader = trace->reader;
    json_t *result = trace->result;
    struct gp_refusals *refusals = cli_check_alloc(calloc(1, sizeof *refusals));
    int status = CLI_TROUBLE;

    refusals->reader = reader;
    refusals->capacity = cli_size(request, CLI_CAPACITY);
    if (reader->is_dump && gp_refusals_read_dump(refusals, reader) != GP_OK) {
        gp_say("%s", reader->input.error->text);
    } else if (reader->is_dump || cli_stream(reader, take, refusals)) {
        const struct gp_refusal *last = gp_refusals_last(refusals);
        if (gp_reader_lacks_history(reader))
            report_no_history(reader, result);
        else
            report(refusals, last, result);
        if (!last || advise(request, reader, last, result))
            status = last && last->in_a_row ? CLI_FINDINGS : CLI_CLEAN;
    }
    gp_refusals_destroy(refusals);
    free(refusals);
    return status;
}

static int explain(struct cli_request *request)
{
    return cli_each_trace(request, explain_one, NULL);
}

const struct cli_verb cli_explain = {
    .name = "explain",
    .summary = "say why a job ran out of memory",
    .operands = CLI_TRACES_OR_DUMPS,
    .rereads = true,
    .options = CLI_TAKES(CLI_CAPACITY) | CLI_PROCESS_OPTIONS | CLI_TAKES(CLI_JSON),
    .details = "Tells the refusals that the job recovered from apart from the last one. For that\n"
               "one it gives the request, what was live, and a verdict with its arithmetic. From\n"
               "a trace it then finds, by replay, flags that would have served it. It exits with\n"
               "1 if the job did not recover.\n",
    .examples = "  growpool run --limit 10GB --dump oom.json -- python train.py\n"
                "  growpool explain oom.json\n",
    .run = explain,
};
