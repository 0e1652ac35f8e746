#include "tuning/candidates.h"

#include "analysis/own_tensors.h"
#include "pool/pool.h"

#include <inttypes.h>

struct replaying {
    struct gp_reader *reader;
    struct gp_replay *replay;
};

static bool take(void *context, const struct gp_event *event)
{
    struct replaying *replaying = context;
    return gp_replay_feed(replaying->replay, event, replaying->reader->line);
}

static double utilisation(const struct gp_usage *usage)
{
    return usage->reserved.peak ? (double)usage->requested.peak / (double)usage->reserved.peak : 0;
}

enum {
    ROWS = 8,
    CELL = GP_HUMAN_MAX
};

static void fill_column(char cells[ROWS][CELL], const struct gp_usage *usage, bool has_chunks)
{
    gp_human_size(cells[0], usage->requested.peak);
    gp_human_size(cells[1], usage->allocated.peak);
    gp_human_size(cells[2], usage->reserved.peak);
    snprintf(cells[3], CELL, "%.1f%%", 100 * utilisation(usage));
    snprintf(cells[4], CELL, "%" PRIu64, usage->chunks_obtained);
    snprintf(cells[5], CELL, "%" PRIu64, usage->chunks_released);
    snprintf(cells[6], CELL, "%" PRIu64, usage->pages_aliased);
    snprintf(cells[7], CELL, "%" PRIu64, usage->refusals);
    for (int row = 1; row <= 6 && !has_chunks; row++)
        snprintf(cells[row], CELL, "-");
}

static void print_device(int device, const struct gp_usage *recorded,
                         const struct gp_usage *replayed, bool has_chunks)
{
    static const char *const labels[ROWS] = {
        "peak requested (live bytes)", "peak allocated (rounded up)",
        "peak reserved (from driver)", "utilisation (live/reserved)",
        "driver allocations",          "driver frees",
        "pages mapped into views",     "refused requests",
    };
    char before[ROWS][CELL], after[ROWS][CELL];

    fill_column(before, recorded, has_chunks);
    fill_column(after, replayed, true);
    printf("  device %-23d %13s %13s\n", device, "recorded", "replayed");
    for (int row = 0; row < ROWS; row++)
        if (row != 6 || recorded->pages_aliased || replayed->pages_aliased)
            printf("    %-28s %13s %13s\n", labels[row], before[row], after[row]);
}

static json_t *usage_json(const struct gp_usage *usage, bool has_chunks)
{
    const struct {
        const char *key;
        uint64_t value;
        bool known;
    } figures[] = {
        {"peak_requested", usage->requested.peak, true},
        {"peak_allocated", usage->allocated.peak, has_chunks},
        {"peak_reserved", usage->reserved.peak, has_chunks},
        {"allocations", usage->allocations, true},
        {"frees", usage->frees, true},
        {"refusals", usage->refusals, true},
        {"failures", usage->failures, true},
        {"driver_allocs", usage->chunks_obtained, has_chunks},
        {"driver_frees", usage->chunks_released, has_chunks},
        {"pages_aliased", usage->pages_aliased, has_chunks},
    };
    json_t *object = json_object();

    for (size_t i = 0; i < GP_COUNT(figures); i++)
        json_object_set_new(object, figures[i].key,
                            figures[i].known ? json_integer((json_int_t)figures[i].value)
                                             : json_null());
    json_object_set_new(object, "utilisation",
                        has_chunks ? json_real(utilisation(usage)) : json_null());
    return object;
}

static uint64_t recorded_refusals(const struct gp_reader *reader,
                                  const struct gp_replay_result *outcome, int device)
{
    const struct gp_usage *usage = &outcome->devices[device].recorded;
    return reader->has_chunks ? usage->refusals : usage->failures; /* see gp_reader_is_refusal() */
}

/* Only an exact replay repeats the recorded refusals. */
static void report_devices(const struct gp_reader *reader, const struct gp_replay_result *outcome,
                           bool exact, json_t *result)
{
    json_t *devices = json_array();

    for (int i = 0; i < GP_MAX_DEVICES; i++) {
        if (!outcome->devices[i].used)
            continue;
        struct gp_usage recorded = outcome->devices[i].recorded;
        struct gp_usage replayed = outcome->devices[i].replayed;
        recorded.refusals = recorded_refusals(reader, outcome, i);
        replayed.refusals = exact ? recorded.refusals : outcome->devices[i].failures;
        if (!result)
            print_device(i, &recorded, &replayed, reader->has_chunks);
        json_t *device = json_pack("{s:i}", "device", i), *figures = usage_json(&replayed, true);
        json_object_update(device, figures);
        json_decref(figures);
        json_object_set_new(device, "recorded", usage_json(&recorded, reader->has_chunks));
        json_array_append_new(devices, device);
    }
    json_object_set_new(result, "devices", devices);
}

static void report_failure(const struct gp_reader *reader, const struct gp_replay_result *outcome,
                           json_t *result)
{
    const struct gp_event *event = &outcome->first_failure.event;
    const struct gp_usage *usage = &outcome->first_failure.usage;
    uint64_t line = outcome->first_failure.line;

    if (result)
        json_object_set_new(result, "first_failure",
                            json_pack("{s:I, s:I, s:i, s:I, s:s, s:I, s:I}", "line",
                                      (json_int_t)line, "seq", (json_int_t)event->seq, "device",
                                      event->device, "size", (json_int_t)event->size, "reason",
                                      gp_reason_names[event->reason], "requested",
                                      (json_int_t)usage->requested.now, "reserved",
                                      (json_int_t)usage->reserved.now));
    else
        cli_line(
            "%s:%" PRIu64 ": FAILED: event %" PRIu64 ", a request for %" PRIu64
            " bytes (%s) on device %d, would exceed the %s, with %s live and %s reserved; %" PRIu64
            " request(s) fail in all",
            reader->path, line, event->seq, event->size, GP_HUMAN(event->size), event->device,
            event->reason == GP_OVER_LIMIT ? "limit" : "device's capacity",
            GP_HUMAN(usage->requested.now), GP_HUMAN(usage->reserved.now), outcome->failures);
}

static void report_damage(const struct gp_reader *reader, uint64_t line, const char *what,
                          json_t *result)
{
    if (result)
        cli_note(reader, result, "line %" PRIu64 ": %s", line, what);
    else
        cli_line("%s:%" PRIu64 ": FAILED: %s; `growpool check` tells more", reader->path, line,
                 what);
}

static int report(const struct gp_reader *reader, const struct gp_replay_result *outcome,
                  bool exact, json_t *result)
{
    bool damaged = outcome->mismatch_line || reader->gap_line, matched = exact && !damaged;
    bool repeats_refusals = exact && !outcome->mismatch_line;
    uint64_t skipped = 0;

    if (!result)
        cli_line("%s: %" PRIu64 " events%s", reader->path, reader->events,
                 matched ? ", replayed exactly under the recorded flags" : "");
    json_object_set_new(result, "exact", json_boolean(matched));
    json_object_set_new(result, "first_failure", json_null());
    report_devices(reader, outcome, repeats_refusals, result);
    if (outcome->failures)
        report_failure(reader, outcome, result);
    for (int i = 0; i < GP_MAX_DEVICES && !repeats_refusals; i++)
        skipped += recorded_refusals(reader, outcome, i);
    if (skipped)
        cli_note(reader, result,
                 "%" PRIu64 " request(s) were refused when recorded, and are not tried again",
                 skipped);
    cli_note_fresh_start(reader, result);
    if (outcome->unmatched)
        cli_note(reader, result,
                 "%" PRIu64
                 " event(s) fit no live block and were left out, the first on line %" PRIu64,
                 outcome->unmatched, outcome->first_unmatched_line);
    if (reader->gap_line)
        report_damage(reader, reader->gap_line, "events are missing or out of order", result);
    if (outcome->mismatch_line)
        report_damage(reader, outcome->mismatch_line, outcome->mismatch.text, result);
    return outcome->failures || damaged ? CLI_FINDINGS : CLI_CLEAN;
}

static void note_cache(const struct gp_reader *reader, json_t *result)
{
    const char *cache = gp_json_text(reader->header, "cache");

    if (*cache && !reader->flags.compact)
        cli_note(reader, result,
                 "these requests include the segments of %.20s's cache, which may empty itself "
                 "when refused. The replay cannot do that, so the job may still fit",
                 cache);
}

static int replay_trace(const struct cli_trace *trace)
{
    const struct cli_request *request = trace->request;
    struct gp_reader *reader = trace->reader;
    json_t *result = trace->result;
    enum cli_mode mode = request->given[CLI_OWN_TENSORS]                    ? CLI_MODE_OWN_TENSORS
                         : request->flags.compact && !reader->flags.compact ? CLI_MODE_COMPACT
                                                                            : CLI_AS_RECORDED;
    struct gp_flags flags = cli_replay_flags(reader, &request->flags, mode);
    struct gp_replay_setup setup = {&flags, &reader->flags,
                                    .capacity = cli_size(request, CLI_CAPACITY)};
    cli_set_replay_mode(&setup, reader, mode);
    setup.exact = gp_reader_replays_exactly(reader) && !setup.capacity && mode == CLI_AS_RECORDED &&
                  gp_replay_flags_match(&flags, &reader->flags);

    if (!setup.exact)
        gp_policy_warn(&flags);
    if (gp_flags_have_percent_limit(&flags) && !reader->has_pool && !setup.capacity) {
        gp_say("%s: a limit in percent needs the device's memory, which the log does not record; "
               "give --capacity",
               reader->path);
        return CLI_TROUBLE;
    }
    if (gp_policy_from(&flags).arenas && !(flags.first_arena && flags.later_arena) &&
        !reader->has_pool && !setup.capacity && !gp_flags_have_limit(&flags)) {
        gp_say("%s: this strategy sizes its arenas by the device's memory, which the log does not "
               "record; give --capacity",
               reader->path);
        return CLI_TROUBLE;
    }

    struct replaying replaying = {reader, .replay = cli_check_alloc(gp_replay_new(&setup))};
    int status = CLI_TROUBLE;
    if (cli_stream(reader, take, &replaying)) {
        const struct gp_replay_result *outcome = gp_replay_finish(replaying.replay);
        if (!outcome)
            cli_die("out of memory");
        if (setup.own_tensors && !outcome->has_tensor_events)
            gp_say("%s: %s needs tensor events, and it has none; record with `run "
                   "--tensors`",
                   reader->path, cli_mode_option(mode));
        else
            status = report(reader, outcome, setup.exact, result);
        if (outcome->failures && mode == CLI_AS_RECORDED)
            note_cache(reader, result);
    }
    gp_replay_delete(replaying.replay);
    return status;
}

static int replay(struct cli_request *request)
{
    if (request->given[CLI_OWN_TENSORS] && request->flags.compact)
        cli_die("--own-tensors conflicts with --compact; drop one of them");
    return cli_each_trace(request, replay_trace, NULL);
}

const struct cli_verb cli_replay = {
    .name = "replay",
    .summary = "run a trace again, under its own flags or others",
    .operands = CLI_TRACES,
    .options = CLI_TAKES(CLI_LIMIT) | CLI_TAKES(CLI_SET) | CLI_TAKES(CLI_COMPACT) |
               CLI_TAKES(CLI_OWN_TENSORS) | CLI_TAKES(CLI_CAPACITY) | CLI_PROCESS_OPTIONS |
               CLI_TAKES(CLI_JSON),
    .details =
        "Runs the trace's requests through the shim's own pool, with no GPU, and prints\n"
        "the peaks and driver calls beside the recorded ones. If a request would fail, it\n"
        "names the first and exits with 1. Flags come from the trace and the options, not\n"
        "the environment. With --compact or --own-tensors, it replays the tensors of a\n"
        "snapshot, or of a trace recorded with --tensors, as that option would serve them.\n",
    .examples = "  growpool replay job.jsonl --set auto_growth_chunk_size_in_mb=64\n"
                "  growpool replay rmm_log.csv.gz --capacity 24GB --json\n",
    .run = replay,
};
