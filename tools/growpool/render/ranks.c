#include "render/ranks.h"

#include "base/clock.h"

#include <inttypes.h>
#include <stdlib.h>

/* A rank stands out if its peak is this far from the median. */
#define IMBALANCE   0.10
#define MAX_MISSING 4096

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int by_launch(const struct cli_process *a, const struct cli_process *b)
{
    return strverscmp(a->job, b->job) ? strverscmp(a->job, b->job)
                                      : compare(a->attempt, b->attempt);
}

static int by_launch_and_rank(const void *left, const void *right)
{
    const struct cli_process *a = *(struct cli_process *const *)left,
                             *b = *(struct cli_process *const *)right;
    int order = by_launch(a, b) ? by_launch(a, b) : compare(a->rank, b->rank);
    order = order ? order : compare(a->offset_ns, b->offset_ns);
    return order ? order : strverscmp(a->source->name, b->source->name);
}

void cli_sort_processes(struct cli_process **processes, size_t count)
{
    qsort(processes, count, sizeof(struct cli_process *), by_launch_and_rank);
}

static struct gp_level peak_on(const struct cli_process *process, int device)
{
    return gp_tally_peaks(&process->refusals.tallies[device],
                          process->source->reader.earlier_peaks[device]);
}

static uint64_t peak_of(const struct cli_process *process)
{
    uint64_t peak = 0;
    for (int i = 0; i < GP_MAX_DEVICES; i++)
        peak += peak_on(process, i).requested;
    return peak;
}

static const char *ending_of(const struct cli_process *process)
{
    const struct gp_refusal *last = gp_refusals_last(&process->refusals);
    if (last && last->in_a_row)
        return "out_of_memory";
    return process->source->reader.clean_end  ? "clean"
           : process->source->reader.has_pool ? "cut_off"
                                              : "unknown";
}

static void add_rows(json_t *rows, const struct cli_process *process)
{
    const struct gp_reader *reader = &process->source->reader;

    for (int i = 0; i < GP_MAX_DEVICES; i++) {
        const struct gp_usage *usage = &process->refusals.tallies[i].usage;
        uint64_t tensors = process->refusals.tallies[i].tensors.peak;
        if (process->events[i] == 0 && (i > 0 || reader->devices_seen))
            continue;
        json_array_append_new(
            rows,
            json_pack(
                "{s:o, s:i, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:s, s:o}", "rank",
                cli_json_size(process->rank), "device", i, "host",
                cli_json_string(gp_json_text(reader->header, "host")), "pid",
                cli_json_size(gp_json_size(reader->header, "pid", GP_UNLIMITED)), "events",
                cli_json_size(process->events[i]), "peak_requested",
                cli_json_size(peak_on(process, i).requested), "peak_tensors",
                cli_json_size(tensors ? tensors : GP_UNLIMITED), "peak_reserved",
                cli_json_size(reader->has_chunks ? peak_on(process, i).reserved : GP_UNLIMITED),
                "refusals", cli_json_size(reader->has_chunks ? usage->refusals : usage->failures),
                "last_ns", cli_json_size(process->last_ns), "end", ending_of(process), "trace",
                cli_json_string(reader->path)));
    }
}

static void find_gaps(json_t *attempt, struct cli_process *const *processes, size_t count)
{
    json_t *missing = json_array(), *repeated = json_array();
    uint64_t ranks = 0, next = 0;

    for (size_t i = 0; i < count; i++)
        ranks = gp_max(ranks, gp_json_size(processes[i]->source->reader.header, "world_size", 0));
    for (size_t i = 0; i <= count; i++) {
        bool is_past = i == count || processes[i]->rank == GP_UNLIMITED;
        uint64_t rank = is_past ? ranks : processes[i]->rank;
        for (; next < rank && json_array_size(missing) < MAX_MISSING; next++)
            json_array_append_new(missing, cli_json_size(next));
        if (is_past)
            break;
        if (i > 0 && processes[i - 1]->rank == rank && (i < 2 || processes[i - 2]->rank != rank))
            json_array_append_new(repeated, cli_json_size(rank));
        next = rank + 1;
    }
    json_object_set_new(attempt, "world_size", cli_json_size(ranks ? ranks : GP_UNLIMITED));
    json_object_set_new(attempt, "missing_ranks", missing);
    json_object_set_new(attempt, "repeated_ranks", repeated);
}

static int ascending(const void *left, const void *right)
{
    return compare(*(const uint64_t *)left, *(const uint64_t *)right);
}

static void find_imbalance(json_t *attempt, struct cli_process *const *processes, size_t count)
{
    uint64_t *peaks = cli_check_alloc(calloc(count + 1, sizeof *peaks));
    json_t *outliers = json_array();

    for (size_t i = 0; i < count; i++)
        peaks[i] = peak_of(processes[i]);
    qsort(peaks, count, sizeof *peaks, ascending);
    uint64_t median = (peaks[(count - 1) / 2] + peaks[count / 2]) / 2;
    for (size_t i = 0; i < count && median > 0; i++) {
        double ratio = (double)peak_of(processes[i]) / (double)median;
        if (ratio > 1 + IMBALANCE || ratio < 1 - IMBALANCE)
            json_array_append_new(outliers, json_pack("{s:o, s:o, s:f}", "rank",
                                                      cli_json_size(processes[i]->rank), "trace",
                                                      cli_json_string(processes[i]->source->name),
                                                      "ratio", ratio));
    }
    json_object_set_new(attempt, "median_peak_requested", cli_json_size(median));
    json_object_set_new(attempt, "imbalance", outliers);
    free(peaks);
}

/* An out-of-memory error counts before a trace that just stops: launchers kill the other ranks. */
static json_t *first_failure(struct cli_process *const *processes, size_t count)
{
    const struct cli_process *first = NULL;
    uint64_t first_ns = GP_UNLIMITED;
    bool first_refused = false;

    for (size_t i = 0; i < count; i++) {
        const struct gp_refusal *refusal = gp_refusals_last(&processes[i]->refusals);
        bool refused = refusal && refusal->in_a_row;
        uint64_t ns =
            refused ? processes[i]->offset_ns + refusal->event.time_ns : processes[i]->last_ns;
        if ((refused || strcmp(ending_of(processes[i]), "cut_off") == 0) &&
            (refused == first_refused ? ns < first_ns : refused)) {
            first = processes[i];
            first_ns = ns;
            first_refused = refused;
        }
    }
    if (!first)
        return json_null();
    return json_pack("{s:o, s:o, s:s, s:o}", "rank", cli_json_size(first->rank), "trace",
                     cli_json_string(first->source->name), "end", ending_of(first), "at_ns",
                     cli_json_size(first_ns));
}

json_t *cli_describe_attempts(struct cli_process *const *sorted, size_t count, bool *is_whole)
{
    json_t *attempts = json_array();

    *is_whole = true;
    for (size_t start = 0, end = 0; start < count; start = end) {
        json_t *rows = json_array();
        for (; end < count && by_launch(sorted[start], sorted[end]) == 0; end++)
            add_rows(rows, sorted[end]);
        json_t *attempt =
            json_pack("{s:o, s:o, s:o, s:o}", "job", cli_json_string(sorted[start]->job), "attempt",
                      cli_json_size(sorted[start]->attempt), "ranks", rows, "first_failure",
                      first_failure(sorted + start, end - start));
        find_gaps(attempt, sorted + start, end - start);
        find_imbalance(attempt, sorted + start, end - start);
        *is_whole &= json_array_size(json_object_get(attempt, "missing_ranks")) +
                         json_array_size(json_object_get(attempt, "repeated_ranks")) ==
                     0;
        json_array_append_new(attempts, attempt);
    }
    return attempts;
}

/* As "1, 4-7". */
static void print_ranks(const char *label, const json_t *ranks)
{
    size_t count = json_array_size(ranks);

    for (size_t start = 0, end = 0; start < count; start = ++end) {
        uint64_t first = gp_json_whole(json_array_get(ranks, start), 0);
        while (end + 1 < count &&
               gp_json_whole(json_array_get(ranks, end + 1), 0) == first + end + 1 - start)
            end++;
        printf("%s%" PRIu64, start ? ", " : label, first);
        if (end > start)
            printf("-%" PRIu64, first + end - start);
    }
    if (count > 0)
        putchar('\n');
}

/* "rank 3", or the trace's name. */
static const char *process_label(char text[static 32], const json_t *entry)
{
    uint64_t rank = gp_json_size(entry, "rank", GP_UNLIMITED);
    snprintf(text, 32, "rank %" PRIu64, rank);
    return rank == GP_UNLIMITED ? gp_json_text(entry, "trace") : text;
}

static void print_findings(const json_t *attempt)
{
    const json_t *failure = json_object_get(attempt, "first_failure"), *outlier;
    double seconds = (double)gp_json_size(failure, "at_ns", 0) / GP_NS_PER_S;
    char name[32];
    size_t i;

    print_ranks("missing ranks: ", json_object_get(attempt, "missing_ranks"));
    print_ranks("repeated ranks: ", json_object_get(attempt, "repeated_ranks"));
    json_array_foreach (json_object_get(attempt, "imbalance"), i, outlier)
        cli_line("imbalance: %s peaks at %.2f times the median of %s", process_label(name, outlier),
                 json_number_value(json_object_get(outlier, "ratio")),
                 GP_HUMAN(gp_json_size(attempt, "median_peak_requested", 0)));
    if (strcmp(gp_json_text(failure, "end"), "out_of_memory") == 0)
        cli_line("failed first: %s ran out of memory at %.3f s; `growpool explain` says why",
                 process_label(name, failure), seconds);
    else if (json_is_object(failure))
        cli_line("failed first: of those with no clean end, %s fell silent first, at %.3f s",
                 process_label(name, failure), seconds);
}

static bool has_tensors(const json_t *rows)
{
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (gp_json_size(json_array_get(rows, i), "peak_tensors", 0))
            return true;
    return false;
}

/* The tensors' column takes its width twice, so that a width of 0 leaves it out. */
#define ROW "%5s %6s  %-16.16s %8s %10s%*.*s %11s %13s %7s  %s%s%s"

void cli_print_attempts(const json_t *attempts)
{
    const json_t *attempt, *row;
    size_t i, j;

    json_array_foreach (attempts, i, attempt) {
        const char *job = gp_json_text(attempt, "job");
        int width = has_tensors(json_object_get(attempt, "ranks")) ? 13 : 0;
        fputs(i ? "\n" : "", stdout);
        if (json_array_size(attempts) > 1)
            cli_line("attempt %" PRIu64 "%s%.100s", gp_json_size(attempt, "attempt", 0),
                     *job ? " of job " : "", job);
        cli_line(ROW, "rank", "device", "host", "pid", "events", width, width, "peak tensors",
                 "peak live", "peak reserved", "refused", "end", "", "");
        json_array_foreach (json_object_get(attempt, "ranks"), j, row) {
            bool has_rank = !json_is_null(json_object_get(row, "rank"));
            cli_line(ROW, CLI_COUNT_CELL(row, "rank"), CLI_COUNT_CELL(row, "device"),
                     gp_json_text(row, "host"), CLI_COUNT_CELL(row, "pid"),
                     CLI_COUNT_CELL(row, "events"), width, width,
                     CLI_SIZE_CELL(row, "peak_tensors"), CLI_SIZE_CELL(row, "peak_requested"),
                     CLI_SIZE_CELL(row, "peak_reserved"), CLI_COUNT_CELL(row, "refusals"),
                     gp_json_text(row, "end"), has_rank ? "" : "  ",
                     has_rank ? "" : gp_json_text(row, "trace"));
        }
        print_findings(attempt);
    }
}
