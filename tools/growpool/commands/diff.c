#include "input/profiling.h"

#include "flags/value.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAX_TEXT_ROWS 20
#define MAX_JSON_ROWS 1000

enum side {
    BEFORE,
    AFTER,
    SIDES,
};

struct peaks {
    uint64_t rank; /* GP_UNLIMITED if it has none */
    int device;
    uint64_t requested[SIDES], reserved[SIDES], tensors[SIDES];
};

struct site {
    const char *name;
    uint64_t at_peak[SIDES], at_end[SIDES], allocations[SIDES];
    const struct gp_owner *owner; /* a stack of the call; for a site, of its most changed call */
};

struct comparison {
    struct gp_owners owners;
    struct gp_map peaks, sites;
    struct gp_map calls; /* a struct site for each site and innermost frame */
    enum side side;
    size_t sources[SIDES];
    uint64_t first_rank;
    bool has_ranks, lacks_chunks, lacks_events;
    json_t *notes; /* NULL without --json */
    struct gp_limit tolerance;
};

static struct site *add_row(struct gp_map *map, uint64_t key, const struct gp_site *row,
                            enum gp_moment moment, enum side side)
{
    struct site *site = cli_check_alloc(gp_map_get_or_create(map, key, sizeof *site));

    site->name = row->owner->site;
    (moment == GP_AT_PEAK ? site->at_peak : site->at_end)[side] += row->amount.bytes;
    site->allocations[side] += moment == GP_AT_PEAK ? row->allocations : 0;
    return site;
}

static void add_sites(struct comparison *comparison, const struct gp_device_profile *device,
                      enum gp_moment moment)
{
    struct gp_sites found = cli_sites_at(device, moment);

    for (const struct gp_site *row = found.rows; row < found.rows + found.count; row++) {
        const struct gp_owner *owner = row->owner;
        uint64_t site = (uintptr_t)owner->site;
        uint64_t call = gp_owner_call_key(owner);
        add_row(&comparison->sites, site, row, moment, comparison->side);
        add_row(&comparison->calls, call, row, moment, comparison->side)->owner = owner;
    }
    free(found.rows);
}

static void add_device(struct comparison *comparison, const struct gp_device_profile *device,
                       struct gp_level earlier, uint64_t rank, int index)
{
    struct gp_level peak = gp_tally_peaks(&device->tally, earlier);
    struct peaks *peaks = cli_check_alloc(
        gp_map_get_or_create(&comparison->peaks, rank * GP_MAX_DEVICES + index, sizeof *peaks));
    enum side side = comparison->side;

    peaks->rank = rank;
    peaks->device = index;
    peaks->requested[side] = gp_max(peaks->requested[side], peak.requested);
    peaks->reserved[side] = gp_max(peaks->reserved[side], peak.reserved);
    peaks->tensors[side] = gp_max(peaks->tensors[side], device->tally.tensors.peak);
    add_sites(comparison, device, GP_AT_PEAK);
    add_sites(comparison, device, GP_AT_LAST_ALLOCATION);
}

/* One trace is compared with one other whatever their ranks. */
static uint64_t rank_to_match(struct comparison *comparison, const struct cli_source *source)
{
    uint64_t rank = cli_rank_of(&source->reader);

    comparison->has_ranks |= source->source_count > 1;
    if (comparison->sources[comparison->side]++ == 0 && comparison->side == BEFORE)
        comparison->first_rank = rank;
    return comparison->sources[BEFORE] == 1 && source->source_count == 1 ? comparison->first_rank
                                                                         : rank;
}

static void add_notes(struct comparison *comparison, const struct gp_profile *profile)
{
    const struct gp_reader *reader = profile->reader;
    json_t *result = comparison->notes ? json_pack("{s:[]}", "notes") : NULL, *note;
    size_t i;

    cli_note_extent(reader, result);
    if (cli_tracking_would_help(profile))
        cli_note(reader, result,
                 "its call sites leave out the tensors; `run --tensors` names those");
    json_array_foreach (json_object_get(result, "notes"), i, note)
        json_array_append_new(
            comparison->notes,
            json_pack("{s:o, s:O}", "trace", cli_json_string(reader->path), "note", note));
    json_decref(result);
    comparison->lacks_events |=
        reader->gap_line || reader->events == 0 || gp_reader_lacks_history(reader);
}

static int add_source(void *context, struct cli_source *source)
{
    struct comparison *comparison = context;
    uint64_t rank = rank_to_match(comparison, source);
    struct gp_profile profile;

    bool readable = cli_profile(&profile, &source->reader, &comparison->owners, 0);
    for (int i = 0; readable && i < GP_MAX_DEVICES; i++)
        if (profile.devices[i])
            add_device(comparison, profile.devices[i], source->reader.earlier_peaks[i], rank, i);
    if (readable)
        add_notes(comparison, &profile);
    comparison->lacks_events |= source->left_out.shares_name;
    comparison->lacks_chunks |= !source->reader.has_chunks;
    gp_profile_destroy(&profile);
    cli_source_delete(source);
    return readable ? CLI_CLEAN : CLI_TROUBLE;
}

static uint64_t distance(const uint64_t pair[SIDES])
{
    return gp_max(pair[BEFORE], pair[AFTER]) - gp_min(pair[BEFORE], pair[AFTER]);
}

static int by_rank_and_device(const void *left, const void *right)
{
    const struct peaks *a = *(struct peaks *const *)left, *b = *(struct peaks *const *)right;
    return a->rank != b->rank ? (a->rank > b->rank) - (a->rank < b->rank) : a->device - b->device;
}

static uint64_t weight(const struct site *site)
{
    uint64_t bytes = gp_max(distance(site->at_peak), distance(site->at_end));
    return bytes ? bytes + 1 : distance(site->allocations) > 0;
}

static int most_changed_first(const void *left, const void *right)
{
    const struct site *a = *(struct site *const *)left, *b = *(struct site *const *)right;
    return weight(a) != weight(b) ? (weight(a) < weight(b)) - (weight(a) > weight(b))
                                  : strcmp(a->name, b->name);
}

static int most_changed_call_first(const void *left, const void *right)
{
    const struct gp_owner *a = (*(struct site *const *)left)->owner,
                          *b = (*(struct site *const *)right)->owner;
    int order = most_changed_first(left, right);
    return order ? order : strcmp(gp_owner_call(a), gp_owner_call(b));
}

/* Under a trainer there is one site, so its name alone does not say what changed. */
static void choose_calls(const struct comparison *comparison)
{
    struct site **calls =
        cli_check_alloc(gp_map_sorted(&comparison->calls, most_changed_call_first));

    for (struct site **call = calls; *call; call++) {
        struct site *site = gp_map_get(&comparison->sites, (uintptr_t)(*call)->name);
        site->owner = site->owner ? site->owner : (*call)->owner;
    }
    free(calls);
}

static bool has_grown(const struct comparison *comparison, const uint64_t pair[SIDES])
{
    return (double)gp_excess(pair[AFTER], pair[BEFORE]) >
           (double)comparison->tolerance.bytes +
               (double)pair[BEFORE] * comparison->tolerance.percent / 100;
}

/* A run whose framework does not report its tensors has no peak of them to compare. */
static bool has_tensors(const struct peaks *peaks)
{
    return peaks->tensors[BEFORE] && peaks->tensors[AFTER];
}

static bool is_over(const struct comparison *comparison, const struct peaks *peaks)
{
    return has_grown(comparison, peaks->requested) ||
           (has_tensors(peaks) && has_grown(comparison, peaks->tensors)) ||
           (!comparison->lacks_chunks && has_grown(comparison, peaks->reserved));
}

#define CHANGE(pair) change((char[GP_HUMAN_MAX + 1]){0}, pair)

static const char *change(char text[static GP_HUMAN_MAX + 1], const uint64_t pair[SIDES])
{
    text[0] = pair[AFTER] < pair[BEFORE] ? '-' : '+';
    gp_human_size(text + 1, distance(pair));
    return distance(pair) ? text : "same";
}

static void print_pair(const char *label, const uint64_t pair[SIDES])
{
    printf("  %-14s %12s %12s %13s", label, GP_HUMAN(pair[BEFORE]), GP_HUMAN(pair[AFTER]),
           CHANGE(pair));
    if (pair[BEFORE] && distance(pair))
        printf(" %+.1f%%", 100 * ((double)pair[AFTER] / (double)pair[BEFORE] - 1));
    putchar('\n');
}

static void print_comparison(const struct comparison *comparison, struct peaks **peaks,
                             struct site **sites)
{
    size_t shown = 0;

    printf("  %-14s %12s %12s %13s\n", "", "before", "after", "change");
    for (; *peaks; peaks++) {
        if ((*peaks)->rank != GP_UNLIMITED)
            printf("rank %" PRIu64 ", ", (*peaks)->rank);
        printf("device %d\n", (*peaks)->device);
        print_pair("peak live", (*peaks)->requested);
        if (has_tensors(*peaks))
            print_pair("peak tensors", (*peaks)->tensors);
        if (!comparison->lacks_chunks)
            print_pair("peak reserved", (*peaks)->reserved);
    }
    puts(*sites ? "\n  at the peak    at the end  allocations  call site"
                : "\nno call site changed");
    for (; sites[shown] && shown < MAX_TEXT_ROWS; shown++)
        cli_line("%13s %13s %+12" PRId64 "  %.200s%s", CHANGE(sites[shown]->at_peak),
                 CHANGE(sites[shown]->at_end),
                 (int64_t)(sites[shown]->allocations[AFTER] - sites[shown]->allocations[BEFORE]),
                 sites[shown]->name, GP_CALLS(sites[shown]->owner, 1));
    if (sites[shown])
        puts("and more, which --json lists");
}

static json_t *pair_json(const uint64_t pair[SIDES])
{
    return json_pack("{s:o, s:o, s:I}", "before", cli_json_size(pair[BEFORE]), "after",
                     cli_json_size(pair[AFTER]), "change",
                     (json_int_t)(pair[AFTER] - pair[BEFORE]));
}

static json_t *comparison_json(const struct comparison *comparison, struct peaks **peaks,
                               struct site **sites, bool ok)
{
    json_t *devices = json_array(), *changed = json_array();

    for (; *peaks; peaks++)
        json_array_append_new(
            devices,
            json_pack(
                "{s:o, s:i, s:o, s:o, s:o}", "rank", cli_json_size((*peaks)->rank), "device",
                (*peaks)->device, "peak_requested", pair_json((*peaks)->requested), "peak_tensors",
                has_tensors(*peaks) ? pair_json((*peaks)->tensors) : json_null(), "peak_reserved",
                comparison->lacks_chunks ? json_null() : pair_json((*peaks)->reserved)));
    for (size_t i = 0; sites[i] && i < MAX_JSON_ROWS; i++)
        json_array_append_new(
            changed, json_pack("{s:o, s:o, s:o, s:o, s:o}", "name", cli_json_string(sites[i]->name),
                               "calls", cli_json_string(GP_CALLS(sites[i]->owner, 1)), "at_peak",
                               pair_json(sites[i]->at_peak), "at_end", pair_json(sites[i]->at_end),
                               "allocations", pair_json(sites[i]->allocations)));
    return json_pack("{s:b, s:o, s:o, s:O}", "ok", ok, "devices", devices, "sites", changed,
                     "notes", comparison->notes);
}

static int conclude(const struct comparison *comparison, const struct cli_request *request)
{
    struct peaks **peaks = cli_check_alloc(gp_map_sorted(&comparison->peaks, by_rank_and_device));
    struct site **sites = cli_check_alloc(gp_map_sorted(&comparison->sites, most_changed_first)),
                **end = sites;
    const char *tolerance = request->given[CLI_TOLERANCE];
    bool ok = !tolerance || !comparison->lacks_events;

    choose_calls(comparison);
    while (*end && weight(*end) > 0)
        end++;
    *end = NULL;
    for (size_t i = 0; peaks[i]; i++) {
        ok &= !tolerance || !is_over(comparison, peaks[i]);
        peaks[i]->rank = comparison->has_ranks ? peaks[i]->rank : GP_UNLIMITED;
    }
    if (request->given[CLI_JSON])
        cli_print_json(stdout, comparison_json(comparison, peaks, sites, ok));
    else
        print_comparison(comparison, peaks, sites);
    if (tolerance && !request->given[CLI_JSON] && comparison->lacks_events)
        puts("FAILED: events are missing, so the peaks cannot be compared");
    else if (tolerance && !request->given[CLI_JSON])
        cli_line("%s peak grew by more than %s", ok ? "ok: no" : "FAILED: a", tolerance);
    free(peaks);
    free(sites);
    return ok ? CLI_CLEAN : CLI_FINDINGS;
}

static int diff(struct cli_request *request)
{
    struct comparison comparison = {.notes = request->given[CLI_JSON] ? json_array() : NULL};
    const char *tolerance = request->given[CLI_TOLERANCE];
    int status = CLI_CLEAN;

    /* "1" could be meant as 1%, or as 1 MiB. */
    if (tolerance && !gp_parse_percent(tolerance, &comparison.tolerance.percent) &&
        (!gp_parse_size(tolerance, 1, &comparison.tolerance.bytes) ||
         (comparison.tolerance.bytes && !strpbrk(tolerance, "bBkKmMgGtT"))))
        cli_die("--tolerance: bad value \"%s\"; expected a percentage (1%%) or a size with a unit "
                "(64MB)",
                tolerance);
    for (; comparison.side < SIDES && status == CLI_CLEAN; comparison.side++)
        status = cli_each_source(request, (char *[]){request->operands[comparison.side], NULL},
                                 add_source, &comparison);
    comparison.lacks_events |= cli_inputs_were_skipped();
    if (status == CLI_CLEAN)
        status = conclude(&comparison, request);
    cli_say_missing_files(&comparison.owners);
    json_decref(comparison.notes);
    gp_map_destroy_all(&comparison.peaks);
    gp_map_destroy_all(&comparison.sites);
    gp_map_destroy_all(&comparison.calls);
    gp_owners_destroy(&comparison.owners);
    return status;
}

const struct cli_verb cli_diff = {
    .name = "diff",
    .summary = "compare two runs, by call site",
    .operands = CLI_TWO_TRACES,
    .rereads = true,
    .options = CLI_TAKES(CLI_TOLERANCE) | CLI_PROCESS_OPTIONS | CLI_TAKES(CLI_JSON),
    .details =
        "Compares the peaks of each rank and device, and what each call site had live at\n"
        "the peak and at the end, which is the last allocation. Without --tolerance it only\n"
        "reports.\n",
    .examples = "  growpool diff main.jsonl branch.jsonl --tolerance 1%\n",
    .run = diff,
};
