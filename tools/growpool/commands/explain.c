#include "input/refusal_sites.h"
#include "render/sites.h"
#include "render/spill.h"
#include "tuning/remedies.h"

#include "analysis/refusals.h"
#include "base/clock.h"
#include "trace/oom_cause.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAX_HOLDER_ROWS 5

static json_t *request_json(const struct gp_refusal *refusal)
{
    const struct gp_event *event = &refusal->event;
    return json_pack("{s:I, s:i, s:I, s:s, s:s, s:I}", "line", (json_int_t)refusal->line, "device",
                     event->device, "size", (json_int_t)event->size, "api",
                     gp_api_names[event->api], "reason", gp_reason_names[event->reason], "time_ns",
                     (json_int_t)event->time_ns);
}

static json_t *cache_json(const struct gp_oom_state *oom_state,
                          const struct gp_oom_explanation *why)
{
    const char *fragmented = why->cause == GP_CAUSE_CACHE_FRAGMENTATION ? "cache"
                             : why->cause == GP_CAUSE_FRAGMENTATION     ? "pool"
                                                                        : NULL;
    json_t *object = json_pack("{s:s?}", "fragmented", fragmented);

    if (why->sees_tensors)
        json_object_update_new(
            object,
            json_pack("{s:o, s:o, s:o, s:o, s:o, s:b}", "tensors", cli_json_size(why->tensors),
                      "cached", cli_json_size(why->cached), "other", cli_json_size(why->other),
                      "segments", cli_json_size(oom_state->segments), "for_tensor",
                      oom_state->for_tensor ? cli_json_size(oom_state->for_tensor) : json_null(),
                      "expandable", oom_state->expandable));
    return object;
}

static json_t *group_json(const struct gp_group_state *group)
{
    json_t *largest = json_array();

    for (size_t i = 0; i < gp_min(group->holders, GP_COUNT(group->largest)); i++)
        json_array_append_new(largest,
                              json_pack("{s:i, s:o, s:o}", "pid", group->largest[i].pid, "held",
                                        cli_json_size(group->largest[i].held), "command",
                                        cli_json_string(group->largest[i].command)));
    return json_pack("{s:s, s:o, s:o, s:o, s:o}", "name", group->name, "limit",
                     cli_json_size(group->limit), "others", cli_json_size(group->others), "holders",
                     cli_json_size(group->holders), "largest", largest);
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
    json_object_set_new(object, "least_spill",
                        explanation.least_spill ? cli_json_size(explanation.least_spill)
                                                : json_null());
    json_object_update_new(object, cache_json(oom_state, &explanation));
    if (oom_state->group.name[0])
        json_object_set_new(object, "group", group_json(&oom_state->group));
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
    if (explanation.sees_tensors)
        printf("  %-14s%s\n", oom_state->from_snapshot ? "cache" : "of which", explanation.split);
    if (reader->has_chunks)
        printf("  reserved      %s, and the driver had %s free\n  largest hole  %s\n",
               GP_HUMAN(oom_state->reserved), GP_HUMAN(oom_state->available),
               GP_HUMAN(oom_state->largest_hole));
    if (*explanation.members)
        cli_line("  group         in %s, %s", oom_state->group.name, explanation.members);
    printf("  verdict       %s\n                %s\n  advice        %s\n", explanation.headline,
           explanation.arithmetic, explanation.advice);
    if (explanation.least_spill)
        printf("  spill         --spill %" PRIu64
               "MB would have served it from host memory, slowly%s; later requests may need more\n",
               explanation.least_spill / GP_MIB, explanation.spill_replaces);
}

static void print_rows(const char *label, const json_t *rows, const char *bytes_key)
{
    for (size_t i = 0; i < gp_min(json_array_size(rows), MAX_HOLDER_ROWS); i++) {
        const json_t *site = json_array_get(rows, i);
        cli_line("  %-14s%11s  %s%s", i ? "" : label, GP_HUMAN(gp_json_size(site, bytes_key, 0)),
                 gp_json_text(site, "name"), gp_json_text(site, "calls"));
    }
}

static void print_sites(const json_t *sites)
{
    const json_t *asked_by = json_object_get(sites, "asked_by");

    if (asked_by)
        cli_line("  asked for by  %s%s", gp_json_text(asked_by, "name"),
                 gp_json_text(asked_by, "calls"));
    print_rows("held by", json_object_get(sites, "holders"), "bytes");
    print_rows("still growing", json_object_get(sites, "growing"), "growth");
}

/* Prints an error and returns false if the input cannot be read again. */
static bool report_sites(struct gp_reader *reader, const struct gp_refusal *last, json_t *result)
{
    json_t *sites = cli_refusal_sites(reader, last);
    if (!sites)
        return false;

    if (result)
        json_object_update(json_object_get(result, "last_refusal"), sites);
    else
        print_sites(sites);
    json_decref(sites);
    return true;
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
    if (refusals->capacity && reader->has_chunks)
        cli_note(reader, result,
                 "--capacity is for RMM logs, and changes nothing here; `growpool replay "
                 "--capacity` tries a job on another device");
}

/* No other verb reads a dump, so one that has no fatal refusal to explain shows its holders. */
static void print_dumped_holders(const json_t *dump)
{
    json_t *device;
    size_t i;

    json_array_foreach (json_object_get(dump, "devices"), i, device) {
        char *label = cli_format("device %s has", CLI_COUNT_CELL(device, "device"));
        cli_print_tensors(label, device);
        cli_print_spill(label, device);
        free(label);
        cli_print_spill_sites(device);
        if (json_object_get(device, "sites"))
            cli_print_sites(device, "at_peak");
    }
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
static bool advise(struct cli_refused_job *job, const struct gp_refusal *last, json_t *result)
{
    const struct gp_reader *reader = job->reader;

    if (reader->is_dump) {
        cli_note(reader, result,
                 "only a trace can be replayed to find flags that would have helped");
    } else if (!last->event.oom_state) {
        cli_note(
            reader, result,
            "a verdict needs the device's memory, which the log does not record; give --capacity");
    } else if (last->event.reason == GP_OVER_LIMIT && last->oom_state.limit == GP_UNLIMITED) {
        cli_note(reader, result, "the %s does not record that cap, so no flags were tried",
                 reader->has_pool ? "trace" : "snapshot");
    } else if (last->event.reason != GP_INJECTED && last->attempt_seq) {
        json_t *found = cli_remedies(job, last);
        if (!found)
            return false;
        if (!result)
            cli_print_remedies(found, last);
        json_object_set_new(result, "remedies", found);
        if (last->oom_state.from_snapshot)
            json_object_set_new(result, "remedies_need", json_string("--own-tensors"));
    }
    note_caveats(reader, last, result);
    return true;
}

/* JAX takes its arena once, and refuses an array that does not fit there without asking for more.
 */
static void note_arena(const struct gp_reader *reader, json_t *result)
{
    if (strcmp(gp_json_text(reader->header, "cache"), gp_cache_names[GP_CACHE_JAX]) == 0)
        cli_note(reader, result,
                 "if JAX reported RESOURCE_EXHAUSTED, its own arena may be the cause, which by "
                 "default is 75%% of the device or of the limit; XLA_PYTHON_CLIENT_MEM_FRACTION "
                 "sets that share");
}

/*
 * An object with the remedy of each mode. The advice has to agree with the replay, so this comes
 * before it. NULL after an error.
 */
static json_t *replay_tensors(struct cli_refused_job *job, struct gp_refusals *refusals)
{
    const struct gp_refusal *last = gp_refusals_last(refusals);
    bool has_events = last && gp_tally_has_tensor_events(&refusals->tallies[last->event.device]);
    bool is_snapshot = last && last->oom_state.from_snapshot && last->attempt_seq;

    json_t *compact = (has_events || is_snapshot) && !job->reader->flags.compact
                          ? cli_mode_remedy(CLI_MODE_COMPACT, job, last)
                          : json_null();
    json_t *own = has_events ? cli_mode_remedy(CLI_MODE_OWN_TENSORS, job, last) : json_null();
    if (last) {
        struct gp_oom_state *oom_state = &refusals->last[last->event.device].oom_state;
        oom_state->tensors_replayed = json_is_object(own);
        oom_state->serving_options = json_string_value(json_object_get(own, "options"));
        oom_state->compact_replayed = json_is_object(compact);
        oom_state->compact_options = json_string_value(json_object_get(compact, "options"));
    }
    return json_pack("{s:o, s:o}", "compact", compact, "own_tensors", own);
}

static void print_replay_of_tensors(const json_t *modes)
{
    const json_t *compact = json_object_get(modes, "compact");
    cli_print_mode_remedy(json_is_true(json_object_get(compact, "served"))
                              ? compact
                              : json_object_get(modes, "own_tensors"));
}

static int explain_one(const struct cli_trace *trace)
{
    const struct cli_request *request = trace->request;
    struct gp_reader *reader = trace->reader;
    json_t *result = trace->result;
    struct gp_refusals *refusals = cli_check_alloc(calloc(1, sizeof *refusals));
    struct cli_refused_job job = {reader, .chosen = &request->flags};
    json_t *modes = NULL;
    int status = CLI_TROUBLE;

    refusals->reader = reader;
    refusals->capacity = cli_size(request, CLI_CAPACITY);
    if (reader->is_dump && gp_refusals_read_dump(refusals, reader) != GP_OK) {
        gp_say("%s", reader->input.error->text);
    } else if ((reader->is_dump || cli_stream(reader, take, refusals)) &&
               (modes = replay_tensors(&job, refusals))) {
        const struct gp_refusal *last = gp_refusals_last(refusals);
        if (gp_reader_lacks_history(reader))
            report_no_history(reader, result);
        else
            report(refusals, last, result);
        if (!last || !last->in_a_row)
            note_arena(reader, result);
        if (!last || (report_sites(reader, last, result) && advise(&job, last, result)))
            status = last && last->in_a_row ? CLI_FINDINGS : CLI_CLEAN;
        if (!result)
            print_replay_of_tensors(modes);
        if (!result && reader->is_dump && status == CLI_CLEAN)
            print_dumped_holders(reader->header);
        json_object_update(result, modes);
    }
    json_decref(modes);
    cli_parsed_trace_delete(job.parsed);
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
    .details =
        "Tells the refusals that the job recovered from apart from the last one. For that\n"
        "one it gives the request, what was live, and a verdict with its arithmetic; after\n"
        "--tensors, also who asked and who held the memory. From a trace it then finds,\n"
        "by replay, flags that would have served it; and after --tensors, whether\n"
        "--compact or --own-tensors would have. It exits with 1 if the job did not recover.\n"
        "Otherwise it also shows a dump's tensors, holders and growing sites.\n",
    .examples = "  growpool run --limit 10GB --dump oom.json -- python train.py\n"
                "  growpool explain oom.json\n",
    .run = explain,
};
