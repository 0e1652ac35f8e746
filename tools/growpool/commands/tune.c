/* All that it prints is a shell script: the settings, and the rest as comments. */
#include "tuning/takeover.h"

#include "analysis/tally.h"
#include "flags/value.h"

#include <inttypes.h>
#include <stdlib.h>

/* A job has one environment, so of several traces, the one that holds the most decides. */
struct decision {
    char *trace;
    uint64_t peak;
    json_t *lines;
};

struct tuning {
    const struct cli_trace *trace;
    struct cli_parsed_trace *parsed;
    struct gp_tally tallies[GP_MAX_DEVICES];
    uint64_t floor, largest_floor; /* peak live: summed over the devices, and the largest */
    uint64_t first_stream, capacity, refusals;
    enum cli_goal goal;
    bool is_snapshot, has_events, has_streams, has_driver_pools, has_tensors, has_tensor_streams;
    bool has_expandable_segments;
    uint64_t first_tensor_stream;
    struct gp_flags chosen;
    struct cli_candidates candidates;
    struct cli_takeover compact;  /* if it has tensors, or is a snapshot */
    struct cli_takeover takeover; /* by --own-tensors, if it has tensors */
};

static bool first_pass(void *context, const struct gp_event *event)
{
    struct tuning *tuning = context;

    if (event->op == GP_OP_ALLOC && !event->carried) {
        tuning->first_stream = tuning->has_events ? tuning->first_stream : event->stream;
        tuning->has_streams |= event->stream != tuning->first_stream;
        tuning->has_events = true;
    }
    if (event->op == GP_OP_TENSOR_ALLOC) {
        tuning->first_tensor_stream =
            tuning->has_tensors ? tuning->first_tensor_stream : event->stream;
        tuning->has_tensor_streams |= event->stream != tuning->first_tensor_stream;
        tuning->has_tensors = true;
        tuning->has_events |= !event->carried;
    }
    tuning->refusals += gp_reader_is_refusal(tuning->trace->reader, event);
    tuning->has_expandable_segments |= event->op == GP_OP_SEGMENT && event->direct == GP_VIRTUAL;
    tuning->has_driver_pools |= event->op == GP_OP_DRIVER_POOLS;
    cli_parsed_trace_add(tuning->parsed, event);
    return gp_tally_feed(&tuning->tallies[event->device], &tuning->trace->reader->flags, event);
}

static double change(uint64_t to, uint64_t from)
{
    return from ? 100 * ((double)to / (double)from - 1) : 0;
}

static bool is_compact(const struct tuning *tuning, const struct cli_candidate *best)
{
    return best && best == tuning->compact.best;
}

/* A job that has --compact is not offered it. Its replay is then only --own-tensors' rival. */
static const struct cli_takeover *offered_compact(const struct tuning *tuning)
{
    static const struct cli_takeover none;
    return tuning->trace->reader->flags.compact ? &none : &tuning->compact;
}

static bool takes_over(const struct tuning *tuning, const struct cli_candidate *best)
{
    return tuning->is_snapshot || is_compact(tuning, best) ||
           (best && best == tuning->takeover.best);
}

static void print_row(uint64_t floor, const char *label, struct cli_cost cost, const char *settings)
{
    cli_line("#   %-22s %13s %+10.1f%% %13" PRIu64 "%s%s", label, GP_HUMAN(cost.peak),
             change(cost.peak, floor), cost.calls, *settings ? "  " : "", settings);
}

/* A trace that lost its start holds chunks that no replay would, so comparing is unfair. */
static bool compares_with_recording(const struct gp_reader *reader)
{
    return reader->has_chunks && reader->first_seq <= 1;
}

static struct cli_cost baseline(const struct tuning *tuning)
{
    return cli_cost_of(tuning->candidates.all[0]->result,
                       compares_with_recording(tuning->trace->reader));
}

static void print_table(const struct tuning *tuning, const struct cli_candidate *best)
{
    static const char *const labels[] = {"least memory", "fewest calls", "least, unstitched"};
    const struct cli_candidate *others[] = {
        cli_best_candidate(&tuning->candidates, CLI_LEAST_MEMORY, true),
        cli_best_candidate(&tuning->candidates, CLI_FEWEST_CALLS, true),
        cli_best_candidate(&tuning->candidates, CLI_LEAST_MEMORY, false)};
    const struct gp_reader *reader = tuning->trace->reader;

    cli_line("# %s: %zu settings tried", reader->path, tuning->candidates.count);
    printf("#   %-22s %13s %11s %13s\n#   %-22s %13s\n", "", "peak reserved", "over floor",
           "driver calls", tuning->has_tensors ? "floor (by segment)" : "floor (peak live)",
           GP_HUMAN(tuning->floor));
    print_row(tuning->floor,
              tuning->is_snapshot               ? "PyTorch held"
              : compares_with_recording(reader) ? "recorded"
              : reader->has_chunks              ? "its flags, replayed"
                                                : "growpool's defaults",
              baseline(tuning), "");
    if (best)
        print_row(tuning->floor,
                  tuning->is_snapshot   ? "--own-tensors would"
                  : tuning->has_tensors ? "best, cache unchanged"
                                        : "best",
                  best->cost, tuning->has_tensors ? best->settings : "");
    for (size_t i = 0; i < GP_COUNT(others) && !tuning->is_snapshot; i++)
        if (others[i] && others[i] != best && (i < 2 || others[i] != others[0]))
            print_row(tuning->floor, labels[i], others[i]->cost,
                      *others[i]->settings ? others[i]->settings : "no change");
}

static void print_mode(const struct cli_takeover *mode, uint64_t floor)
{
    char *label = cli_format("%s would", cli_mode_option(mode->candidates.mode));

    if (mode->best)
        print_row(floor, label, mode->best->cost, mode->best->settings);
    else if (mode->candidates.count > 0)
        printf("#   %s not fit\n", label);
    free(label);
}

static uint64_t tensor_floor(const struct tuning *tuning)
{
    return tuning->has_tensors ? tuning->takeover.floor : tuning->floor;
}

static void print_modes(const struct tuning *tuning)
{
    if (tuning->takeover.best)
        printf("#   %-22s %13s\n", "floor (by tensor)", GP_HUMAN(tuning->takeover.floor));
    print_mode(offered_compact(tuning), tensor_floor(tuning));
    print_mode(&tuning->takeover, tensor_floor(tuning));
}

static bool helps(const struct tuning *tuning, const struct cli_candidate *best)
{
    struct cli_cost before = baseline(tuning), after = best->cost;

    if (!tuning->is_snapshot)
        return *best->settings || takes_over(tuning, best);
    for (int i = 0; i < GP_MAX_DEVICES && tuning->capacity; i++)
        if (tuning->tallies[i].usage.reserved.peak > tuning->capacity)
            return true;
    return cli_takeover_is_worthwhile(before, after, tuning->goal);
}

/* A mode has to beat both the recording and the `best` flags that keep the cache as it is. */
static bool mode_helps(const struct tuning *tuning, const struct cli_takeover *mode,
                       const struct cli_candidate *best)
{
    if (!mode->best || !best)
        return mode->best;
    if (tuning->is_snapshot)
        return helps(tuning, mode->best);
    struct cli_cost cost = mode->best->cost;
    return cli_takeover_is_worthwhile(baseline(tuning), cost, tuning->goal) &&
           cli_takeover_is_worthwhile(best->cost, cost, tuning->goal);
}

/*
 * --own-tensors gives up features, so it has to hold clearly less than --compact. That is judged by
 * the replays of both, since a recording also has the memory that waited for a stream.
 */
static bool is_leaner_than_compact(const struct tuning *tuning, const struct cli_candidate *other)
{
    const struct cli_candidate *compact = tuning->compact.best;
    return other && (!compact || (double)other->cost.peak < 0.95 * (double)compact->cost.peak);
}

static const struct cli_candidate *choose(const struct tuning *tuning,
                                          const struct cli_candidate *best)
{
    if (mode_helps(tuning, &tuning->takeover, best) &&
        is_leaner_than_compact(tuning, tuning->takeover.best))
        return tuning->takeover.best;
    if (!mode_helps(tuning, offered_compact(tuning), best) || is_leaner_than_compact(tuning, best))
        return best;
    return tuning->compact.best;
}

/* Paddle reads the FLAGS_ names too; and they give way to a GROWPOOL_ one that is set already. */
static const char *variable_for(char variable[static GP_VARIABLE_MAX],
                                const struct gp_reader *reader, const char *name)
{
    gp_flag_variable(variable, gp_flag_named(name), GP_FROM_OWN_VARIABLE);
    if (json_is_true(json_object_get(reader->header, "paddle")) || getenv(variable) ||
        gp_flags_origin(&reader->flags, name) != GP_FROM_DEFAULT)
        return variable;
    return gp_flag_variable(variable, gp_flag_named(name), GP_FROM_FLAGS_VARIABLE);
}

static json_t *shell_lines(const struct tuning *tuning, const struct cli_candidate *best)
{
    json_t *lines = json_array(), *settings = cli_candidate_settings(best), *value;
    char variable[GP_VARIABLE_MAX];
    const char *name;

    if (takes_over(tuning, best) && helps(tuning, best))
        json_array_append_new(
            lines, json_sprintf("eval \"$(growpool env %s)\"",
                                cli_mode_option(is_compact(tuning, best) ? CLI_MODE_COMPACT
                                                                         : CLI_MODE_OWN_TENSORS)));
    json_object_foreach (settings, name, value)
        if (helps(tuning, best))
            json_array_append_new(lines,
                                  json_sprintf("export %s=%s",
                                               variable_for(variable, tuning->trace->reader, name),
                                               json_string_value(value)));
    json_decref(settings);
    return lines;
}

static void print_lines(const char *prefix, const json_t *lines)
{
    for (size_t i = 0; i < json_array_size(lines); i++)
        printf("%s%s\n", prefix, json_string_value(json_array_get(lines, i)));
}

static void propose(const struct tuning *tuning, json_t *lines)
{
    struct decision *decision = tuning->trace->context;

    if (decision->trace && baseline(tuning).peak <= decision->peak)
        return;
    free(decision->trace);
    json_decref(decision->lines);
    *decision = (struct decision){cli_format("%s", tuning->trace->reader->path),
                                  baseline(tuning).peak, json_incref(lines)};
}

static void print_advice(const struct tuning *tuning, const struct cli_candidate *best)
{
    struct cli_cost before = baseline(tuning), after = best->cost;
    json_t *lines = shell_lines(tuning, best);

    if (!helps(tuning, best))
        puts(tuning->is_snapshot && tuning->goal == CLI_LEAST_MEMORY
                 ? "# PyTorch wastes little here, so growpool would not help with memory."
             : tuning->has_tensors
                 ? "# No setting does better, and neither --compact nor --own-tensors would help."
                 : "# No setting does better.");
    else
        printf("# This changes peak reserved by %+.1f%% (%s %s), and driver calls from %" PRIu64
               " to %" PRIu64 ":\n",
               change(after.peak, before.peak),
               GP_HUMAN(gp_max(after.peak, before.peak) - gp_min(after.peak, before.peak)),
               after.peak > before.peak ? "more" : "less", before.calls, after.calls);
    print_lines(tuning->trace->source_count > 1 ? "#   " : "", lines);
    if (tuning->trace->source_count > 1)
        propose(tuning, lines);
    json_decref(lines);
}

static json_t *cost_json(uint64_t floor, struct cli_cost cost)
{
    return json_pack("{s:o, s:o, s:f}", "peak_reserved", cli_json_size(cost.peak), "driver_calls",
                     cli_json_size(cost.calls), "over_floor", change(cost.peak, floor) / 100);
}

static json_t *mode_json(const struct cli_takeover *takeover, uint64_t floor, bool is_advised)
{
    if (!takeover->best)
        return json_null();

    json_t *object = cost_json(floor, takeover->best->cost);
    json_object_update_new(object,
                           json_pack("{s:o, s:b, s:o}", "floor", cli_json_size(floor), "helps",
                                     is_advised, "flags", cli_candidate_settings(takeover->best)));
    return object;
}

static void fill_result(const struct tuning *tuning, const struct cli_candidate *best,
                        json_t *result)
{
    uint64_t floor = takes_over(tuning, best) ? tensor_floor(tuning) : tuning->floor;

    json_object_set_new(
        result, "compact",
        mode_json(offered_compact(tuning), tensor_floor(tuning), is_compact(tuning, best)));
    json_object_set_new(
        result, "own_tensors",
        mode_json(&tuning->takeover, tensor_floor(tuning), best == tuning->takeover.best));
    json_object_update_new(result,
                           json_pack("{s:o, s:o, s:o, s:o, s:b, s:o, s:o}", "tried",
                                     cli_json_size(tuning->candidates.count), "floor",
                                     cli_json_size(tuning->floor), "recorded",
                                     cost_json(tuning->floor, baseline(tuning)), "best",
                                     best ? cost_json(floor, best->cost) : json_null(), "helps",
                                     best && helps(tuning, best), "flags",
                                     best ? cli_candidate_settings(best) : json_null(), "lines",
                                     best ? shell_lines(tuning, best) : json_array()));
}

static bool overrides_given(const struct gp_reader *reader, const struct cli_candidate *best)
{
    for (size_t i = 0; i < gp_flag_count; i++)
        if (reader->flags.origin[i] != GP_FROM_DEFAULT && best->flags.origin[i] == GP_FROM_OPTION)
            return true;
    return false;
}

static void note_what_is_replaced(const struct tuning *tuning)
{
    const struct gp_reader *reader = tuning->trace->reader;

    if (reader->flags.compact)
        cli_note(reader, tuning->trace->result, "first take %s off the job's command",
                 reader->flags.spill ? "--spill and --compact" : "--compact");
    if (tuning->has_expandable_segments)
        cli_note(reader, tuning->trace->result,
                 "first take expandable_segments out of the job's PYTORCH_CUDA_ALLOC_CONF. The "
                 "driver calls that it made for those segments are not all counted here");
}

static void add_notes(const struct tuning *tuning, const struct cli_candidate *best)
{
    const struct gp_reader *reader = tuning->trace->reader;
    json_t *result = tuning->trace->result;
    const char *cache = gp_json_text(reader->header, "cache");

    if (!best)
        cli_note(reader, result, "no setting serves every request within that capacity and limit");
    if (best && overrides_given(reader, best))
        cli_note(reader, result,
                 "the job set some of these flags itself; take any --set for them off its command");
    if (best && takes_over(tuning, best) && helps(tuning, best))
        note_what_is_replaced(tuning);
    if (tuning->refusals)
        cli_note(reader, result,
                 "its %" PRIu64
                 " refused request(s) are not tried again; `growpool explain` does that",
                 tuning->refusals);
    cli_note_fresh_start(reader, result);
    if (*cache && !tuning->has_tensors && !reader->flags.compact)
        cli_note(reader, result,
                 "it has only the segments of %.20s's cache. What the tensors need, and so what "
                 "--compact would save, cannot be known from it; "
                 "record with --tensors, or tune a PyTorch snapshot",
                 cache);
    if (tuning->has_driver_pools)
        cli_note(reader, result,
                 "the driver served its cudaMallocAsync, which no setting here affects; see "
                 "serve_stream_ordered");
    if (tuning->has_tensor_streams || (best && tuning->has_streams && !reader->has_pool))
        cli_note(reader, result,
                 "it has several streams. The replay takes each free to be done at once, so its "
                 "peak is a lower bound: a busy stream's memory cannot serve another");
    if (best && best->flags.stitched && !reader->flags.stitched && !takes_over(tuning, best))
        cli_note(reader, result,
                 "only a process under the shim can open a stitched pool's memory by IPC");
}

static int search(struct tuning *tuning)
{
    const struct cli_trace *trace = tuning->trace;
    struct gp_error error;

    tuning->capacity = cli_size(trace->request, CLI_CAPACITY);
    tuning->goal = cli_choice(trace->request, CLI_FOR);
    if (tuning->is_snapshot)
        gp_flags_assign(&tuning->chosen, "use_virtual_memory_auto_growth=true", &error);
    bool was_compact = trace->reader->flags.compact;
    cli_parsed_trace_finish(tuning->parsed);
    cli_search(&tuning->candidates, tuning->parsed, tuning->capacity, tuning->largest_floor,
               tuning->is_snapshot || was_compact);
    if (tuning->has_tensors || tuning->is_snapshot)
        cli_takeover_search(&tuning->compact, CLI_MODE_COMPACT, tuning->parsed,
                            &trace->request->flags, tuning->capacity, tuning->goal);
    if (tuning->has_tensors)
        cli_takeover_search(&tuning->takeover, CLI_MODE_OWN_TENSORS, tuning->parsed,
                            &tuning->chosen, tuning->capacity, tuning->goal);

    const struct cli_candidate *best = cli_best_candidate(&tuning->candidates, tuning->goal, true);
    if (!trace->result) {
        print_table(tuning, best);
        print_modes(tuning);
    }
    best = choose(tuning, best);
    if (trace->result)
        fill_result(tuning, best, trace->result);
    else if (best)
        print_advice(tuning, best);
    add_notes(tuning, best);
    return best ? CLI_CLEAN : CLI_FINDINGS;
}

static int report_no_events(const struct tuning *tuning)
{
    uint64_t held = 0;
    for (int i = 0; i < GP_MAX_DEVICES; i++)
        held += tuning->tallies[i].usage.reserved.peak;

    json_object_update_new(tuning->trace->result,
                           json_pack("{s:i, s:n, s:n, s:n, s:n, s:n, s:n, s:n, s:[]}", "tried", 0,
                                     "floor", "compact", "own_tensors", "recorded", "best", "helps",
                                     "flags", "lines"));
    cli_note(tuning->trace->reader, tuning->trace->result,
             "it has no allocations, only one moment, with %s live in %s of segments. The peak, "
             "and so what any setting would save, cannot be known from it",
             GP_HUMAN(tuning->floor), GP_HUMAN(held));
    return CLI_CLEAN;
}

static int tune_trace(const struct cli_trace *trace)
{
    struct tuning *tuning = cli_check_alloc(calloc(1, sizeof *tuning));
    int status = CLI_TROUBLE;

    tuning->trace = trace;
    tuning->parsed = cli_parsed_trace_new(trace->reader);
    tuning->is_snapshot = strcmp(trace->reader->format, GP_SNAPSHOT_FORMAT) == 0;
    tuning->has_expandable_segments =
        json_is_true(json_object_get(trace->reader->header, "expandable"));
    tuning->chosen = trace->request->flags;
    tuning->candidates = (struct cli_candidates){trace->reader, .chosen = &tuning->chosen};
    bool readable = cli_stream(trace->reader, first_pass, tuning);
    for (int i = 0; i < GP_MAX_DEVICES; i++) {
        tuning->floor += tuning->tallies[i].usage.requested.peak;
        tuning->largest_floor =
            gp_max(tuning->largest_floor, tuning->tallies[i].usage.requested.peak);
        gp_tally_destroy(&tuning->tallies[i]);
    }
    if (readable)
        status = tuning->has_events ? search(tuning) : report_no_events(tuning);
    cli_candidates_destroy(&tuning->candidates);
    cli_candidates_destroy(&tuning->compact.candidates);
    cli_candidates_destroy(&tuning->takeover.candidates);
    cli_parsed_trace_delete(tuning->parsed);
    free(tuning);
    return status;
}

static int tune(struct cli_request *request)
{
    struct decision decision = {0};

    cli_choice(request, CLI_FOR);
    cli_note_prefix = "# ";
    int status = cli_each_trace(request, tune_trace, &decision);
    if (decision.trace)
        cli_line("# For the whole job, go by %s, which holds the most%s", decision.trace,
                 json_array_size(decision.lines) ? ":" : ", and change nothing.");
    print_lines("", decision.lines);
    free(decision.trace);
    json_decref(decision.lines);
    return status;
}

const struct cli_verb cli_tune = {
    .name = "tune",
    .summary = "find the flags that suit a trace",
    .operands = CLI_TRACES,
    .rereads = true,
    .options = CLI_TAKES(CLI_FOR) | CLI_TAKES(CLI_CAPACITY) | CLI_TAKES(CLI_SET) |
               CLI_PROCESS_OPTIONS | CLI_TAKES(CLI_JSON),
    .details = "Replays the trace under many settings, and prints the best as lines for a shell,\n"
               "to add to those that it was recorded with. A flag given by --set is not varied.\n"
               "For a trace recorded with --tensors, or a PyTorch snapshot, it sets what the\n"
               "framework held beside what --compact and --own-tensors would. It exits with 1 if\n"
               "no setting fits.\n",
    .examples = "  growpool tune job.jsonl\n"
                "  growpool tune job.jsonl --for calls --capacity 24GB\n"
                "  growpool tune snapshot.pickle\n",
    .run = tune,
};
