/* All that it prints is a shell script: the settings, and the rest as comments. */
#include "trials.h"

#include "analysis/tally.h"
#include "flags/value.h"

#include <inttypes.h>
#include <stdlib.h>

/* Peaks within this share of the least are as good as it, and the driver calls decide among them.
 */
#define NEAR 0.005
/* A smaller saving is not worth what --own-tensors gives up. */
#define WORTHWHILE 0.02

enum goal {
    LEAST_MEMORY,
    FEWEST_CALLS,
};

/* What each trial starts from, so that it does not depend on the recorded flags. */
#define PLAIN                                                                                      \
    "allocator_strategy=auto_growth use_auto_growth_v2=false "                                     \
    "use_cuda_malloc_async_allocator=false "                                                       \
    "use_virtual_memory_auto_growth=false auto_growth_chunk_size_in_mb=0 small_pool_size_in_mb=0 " \
    "small_pool_pre_alloc_in_mb=0 large_pool_pre_alloc_in_mb=0 free_idle_chunk=false "             \
    "free_when_no_cache_hit=false "

struct cost {
    uint64_t peak, calls; /* over all devices */
};

struct tuning {
    const struct cli_trace *trace;
    struct gp_tally tallies[GP_MAX_DEVICES];
    uint64_t floor, largest_floor; /* peak live: summed over the devices, and the largest */
    uint64_t first_stream;
    bool is_snapshot, has_events, has_streams, has_driver_pools;
    struct gp_flags chosen;
    struct cli_trials trials;
};

static bool survey(void *context, const struct gp_event *event)
{
    struct tuning *tuning = context;

    if (event->op == GP_OP_ALLOC && !event->carried) {
        tuning->first_stream = tuning->has_events ? tuning->first_stream : event->stream;
        tuning->has_streams |= event->stream != tuning->first_stream;
        tuning->has_events = true;
    }
    tuning->has_driver_pools |= event->op == GP_OP_DRIVER_POOLS;
    return gp_tally_feed(&tuning->tallies[event->device], &tuning->trace->reader->flags, event);
}

static void add_usage(struct cost *cost, const struct gp_usage *usage)
{
    cost->peak += usage->reserved.peak;
    cost->calls += usage->chunks_obtained + usage->chunks_released + usage->pages_aliased;
}

static struct cost cost_of(const struct cli_trial *trial, bool as_recorded)
{
    struct cost cost = {0};
    for (int i = 0; i < GP_MAX_DEVICES; i++)
        add_usage(&cost, as_recorded ? &trial->result->devices[i].recorded
                                     : &trial->result->devices[i].replayed);
    return cost;
}

static bool may_choose(const struct cli_trial *trial, bool may_stitch)
{
    return trial->result->failures == 0 && (may_stitch || !trial->flags.stitched);
}

/* NULL if none fits. Of equals the first wins, and the very first changes nothing. */
static const struct cli_trial *best_for(const struct cli_trials *trials, enum goal goal,
                                        bool may_stitch)
{
    const struct cli_trial *best = NULL;
    uint64_t most = GP_UNLIMITED;

    for (size_t i = 0; i < trials->count && goal == LEAST_MEMORY; i++) {
        uint64_t peak = cost_of(trials->all[i], false).peak;
        if (may_choose(trials->all[i], may_stitch))
            most = gp_min(most, i == 0 ? peak : peak + (uint64_t)((double)peak * NEAR));
    }
    for (size_t i = 0; i < trials->count; i++) {
        struct cost cost = cost_of(trials->all[i], false),
                    least = best ? cost_of(best, false) : cost;
        bool is_better = !best || cost.calls < least.calls ||
                         (cost.calls == least.calls && cost.peak < least.peak);
        if (may_choose(trials->all[i], may_stitch) && cost.peak <= most && is_better)
            best = trials->all[i];
    }
    return best;
}

static uint64_t in_mib(double bytes)
{
    return gp_round_up((uint64_t)(bytes < GP_SIZE_MAX ? bytes : GP_SIZE_MAX), GP_MIB) / GP_MIB;
}

static void add_broad_trials(struct tuning *tuning)
{
    static const int pages[] = {8, 2, 32, 128}, steps[] = {0, 2, 8, 32, 128, 512, 2048},
                     thresholds[] = {1, 4, 16};
    static const double floors[] = {0.25, 0.5, 1, 1.05, 1.15, 1.3, 1.6, 2};
    struct cli_trials *trials = &tuning->trials;

    cli_trials_add(trials, "%s", "");
    for (size_t i = 0; i < GP_COUNT(pages); i++) {
        if (tuning->is_snapshot || tuning->trace->reader->flags.stream_ordered)
            cli_trials_add(trials, "stitch_page_mb=%d", pages[i]);
        if (!tuning->is_snapshot)
            cli_trials_add(trials, PLAIN "use_virtual_memory_auto_growth=true stitch_page_mb=%d",
                           pages[i]);
    }
    for (size_t i = 0; i < GP_COUNT(steps) && !tuning->is_snapshot; i++) {
        cli_trials_add(trials, PLAIN "auto_growth_chunk_size_in_mb=%d", steps[i]);
        cli_trials_add(trials, PLAIN "auto_growth_chunk_size_in_mb=%d free_when_no_cache_hit=true",
                       steps[i]);
        for (size_t j = 0; j < GP_COUNT(thresholds) && i % 2 == 0; j++)
            cli_trials_add(trials,
                           PLAIN
                           "small_pool_size_in_mb=%d small_pool_auto_growth_chunk_size_in_mb=%d "
                           "large_pool_auto_growth_chunk_size_in_mb=%d",
                           thresholds[j], 4 * thresholds[j], steps[i]);
    }
    for (size_t i = 0; i < GP_COUNT(floors) && !tuning->is_snapshot; i++)
        cli_trials_add(trials, PLAIN "auto_growth_chunk_size_in_mb=%" PRIu64,
                       in_mib(floors[i] * (double)tuning->largest_floor));
}

/* Varies the growth step of each winner so far. */
static void add_close_trials(struct tuning *tuning)
{
    static const double factors[] = {0.5, 0.75, 0.88, 0.92, 0.96, 0.98, 1.5, 2};
    struct cli_trials *trials = &tuning->trials;
    const struct cli_trial *winners[] = {best_for(trials, LEAST_MEMORY, false),
                                         best_for(trials, FEWEST_CALLS, false)};

    for (size_t i = 0; i < GP_COUNT(winners); i++) {
        const struct gp_flags *flags = winners[i] ? &winners[i]->flags : NULL;
        uint64_t step = !flags ? 0 : flags->small_threshold ? flags->large_growth : flags->growth;
        for (size_t j = 0; j < GP_COUNT(factors) && step; j++)
            cli_trials_add(trials, "%s %sauto_growth_chunk_size_in_mb=%" PRIu64,
                           winners[i]->settings, flags->small_threshold ? "large_pool_" : "",
                           in_mib(factors[j] * (double)step));
    }
}

static double change(uint64_t to, uint64_t from)
{
    return from ? 100 * ((double)to / (double)from - 1) : 0;
}

static void print_row(const struct tuning *tuning, const char *label, struct cost cost,
                      const char *settings)
{
    cli_line("#   %-22s %13s %+10.1f%% %13" PRIu64 "%s%s", label, GP_HUMAN(cost.peak),
             change(cost.peak, tuning->floor), cost.calls, *settings ? "  " : "", settings);
}

/* What the job had: as recorded, or if that is not known, under growpool's defaults. */
static struct cost baseline(const struct tuning *tuning)
{
    return cost_of(tuning->trials.all[0], tuning->trace->reader->has_chunks);
}

static void print_table(const struct tuning *tuning, const struct cli_trial *best)
{
    static const char *const labels[] = {"least memory", "fewest calls", "least, keeping IPC"};
    const struct cli_trial *others[] = {best_for(&tuning->trials, LEAST_MEMORY, true),
                                        best_for(&tuning->trials, FEWEST_CALLS, true),
                                        best_for(&tuning->trials, LEAST_MEMORY, false)};
    const struct gp_reader *reader = tuning->trace->reader;

    cli_line("# %s: %zu settings tried", reader->path, tuning->trials.count);
    printf("#   %-22s %13s %11s %13s\n#   %-22s %13s\n", "", "peak reserved", "over floor",
           "driver calls", "floor (peak live)", GP_HUMAN(tuning->floor));
    print_row(tuning,
              tuning->is_snapshot  ? "PyTorch held"
              : reader->has_chunks ? "recorded"
                                   : "growpool's defaults",
              baseline(tuning), "");
    if (best)
        print_row(tuning, tuning->is_snapshot ? "--own-tensors would" : "best",
                  cost_of(best, false), "");
    for (size_t i = 0; i < GP_COUNT(others) && !tuning->is_snapshot; i++)
        if (others[i] && others[i] != best && (i < 2 || others[i] != others[0]))
            print_row(tuning, labels[i], cost_of(others[i], false),
                      *others[i]->settings ? others[i]->settings : "no change");
}

static bool helps(const struct tuning *tuning, const struct cli_trial *best)
{
    if (!tuning->is_snapshot)
        return *best->settings;
    return (double)cost_of(best, false).peak < (1 - WORTHWHILE) * (double)baseline(tuning).peak;
}

/* Paddle reads the FLAGS_ names too. */
static json_t *shell_lines(const struct tuning *tuning, const struct cli_trial *best)
{
    const struct gp_reader *reader = tuning->trace->reader;
    enum gp_origin origin = json_is_true(json_object_get(reader->header, "paddle"))
                                ? GP_FROM_OWN_VARIABLE
                                : GP_FROM_FLAGS_VARIABLE;
    json_t *lines = json_array(), *settings = cli_trial_settings(best), *value;
    char variable[GP_VARIABLE_MAX];
    const char *name;

    if (tuning->is_snapshot && helps(tuning, best))
        json_array_append_new(lines, json_string("eval \"$(growpool env --own-tensors)\""));
    json_object_foreach (settings, name, value)
        if (helps(tuning, best))
            json_array_append_new(
                lines, json_sprintf("export %s=%s",
                                    gp_flag_variable(variable, gp_flag_named(name), origin),
                                    json_string_value(value)));
    json_decref(settings);
    return lines;
}

static void print_advice(const struct tuning *tuning, const struct cli_trial *best)
{
    struct cost before = baseline(tuning), after = cost_of(best, false);
    json_t *lines = shell_lines(tuning, best), *line;
    size_t i;

    if (!helps(tuning, best))
        puts(tuning->is_snapshot
                 ? "# PyTorch wastes little here, so growpool would not help with memory."
                 : "# No setting does better.");
    else
        printf("# This changes peak reserved by %+.1f%% (%s %s), and driver calls from %" PRIu64
               " to %" PRIu64 ":\n",
               change(after.peak, before.peak),
               GP_HUMAN(gp_max(after.peak, before.peak) - gp_min(after.peak, before.peak)),
               after.peak > before.peak ? "more" : "less", before.calls, after.calls);
    json_array_foreach (lines, i, line)
        puts(json_string_value(line));
    json_decref(lines);
}

static json_t *cost_json(const struct tuning *tuning, struct cost cost)
{
    return json_pack("{s:o, s:o, s:f}", "peak_reserved", cli_json_size(cost.peak), "driver_calls",
                     cli_json_size(cost.calls), "over_floor",
                     change(cost.peak, tuning->floor) / 100);
}

static void fill_result(const struct tuning *tuning, const struct cli_trial *best, json_t *result)
{
    json_object_update_new(
        result,
        json_pack(
            "{s:o, s:o, s:o, s:o, s:b, s:o, s:o}", "tried", cli_json_size(tuning->trials.count),
            "floor", cli_json_size(tuning->floor), "recorded", cost_json(tuning, baseline(tuning)),
            "best", best ? cost_json(tuning, cost_of(best, false)) : json_null(), "helps",
            best && helps(tuning, best), "flags", best ? cli_trial_settings(best) : json_null(),
            "lines", best ? shell_lines(tuning, best) : json_array()));
}

static void add_notes(const struct tuning *tuning, const struct cli_trial *best)
{
    const struct gp_reader *reader = tuning->trace->reader;
    json_t *result = tuning->trace->result;
    const char *cache = gp_json_text(reader->header, "cache");

    if (!best)
        cli_note(reader, result, "no setting serves every request within that capacity and limit");
    if (*cache)
        cli_note(reader, result,
                 "it has only the segments of %.20s's cache. What the tensors need, and so what "
                 "--own-tensors would save, cannot be known from it; "
                 "record with --own-tensors, or tune a PyTorch snapshot",
                 cache);
    if (tuning->has_driver_pools)
        cli_note(reader, result,
                 "the driver served its cudaMallocAsync, which no setting here affects; see "
                 "serve_stream_ordered");
    if (best && tuning->has_streams && !reader->has_pool)
        cli_note(reader, result,
                 "it has several streams. The replay takes each free to be done at once, so the "
                 "real peak will be somewhat higher");
    if (best && best->flags.stitched && !reader->flags.stitched && !tuning->is_snapshot)
        cli_note(reader, result, "a stitched pool's memory cannot be exported by IPC");
}

static int search(struct tuning *tuning)
{
    const struct cli_trace *trace = tuning->trace;
    struct gp_replay_setup setup = {.capacity = cli_size(trace->request, CLI_CAPACITY)};
    enum goal goal = cli_choice(trace->request, CLI_FOR);
    struct gp_error error;

    if (tuning->is_snapshot)
        gp_flags_assign(&tuning->chosen, "use_virtual_memory_auto_growth=true", &error);
    add_broad_trials(tuning);
    if (!cli_trials_run(&tuning->trials, setup))
        return CLI_TROUBLE;
    size_t tried = tuning->trials.count;
    add_close_trials(tuning);
    if (tuning->trials.count > tried && !cli_trials_run(&tuning->trials, setup))
        return CLI_TROUBLE;

    const struct cli_trial *best = best_for(&tuning->trials, goal, true);
    if (trace->result)
        fill_result(tuning, best, trace->result);
    else
        print_table(tuning, best);
    if (best && !trace->result)
        print_advice(tuning, best);
    add_notes(tuning, best);
    return best ? CLI_CLEAN : CLI_FINDINGS;
}

static int say_what_is_unknown(const struct tuning *tuning)
{
    uint64_t held = 0;
    for (int i = 0; i < GP_MAX_DEVICES; i++)
        held += tuning->tallies[i].usage.reserved.peak;

    json_object_update_new(tuning->trace->result,
                           json_pack("{s:i, s:n, s:n, s:n, s:n, s:n, s:[]}", "tried", 0, "floor",
                                     "recorded", "best", "helps", "flags", "lines"));
    cli_note(tuning->trace->reader, tuning->trace->result,
             "it has no allocations, only one moment, with %s live in %s of segments. The peak, "
             "and so what any setting would save, cannot be known from it%s",
             GP_HUMAN(tuning->floor), GP_HUMAN(held),
             tuning->is_snapshot
                 ? "; call torch.cuda.memory._record_memory_history() before the steps"
                 : "");
    return CLI_CLEAN;
}

static int tune_trace(const struct cli_trace *trace)
{
    struct tuning *tuning = cli_need(calloc(1, sizeof *tuning));
    int status = CLI_TROUBLE;

    tuning->trace = trace;
    tuning->is_snapshot = strcmp(trace->reader->format, GP_SNAPSHOT_FORMAT) == 0;
    tuning->chosen = trace->request->flags;
    tuning->trials = (struct cli_trials){trace->reader, .chosen = &tuning->chosen};
    bool readable = cli_stream(trace->reader, survey, tuning);
    for (int i = 0; i < GP_MAX_DEVICES; i++) {
        tuning->floor += tuning->tallies[i].usage.requested.peak;
        tuning->largest_floor =
            gp_max(tuning->largest_floor, tuning->tallies[i].usage.requested.peak);
        gp_tally_destroy(&tuning->tallies[i]);
    }
    if (readable)
        status = tuning->has_events ? search(tuning) : say_what_is_unknown(tuning);
    cli_trials_destroy(&tuning->trials);
    free(tuning);
    return status;
}

static int tune(struct cli_request *request)
{
    cli_choice(request, CLI_FOR);
    cli_note_prefix = "# ";
    return cli_each_trace(request, tune_trace, NULL);
}

const struct cli_verb cli_tune = {
    .name = "tune",
    .summary = "find the flags that suit a trace",
    .operands = CLI_TRACES,
    .rereads = true,
    .options = CLI_TAKES(CLI_FOR) | CLI_TAKES(CLI_CAPACITY) | CLI_TAKES(CLI_SET) |
               CLI_TAKES(CLI_RANK) | CLI_TAKES(CLI_JSON),
    .details =
        "Replays the trace under many settings, and prints the best as lines for a shell, to add "
        "to those\n"
        "that it was recorded with. A flag given by --set is not varied. For a PyTorch snapshot, "
        "it sets\n"
        "what PyTorch held beside what --own-tensors would. It exits with 1 if no setting fits.\n",
    .examples = "  growpool tune job.jsonl\n"
                "  growpool tune job.jsonl --for calls --capacity 24GB\n"
                "  growpool tune snapshot.pickle\n",
    .run = tune,
};
