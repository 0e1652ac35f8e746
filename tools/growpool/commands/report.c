#include "render/page.h"
#include "render/sites.h"
#include "render/spill.h"

#include "base/clock.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAX_TEXT_ROWS 10
#define MAX_JSON_ROWS 1000
#define BAR           "##############################"

static const struct {
    const char *title, *key;
} groupings[GP_BY_ALL_FOUR] = {
    [GP_BY_LIBRARY] = {"library", "by_library"},
    [GP_BY_SITE] = {"call site", "by_site"},
    [GP_BY_SCOPE] = {"scope", "by_scope"},
    [GP_BY_ROUTE] = {"route", "by_route"},
};

struct reporting {
    struct gp_owners owners;
    struct cli_page *page; /* NULL without --html */
};

static double percent(uint64_t part, uint64_t whole)
{
    return whole ? 100 * (double)part / (double)whole : 0;
}

/* In percent, of what the job held on the device and on the host. */
static double utilisation(const struct gp_device_profile *device)
{
    const struct gp_usage *usage = &device->tally.usage;
    return percent(usage->requested.peak, usage->reserved.peak + device->spills.pages.peak);
}

static double seconds(uint64_t ns)
{
    return (double)ns / GP_NS_PER_S;
}

/* Times count from the recording's start, as a peak's does, even if its first events are gone. */
static void print_heading(const struct gp_profile *profile)
{
    const struct gp_reader *reader = profile->reader;

    if (reader->first_seq > 1)
        cli_line("%s: %" PRIu64 " events from %.3f s to %.3f s", reader->path, reader->events,
                 seconds(profile->first_ns), seconds(profile->last_ns));
    else
        cli_line("%s: %" PRIu64 " events over %.3f s", reader->path, reader->events,
                 seconds(profile->last_ns));
}

/* Not if the peak was among the events that are gone. */
static bool has_tensor_peak_time(const struct gp_profile *profile,
                                 const struct gp_device_profile *device)
{
    const struct gp_tally *tally = &device->tally;
    return gp_profile_has_times(profile) && gp_tally_has_tensor_events(tally) &&
           tally->tensors.bytes.peak == tally->tensors.peak;
}

static void print_figures(const struct gp_profile *profile, int index)
{
    const struct gp_device_profile *device = profile->devices[index];
    const struct gp_usage *usage = &device->tally.usage;
    uint64_t limit = gp_flags_budget(&profile->reader->flags, index, device->capacity);

    printf("\ndevice %d\n  peak live       %s", index, GP_HUMAN(usage->requested.peak));
    if (gp_profile_has_times(profile))
        printf(", at %.3f s", seconds(device->peak_ns));
    if (device->tally.tensors.peak)
        printf("\n  peak tensors    %s", GP_HUMAN(device->tally.tensors.peak));
    if (has_tensor_peak_time(profile, device))
        printf(", at %.3f s", seconds(device->tensor_peak_ns));
    if (profile->reader->has_chunks)
        printf("\n  peak reserved   %s\n  utilisation     %.1f%%", GP_HUMAN(usage->reserved.peak),
               utilisation(device));
    if (limit != GP_UNLIMITED)
        printf("\n  limit           %s", GP_HUMAN(limit));
    printf("\n  live at the end %s\n  requests        %" PRIu64 " served, %" PRIu64 " refused\n",
           GP_HUMAN(usage->requested.now), usage->allocations, device->refusals);
    if (profile->reader->has_pool)
        printf("  in the driver   %.3f s, for %" PRIu64 " chunks obtained and %" PRIu64
               " released; frees waited %.3f s for the GPU\n",
               seconds(device->driver_ns), usage->chunks_obtained, usage->chunks_released,
               seconds(device->wait_ns));
}

static void print_sizes(const struct gp_device_profile *device)
{
    uint64_t most = 1;

    for (int i = 0; i < GP_SIZE_CLASSES; i++)
        most = gp_max(most, device->sizes[i].count);
    printf("\n  %12s %11s %12s\n", "sizes up to", "requests", "bytes");
    for (int i = 0; i < GP_SIZE_CLASSES; i++)
        if (device->sizes[i].count)
            printf("  %12s %11" PRIu64 " %12s  %.*s\n", GP_HUMAN(UINT64_C(1) << i),
                   device->sizes[i].count, GP_HUMAN(device->sizes[i].bytes),
                   (int)((device->sizes[i].count * strlen(BAR) + most - 1) / most), BAR);
}

static void print_holders(const struct gp_device_profile *device, enum gp_grouping grouping)
{
    bool is_by_site = grouping == GP_BY_SITE;
    struct gp_holders holders = cli_holders(device, is_by_site ? GP_BY_CALL : grouping);
    size_t count = holders.by_key.count;
    uint64_t rest = 0;

    /* Skip a table whose only row is "no scope" or "no stack". */
    bool is_empty = count == 0 ||
                    (count == 1 &&
                     (grouping == GP_BY_SCOPE ? !holders.sorted[0]->first->scope
                                              : strcmp(holders.sorted[0]->name, GP_NO_STACK) == 0));
    if (!is_empty)
        printf("\n  live at the peak, by %s\n", groupings[grouping].title);
    for (size_t i = 0; i < count && !is_empty; i++) {
        const struct gp_holder *holder = holders.sorted[i];
        if (i < MAX_TEXT_ROWS)
            cli_line("  %12s %5.1f%% %7" PRIu64 " block(s)  %.200s%s", GP_HUMAN(holder->bytes),
                     percent(holder->bytes, device->held_at_peak), holder->blocks, holder->name,
                     is_by_site ? GP_CALLS(holder->owner, 1) : "");
        else
            rest += holder->bytes;
    }
    if (rest)
        printf("  %12s %5.1f%% in %zu more\n", GP_HUMAN(rest), percent(rest, device->held_at_peak),
               count - MAX_TEXT_ROWS);
    gp_holders_destroy(&holders);
}

/* Adds to a site's row, and returns it. */
static json_t *with_stack(json_t *row, const struct gp_owner *owner)
{
    json_t *stack = json_array();

    for (size_t i = 0; i < owner->depth; i++)
        json_array_append_new(stack, cli_json_string(owner->frames[i]));
    json_object_set_new(row, "calls", cli_json_string(GP_CALLS(owner, 1)));
    json_object_set_new(row, "stack", stack);
    return row;
}

static void print_growth(const struct gp_profile *profile, int index)
{
    struct gp_sites growing = cli_growing_sites(profile, index);

    if (growing.count)
        puts("\n  still growing after the warm-up");
    else if (profile->has_events && !cli_cache_hides_tensors(profile))
        puts("\n  nothing keeps growing after the warm-up");
    for (size_t i = 0; i < growing.count && i < MAX_TEXT_ROWS; i++) {
        json_t *site = with_stack(json_object(), growing.rows[i].owner);
        cli_line("  %12s more, from %s  %.200s%s", GP_HUMAN(growing.rows[i].amount.bytes),
                 GP_HUMAN(growing.rows[i].after_warmup), growing.rows[i].owner->site,
                 gp_json_text(site, "calls"));
        cli_print_stack(site, growing.rows[i].owner->below_python);
        json_decref(site);
    }
    if (growing.count > MAX_TEXT_ROWS)
        printf("  and %zu more sites, which --json lists\n", growing.count - MAX_TEXT_ROWS);
    if (cli_cache_hides_tensors(profile))
        puts(cli_tracking_would_help(profile)
                 ? "\n  whether tensors leak is not known: `run --tensors` would name them"
                 : "\n  whether tensors leak is not known: the cache reports none");
    free(growing.rows);
}

static void print_spill(const struct gp_profile *profile, int index)
{
    json_t *device =
        json_pack("{s:i, s:o}", "device", index, "spill", cli_spill_json(profile, index));

    cli_print_spill("  spilled        ", device);
    cli_print_spill_sites(device);
    json_decref(device);
}

static void print_device(const struct gp_profile *profile, int index)
{
    const struct gp_device_profile *device = profile->devices[index];
    uint64_t tensors = device->tally.tensors.bytes.peak;

    print_figures(profile, index);
    print_spill(profile, index);
    print_sizes(device);
    if (gp_tally_has_tensor_events(&device->tally))
        printf("\n  the holders below are at the tensors' peak: %s of tensors, and %s of blocks "
               "outside the cache\n",
               GP_HUMAN(tensors), GP_HUMAN(gp_excess(device->held_at_peak, tensors)));
    for (enum gp_grouping grouping = 0; grouping < GP_BY_ALL_FOUR; grouping++)
        print_holders(device, grouping);
    print_growth(profile, index);
}

struct figure {
    const char *key;
    uint64_t value;
    bool known;
};

static json_t *object_of(const struct figure *figures, size_t count)
{
    json_t *object = json_object();

    for (size_t i = 0; i < count; i++)
        json_object_set_new(object, figures[i].key,
                            cli_json_size(figures[i].known ? figures[i].value : GP_UNLIMITED));
    return object;
}

static json_t *holders_json(const struct gp_device_profile *device, enum gp_grouping grouping)
{
    struct gp_holders holders = cli_holders(device, grouping);
    json_t *list = json_array();

    for (size_t i = 0; holders.sorted[i] && i < MAX_JSON_ROWS; i++) {
        const struct gp_holder *holder = holders.sorted[i];
        json_t *row =
            json_pack("{s:o, s:o, s:o}", "name", cli_json_string(holder->name), "bytes",
                      cli_json_size(holder->bytes), "blocks", cli_json_size(holder->blocks));
        bool is_site = grouping == GP_BY_SITE || grouping == GP_BY_CALL;
        json_array_append_new(list, is_site ? with_stack(row, holder->owner) : row);
    }
    gp_holders_destroy(&holders);
    return list;
}

static json_t *tensors_json(const struct gp_profile *profile,
                            const struct gp_device_profile *device)
{
    const struct gp_tally *tally = &device->tally;
    bool has_events = gp_tally_has_tensor_events(tally);
    const struct figure figures[] = {
        {"peak", tally->tensors.peak, true},
        {"peak_time_ns", device->tensor_peak_ns, has_tensor_peak_time(profile, device)},
        {"other_at_peak", gp_excess(device->held_at_peak, tally->tensors.bytes.peak), has_events},
        {"live_at_end", tally->tensors.bytes.now, has_events},
        {"allocations", tally->tensors.allocations, has_events},
        {"frees", tally->tensors.frees, has_events},
    };
    return tally->tensors.peak ? object_of(figures, GP_COUNT(figures)) : json_null();
}

static json_t *figures_json(const struct gp_profile *profile, int index)
{
    const struct gp_device_profile *device = profile->devices[index];
    const struct gp_usage *usage = &device->tally.usage;
    bool has_pool = profile->reader->has_pool, has_chunks = profile->reader->has_chunks;
    const struct figure figures[] = {
        {"device", index, true},
        {"peak_requested", usage->requested.peak, true},
        {"peak_allocated", usage->allocated.peak, true},
        {"peak_reserved", usage->reserved.peak, has_chunks},
        {"peak_time_ns", device->peak_ns, gp_profile_has_times(profile)},
        {"reserved_at_peak", device->reserved_at_peak, has_chunks},
        {"live_at_end", usage->requested.now, true},
        {"limit", gp_flags_budget(&profile->reader->flags, index, device->capacity), true},
        {"allocations", usage->allocations, true},
        {"frees", usage->frees, true},
        {"refusals", device->refusals, true},
        {"driver_allocs", usage->chunks_obtained, has_chunks},
        {"driver_frees", usage->chunks_released, has_chunks},
        {"driver_ns", device->driver_ns, has_pool},
        {"wait_ns", device->wait_ns, has_pool},
    };
    json_t *object = object_of(figures, GP_COUNT(figures)), *growing = json_array();
    struct gp_sites sites = cli_growing_sites(profile, index);

    json_object_set_new(object, "tensors", tensors_json(profile, device));
    json_object_set_new(object, "spill", cli_spill_json(profile, index));
    json_object_set_new(object, "utilisation",
                        has_chunks ? json_real(utilisation(device) / 100) : json_null());
    for (size_t i = 0; i < sites.count && i < MAX_JSON_ROWS; i++)
        json_array_append_new(
            growing, with_stack(json_pack("{s:o, s:o, s:o}", "name",
                                          cli_json_string(sites.rows[i].owner->site), "growth",
                                          cli_json_size(sites.rows[i].amount.bytes), "after_warmup",
                                          cli_json_size(sites.rows[i].after_warmup)),
                                sites.rows[i].owner));
    json_object_set_new(object, "growing", growing);
    free(sites.rows);
    return object;
}

static json_t *device_json(const struct gp_profile *profile, int index)
{
    const struct gp_device_profile *device = profile->devices[index];
    json_t *object = figures_json(profile, index), *sizes = json_array(), *at_peak = json_object();

    for (int i = 0; i < GP_SIZE_CLASSES; i++)
        if (device->sizes[i].count)
            json_array_append_new(sizes, json_pack("{s:o, s:o, s:o}", "up_to",
                                                   cli_json_size(UINT64_C(1) << i), "count",
                                                   cli_json_size(device->sizes[i].count), "bytes",
                                                   cli_json_size(device->sizes[i].bytes)));
    for (enum gp_grouping grouping = 0; grouping < GP_BY_ALL_FOUR; grouping++)
        json_object_set_new(at_peak, groupings[grouping].key, holders_json(device, grouping));
    json_object_set_new(at_peak, "by_call", holders_json(device, GP_BY_CALL));
    json_object_set_new(object, "sizes", sizes);
    json_object_set_new(object, "at_peak", at_peak);
    return object;
}

static void add_notes(const struct gp_profile *profile, json_t *result)
{
    const struct gp_reader *reader = profile->reader;
    const char *cache = gp_json_text(reader->header, "cache");

    if (!profile->has_events && profile->device_count > 0 && !gp_reader_lacks_history(reader))
        cli_note(
            reader, result,
            "it has no events, so these figures are of the moment when it was saved, and no peaks");
    for (int i = 0; i < GP_MAX_DEVICES; i++)
        if (profile->devices[i] &&
            reader->earlier_peaks[i].requested > profile->devices[i]->tally.usage.requested.peak)
            cli_note(reader, result,
                     "among the events that are gone, device %d peaked higher: at %s live and %s "
                     "reserved",
                     i, GP_HUMAN(reader->earlier_peaks[i].requested),
                     GP_HUMAN(reader->earlier_peaks[i].reserved));
    if (cli_cache_hides_tensors(profile))
        cli_note(reader, result, "%.20s's cache was on, so what looks live is its segments; %s",
                 *cache ? cache : "a framework",
                 cli_tracking_would_help(profile)
                     ? "`run --tensors` names the tensors, and any that leak"
                     : "it reports no tensors, so they are seen only with it off, as under `run "
                       "--own-tensors`");
    if (!cli_tracking_would_help(profile) && reader->has_pool &&
        reader->flags.stacks == GP_STACKS_OFF)
        cli_note(reader, result,
                 "to see who holds the memory, record with --set trace_stacks=python, or native");
}

static int report_trace(const struct cli_trace *trace)
{
    struct reporting *reporting = trace->context;
    struct gp_reader *reader = trace->reader;
    json_t *devices = json_array();
    struct gp_profile profile;

    bool readable = cli_profile(&profile, reader, &reporting->owners,
                                reporting->page ? cli_page_samples(trace->source_count) : 0);
    if (readable && !trace->result)
        print_heading(&profile);
    for (int i = 0; readable && i < GP_MAX_DEVICES; i++) {
        if (!profile.devices[i])
            continue;
        if (trace->result)
            json_array_append_new(devices, device_json(&profile, i));
        else
            print_device(&profile, i);
        if (reporting->page)
            cli_page_add(reporting->page, &profile, i, figures_json(&profile, i),
                         trace->source_count);
    }
    if (readable && !trace->result)
        putchar('\n');
    if (readable)
        add_notes(&profile, trace->result);
    json_object_set_new(trace->result, "duration_ns", cli_json_size(profile.last_ns));
    json_object_set_new(trace->result, "devices", devices);
    gp_profile_destroy(&profile);
    return readable ? CLI_CLEAN : CLI_TROUBLE;
}

static int report(struct cli_request *request)
{
    FILE *file = request->given[CLI_HTML] ? cli_open_out(request, CLI_HTML) : NULL;
    if (file == stdout)
        cli_die("--html needs a file, since the report goes to standard output");

    struct reporting reporting = {.page = file ? cli_page_new() : NULL};
    int status = cli_each_trace(request, report_trace, &reporting);
    cli_say_missing_files(&reporting.owners);
    if (file && cli_page_finish(reporting.page, file, status == CLI_CLEAN))
        cli_close_out(request, CLI_HTML, file);
    gp_owners_destroy(&reporting.owners);
    return status;
}

const struct cli_verb cli_report = {
    .name = "report",
    .summary = "show who holds the memory, and whether it leaks",
    .operands = CLI_TRACES,
    .rereads = true,
    .options = CLI_TAKES(CLI_HTML) | CLI_PROCESS_OPTIONS | CLI_TAKES(CLI_JSON),
    .details = "Gives each device's peaks, time in the driver and sizes; what was live at its\n"
               "peak, by library, call site, scope and route; and the call sites that keep\n"
               "growing after the first fifth of its allocations. If the trace was recorded with\n"
               "--tensors, the tensors stand in for the segments of the framework's cache.\n",
    .examples = "  growpool run --tensors --trace job.jsonl -- python train.py\n"
                "  growpool report job.jsonl --html report.html\n"
                "  growpool report snapshot.pickle\n",
    .run = report,
};
