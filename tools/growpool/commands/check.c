#include "input/profiling.h"

#include "analysis/audit.h"
#include "analysis/replay.h"
#include "analysis/tally.h"

#include <inttypes.h>
#include <stdlib.h>

/* Beyond these, findings and live blocks are only counted. */
#define MAX_FINDINGS     100
#define MAX_LIVE_AS_TEXT 10
#define MAX_LIVE_AS_JSON 1000

struct checking {
    struct gp_reader *reader;
    struct gp_audit *audit;
    struct gp_replay *replay;   /* NULL if the input has no pool to compare with */
    struct gp_profile *profile; /* NULL without --growth */
    json_t *result;
    bool leaks_count;
    uint64_t max_peak; /* or 0 */
    struct gp_tally tallies[GP_MAX_DEVICES];
    uint64_t peak_lines[GP_MAX_DEVICES];
    uint64_t findings, live_blocks, live_bytes, live_segments;
    uint64_t refused_requests, refused_frees, first_refused_free;
};

static void report_finding(void *context, uint64_t line, const char *reason)
{
    struct checking *checking = context;

    if (++checking->findings > MAX_FINDINGS)
        return;
    if (checking->result) {
        json_array_append_new(
            json_object_get(checking->result, "findings"),
            json_pack("{s:I, s:o}", "line", (json_int_t)line, "reason", cli_json_string(reason)));
    } else {
        cli_clear_progress();
        cli_line("%s:%" PRIu64 ": %s", checking->reader->path, line, reason);
    }
}

static void report_live(void *context, const struct gp_audit_block *block)
{
    struct checking *checking = context;
    char addr[24], what[128];

    checking->live_blocks++;
    checking->live_segments += block->is_segment;
    checking->live_bytes += block->size;
    snprintf(addr, sizeof addr, "%#" PRIx64, block->addr);
    snprintf(what, sizeof what, "%sblock %s of %" PRIu64 " bytes on device %d is live at the end",
             checking->leaks_count ? "leak: " : "", addr, block->size, block->device);

    if (checking->leaks_count)
        report_finding(checking, block->line, what);
    else if (!checking->result && !block->is_segment &&
             checking->live_blocks - checking->live_segments <= MAX_LIVE_AS_TEXT)
        cli_line("%s:%" PRIu64 ": note: %s", checking->reader->path, block->line, what);
    if (checking->result && checking->live_blocks <= MAX_LIVE_AS_JSON)
        json_array_append_new(json_object_get(checking->result, "live"),
                              json_pack("{s:i, s:s, s:I, s:I}", "device", block->device, "addr",
                                        addr, "size", (json_int_t)block->size, "line",
                                        (json_int_t)block->line));
}

/* What the device had to give; or if the input does not tell that, what was asked for. */
static uint64_t peak_of(const struct checking *checking, int device)
{
    const struct gp_tally *tally = &checking->tallies[device];
    if (!checking->reader->has_chunks)
        return tally->usage.requested.peak;
    return gp_tally_peaks(tally, checking->reader->earlier_peaks[device]).reserved;
}

static bool follow_peak(struct checking *checking, const struct gp_event *event)
{
    uint64_t before = peak_of(checking, event->device);
    bool has_memory =
        gp_tally_feed(&checking->tallies[event->device], &checking->reader->flags, event);
    if (peak_of(checking, event->device) > before)
        checking->peak_lines[event->device] = checking->reader->line;
    return has_memory;
}

static void compare_peaks(struct checking *checking)
{
    if (checking->max_peak && gp_reader_lacks_history(checking->reader))
        report_finding(checking, 1, "it has no history, so its peak may be over --max-peak");
    for (int device = 0; device < GP_MAX_DEVICES && checking->max_peak; device++) {
        uint64_t peak = peak_of(checking, device);
        if (peak <= checking->max_peak)
            continue;
        char *reason =
            cli_format("device %d peaks at %" PRIu64 " bytes (%s) %s, over --max-peak %s", device,
                       peak, GP_HUMAN(peak), checking->reader->has_chunks ? "reserved" : "live",
                       GP_HUMAN(checking->max_peak));
        report_finding(checking, gp_max(checking->peak_lines[device], 1), reason);
        free(reason);
    }
}

static void report_growth(struct checking *checking)
{
    const struct gp_profile *profile = checking->profile;

    if (gp_reader_lacks_history(checking->reader))
        report_finding(checking, 1, "growth cannot be judged: it has no history");
    if (cli_cache_hides_tensors(profile))
        report_finding(
            checking, 1,
            cli_tracking_would_help(profile)
                ? "growth cannot be judged: a framework's cache hides the tensors; record with "
                  "`run --tensors`"
                : "growth cannot be judged: a framework's cache was on, and reports no tensors");
    for (int device = 0; device < GP_MAX_DEVICES; device++) {
        if (!profile->devices[device])
            continue;
        struct gp_sites sites = cli_growing_sites(profile, device);
        for (const struct gp_site *site = sites.rows; site < sites.rows + sites.count; site++) {
            char *reason = cli_format("growth: %s more on device %d since the warm-up, by %.200s%s",
                                      GP_HUMAN(site->amount.bytes), device, site->owner->site,
                                      GP_CALLS(site->owner, 3));
            report_finding(checking, checking->reader->line, reason);
            free(reason);
        }
        free(sites.rows);
    }
}

static bool take(void *context, const struct gp_event *event)
{
    struct checking *checking = context;

    checking->refused_requests += gp_reader_is_refusal(checking->reader, event);
    if (event->op == GP_OP_FREE_REFUSED && checking->refused_frees++ == 0)
        checking->first_refused_free = checking->reader->line;
    return gp_audit_feed(checking->audit, event) &&
           (!checking->max_peak || follow_peak(checking, event)) &&
           (!checking->profile || gp_profile_only_pass(checking->profile, event)) &&
           (!checking->replay || gp_replay_feed(checking->replay, event, checking->reader->line));
}

static void compare_with_replay(struct checking *checking)
{
    const struct gp_replay_result *replayed = gp_replay_finish(checking->replay);
    if (!replayed)
        cli_die("out of memory");
    if (replayed->mismatch_line) {
        char *reason = cli_format("replay differs: %s", replayed->mismatch.text);
        report_finding(checking, replayed->mismatch_line, reason);
        free(reason);
    }
}

static void add_notes(const struct checking *checking)
{
    const struct gp_reader *reader = checking->reader;
    json_t *result = checking->result;

    if (checking->live_blocks && !checking->leaks_count)
        cli_note(reader, result,
                 "%" PRIu64 " block(s), %s in all, are live at the end; only --leaks fails on that",
                 checking->live_blocks, GP_HUMAN(checking->live_bytes));
    if (checking->live_segments)
        cli_note(reader, result,
                 "%" PRIu64
                 " live block(s) are segments, which a framework's cache keeps until the end",
                 checking->live_segments);
    if (checking->refused_requests)
        cli_note(reader, result, "%" PRIu64 " request(s) were refused; `growpool explain` says why",
                 checking->refused_requests);
    if (checking->refused_frees)
        cli_note(reader, result,
                 "the job made %" PRIu64 " invalid free(s), the first on line %" PRIu64
                 "; each was refused and changed nothing",
                 checking->refused_frees, checking->first_refused_free);
    if (!reader->has_pool)
        cli_note(reader, result,
                 "it records no pool of growpool's, so only its blocks were checked");
    else if (!checking->replay)
        cli_note(reader, result,
                 "without its start, the addresses cannot be compared with a replay's");
}

static void conclude(const struct checking *checking)
{
    const struct gp_reader *reader = checking->reader;
    json_t *result = checking->result;

    if (result) {
        json_object_set_new(result, "finding_count", json_integer((json_int_t)checking->findings));
        json_object_set_new(result, "live_blocks", json_integer((json_int_t)checking->live_blocks));
        json_object_set_new(result, "live_bytes", json_integer((json_int_t)checking->live_bytes));
    } else if (checking->findings) {
        cli_line("%s: FAILED: %" PRIu64 " finding(s) in %" PRIu64 " events%s", reader->path,
                 checking->findings, reader->events,
                 checking->findings > MAX_FINDINGS ? "; only the first are shown" : "");
    } else {
        cli_line("%s: ok: %" PRIu64 " events%s", reader->path, reader->events,
                 checking->replay ? ", and a replay gives every recorded address" : "");
    }
}

static int check_trace(const struct cli_trace *trace)
{
    const struct cli_request *request = trace->request;
    struct gp_reader *reader = trace->reader;
    json_t *result = trace->result;
    struct checking checking = {reader, .result = result, .leaks_count = request->given[CLI_LEAKS],
                                .max_peak = cli_size(request, CLI_MAX_PEAK)};
    struct gp_flags flags = gp_replay_flags(&reader->flags, &request->flags);
    struct gp_replay_setup setup = {&flags, &reader->flags, .exact = true};
    struct gp_profile profile;

    gp_profile_init(&profile, reader, trace->context);
    checking.profile = request->given[CLI_GROWTH] ? &profile : NULL;
    json_object_set_new(result, "findings", json_array());
    json_object_set_new(result, "live", json_array());
    checking.audit = cli_check_alloc(gp_audit_new(reader, report_finding, &checking));
    checking.replay =
        gp_reader_replays_exactly(reader) ? cli_check_alloc(gp_replay_new(&setup)) : NULL;

    bool readable = cli_stream(reader, take, &checking);
    if (readable) {
        if (checking.replay)
            compare_with_replay(&checking);
        compare_peaks(&checking);
        if (checking.profile)
            report_growth(&checking);
        if (trace->left_out->shares_name &&
            (checking.max_peak || checking.leaks_count || checking.profile))
            report_finding(&checking, 1, trace->left_out->text);
        gp_audit_each_live(checking.audit, report_live, &checking);
        add_notes(&checking);
        conclude(&checking);
    }
    gp_replay_delete(checking.replay);
    gp_audit_delete(checking.audit);
    gp_profile_destroy(&profile);
    for (int device = 0; device < GP_MAX_DEVICES; device++)
        gp_tally_destroy(&checking.tallies[device]);
    return !readable ? CLI_TROUBLE : checking.findings ? CLI_FINDINGS : CLI_CLEAN;
}

static int check(struct cli_request *request)
{
    struct gp_owners owners = {0};

    int status = cli_each_trace(request, check_trace, &owners);
    gp_owners_destroy(&owners);
    return status;
}

const struct cli_verb cli_check = {
    .name = "check",
    .summary = "verify a trace",
    .operands = CLI_TRACES,
    .options = CLI_TAKES(CLI_LEAKS) | CLI_TAKES(CLI_GROWTH) | CLI_TAKES(CLI_MAX_PEAK) |
               CLI_PROCESS_OPTIONS | CLI_TAKES(CLI_JSON),
    .details = "Verifies that no live blocks overlap, that each lies aligned in a chunk, that no\n"
               "free is double or unknown, that no chunk goes while in use, that the limit held\n"
               "and that no event is missing; and likewise for any tensors and their segments.\n"
               "Then it replays the trace and compares every address. Under a framework's cache,\n"
               "--growth fails unless the trace was recorded with --tensors.\n",
    .examples = "  growpool check job.*.jsonl\n"
                "  growpool check --leaks --max-peak 20GB traces/\n"
                "  growpool check --growth job.jsonl\n",
    .run = check,
};
