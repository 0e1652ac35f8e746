#include "render/export.h"

#include "analysis/own_tensors.h"

#include <inttypes.h>
#include <stdlib.h>

/* As --format lists them. */
enum format {
    CHROME,
    FOLDED,
    RMM,
    JSON,
};

static enum format format_of(const struct cli_request *request)
{
    return request->given[CLI_JSON] && !request->given[CLI_FORMAT]
               ? JSON
               : cli_choice(request, CLI_FORMAT);
}

/* A name must not pass for two frames, or for a line of its own. */
static void put_frame(FILE *out, const char *name, char after)
{
    char *text = cli_format("%s", name);
    gp_blank_controls(text);
    for (char *at = text; (at = strchr(at, ';'));)
        *at = ':';
    fprintf(out, "%s%c", text, after);
    free(text);
}

static void put_stacks(const struct cli_exporting *exporting, const struct cli_source *source,
                       const struct gp_profile *profile, int device)
{
    struct gp_holders holders = cli_holders(profile->devices[device], GP_BY_STACK);

    for (struct gp_holder **holder = holders.sorted; *holder; holder++) {
        const struct gp_owner *owner = (*holder)->first->owner;
        if (source->source_count > 1)
            put_frame(exporting->out, source->name, ';');
        if (profile->device_count > 1)
            fprintf(exporting->out, "device %d;", device);
        for (size_t i = 0; i < owner->depth; i++)
            put_frame(exporting->out, owner->frames[i], i + 1 < owner->depth ? ';' : ' ');
        fprintf(exporting->out, "%" PRIu64 "\n", (*holder)->bytes);
    }
    gp_holders_destroy(&holders);
}

static bool export_folded(struct cli_exporting *exporting, struct cli_source *source)
{
    struct gp_profile profile;

    bool readable = cli_profile(&profile, &source->reader, &exporting->owners, 0);
    for (int device = 0; readable && device < GP_MAX_DEVICES; device++)
        if (profile.devices[device] && cli_exports(exporting, device))
            put_stacks(exporting, source, &profile, device);
    gp_profile_destroy(&profile);
    return readable;
}

struct copying {
    struct cli_exporting *exporting;
    const struct gp_reader *reader;
    struct gp_live_set live_set;  /* for a log */
    struct gp_own_tensors filter; /* for a log of tensors */
    struct gp_text record;        /* for an array */
};

static bool find_device(void *context, const struct gp_event *event)
{
    struct cli_exporting *exporting = context;

    if (event->op == GP_OP_ALLOC && exporting->device == GP_UNLIMITED)
        exporting->device = event->device;
    else if (event->op == GP_OP_ALLOC && !cli_exports(exporting, event->device))
        cli_die(
            "an RMM log is of one device, and this trace has several; choose one with --device");
    return true;
}

static void put_row(const struct copying *copying, const struct gp_event *when, const char *action,
                    const struct gp_event *block)
{
    uint64_t us = gp_reader_origin_us(copying->reader) + when->time_ns / 1000,
             seconds = us / 1000000;
    char pointer[24] = "(nil)";

    if (block->addr)
        snprintf(pointer, sizeof pointer, "%#" PRIx64, block->addr);
    fprintf(copying->exporting->out,
            "%" PRIu32 ",%02u:%02u:%02u.%06u,%s,%s,%" PRIu64 ",0x%" PRIx64 "\n", when->thread,
            (unsigned)(seconds / 3600 % 24), (unsigned)(seconds / 60 % 60),
            (unsigned)(seconds % 60), (unsigned)(us % 1000000), action, pointer, block->size,
            block->stream);
}

static bool put_rows(void *context, const struct gp_event *event, uint64_t line)
{
    struct copying *copying = context;
    const struct gp_live_event *ended = NULL;

    (void)line;
    if (!cli_exports(copying->exporting, event->device))
        return true;
    if (event->op == GP_OP_ALLOC || event->op == GP_OP_FREE)
        put_row(copying, event, event->op == GP_OP_ALLOC ? "allocate" : "free", event);
    if (gp_reader_is_refusal(copying->reader, event))
        put_row(copying, event, "allocate failure", event);
    if (event->op == GP_OP_POOL_CLOSE)
        while ((ended = gp_live_set_ended_by(&copying->live_set, event, ended)))
            put_row(copying, event, "free", &ended->event);
    return gp_live_set_feed(&copying->live_set, event);
}

/* A log has one level of blocks, so any tensors take the place of their segments. */
static bool put_requests(void *context, const struct gp_event *event)
{
    struct copying *copying = context;
    const struct gp_reader *reader = copying->reader;

    return reader->flags.track_tensors ? gp_own_tensors_feed(&copying->filter, event, reader->line)
                                       : put_rows(copying, event, reader->line);
}

static bool export_rmm(struct cli_exporting *exporting, struct cli_source *source)
{
    struct copying copying = {exporting, .reader = &source->reader};

    if (exporting->device == GP_UNLIMITED && !cli_stream(&source->reader, find_device, exporting))
        return false;
    gp_live_set_init(&copying.live_set);
    gp_own_tensors_init(&copying.filter, gp_own_tensors_framework(&source->reader), put_rows,
                        &copying);
    fputs("Thread,Time,Action,Pointer,Size,Stream\n", exporting->out);
    bool readable = cli_stream_again(&source->reader, put_requests, &copying);
    cli_check_memory(gp_own_tensors_flush(&copying.filter));
    gp_own_tensors_destroy(&copying.filter);
    gp_live_set_destroy(&copying.live_set);
    return readable;
}

/* `event` is NULL for the header. */
static bool put_record(void *context, const struct gp_event *event)
{
    struct copying *copying = context;

    if (event && gp_op_forms[event->op].keys & GP_KEY_DEVICE &&
        !cli_exports(copying->exporting, event->device))
        return true;
    copying->record.length = 0;
    gp_reader_copy_record(copying->reader, event, &copying->record);
    fprintf(copying->exporting->out, "%s%s}", event || copying->exporting->sources ? ",\n" : "",
            gp_text_string(&copying->record));
    return !copying->record.failed;
}

/* Its processes' records stay in the order of their common clock. */
static bool put_merged(struct copying *copying, struct gp_reader *reader)
{
    struct gp_record record;
    enum gp_status status;

    while ((status = gp_record_next(&reader->input, &record)) == GP_OK)
        fprintf(copying->exporting->out, ",\n%.*s", (int)record.json.length, record.json.text);
    if (status != GP_END)
        gp_say("%s", reader->input.error->text);
    return status == GP_END;
}

static bool export_json(struct cli_exporting *exporting, struct cli_source *source)
{
    struct copying copying = {exporting, .reader = &source->reader};

    cli_check_memory(put_record(&copying, NULL));
    bool readable = source->reader.processes ? put_merged(&copying, &source->reader)
                                             : cli_stream(&source->reader, put_record, &copying);
    gp_text_destroy(&copying.record);
    return readable;
}

static const struct {
    bool (*write)(struct cli_exporting *exporting, struct cli_source *source);
    const char *opening, *closing;
    enum cli_content content;
} formats[] = {
    [CHROME] = {cli_export_chrome, "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[", "\n]}\n",
                CLI_UNRELATED},
    [FOLDED] = {export_folded, "", "", CLI_UNRELATED},
    [RMM] = {export_rmm, "", "", CLI_RMM_LOG},
    [JSON] = {export_json, "[", "\n]\n", CLI_EXPORTED_TRACE},
};

/* An exported log looks like a job's, so `--out job.*.csv` is known only by its input. */
static void protect_log(const struct cli_request *request, const struct gp_reader *input)
{
    const char *out = request->given[CLI_OUT];
    struct gp_error unused;

    if (out && strcmp(input->format, GP_RMM_FORMAT) == 0 &&
        cli_content_of(out, &unused) == CLI_RMM_LOG)
        cli_die("--out: %s is an RMM log, and is not replaced; write to another file", out);
}

static int export_source(void *context, struct cli_source *source)
{
    struct cli_exporting *exporting = context;
    enum format format = format_of(exporting->request);

    if (format == RMM && (exporting->sources > 0 ||
                          (source->source_count > 1 && !cli_chooses_process(exporting->request))))
        cli_die("an RMM log is of one process; name one trace, or choose one with --rank and "
                "--attempt");
    if (format == RMM)
        protect_log(exporting->request, &source->reader);
    if (exporting->sources == 0)
        fputs(formats[format].opening, exporting->out);
    bool readable = formats[format].write(exporting, source);
    cli_note_damage(&source->reader, NULL);
    exporting->devices_seen |= source->reader.devices_seen;
    exporting->sources++;
    cli_source_delete(source);
    return readable ? CLI_CLEAN : CLI_TROUBLE;
}

static int export(struct cli_request *request)
{
    const char *closing = formats[format_of(request)].closing;
    struct cli_exporting exporting = {request,
                                      .device = cli_number(request, CLI_DEVICE, GP_UNLIMITED)};

    request->takes_merged_whole =
        format_of(request) == JSON && !cli_chooses_process(request) && !request->given[CLI_DEVICE];
    request->remakes = formats[format_of(request)].content;
    cli_note_prefix = NULL;
    exporting.out = cli_open_out(request, CLI_OUT);
    int status = cli_each_source(request, request->operands, export_source, &exporting);
    if (status == CLI_CLEAN && request->given[CLI_DEVICE] &&
        (exporting.device >= GP_MAX_DEVICES || !(exporting.devices_seen >> exporting.device & 1)))
        cli_die("--device: there are no events of device %" PRIu64, exporting.device);
    if (status == CLI_CLEAN) {
        fputs(closing, exporting.out);
        cli_close_out(request, CLI_OUT, exporting.out);
    }
    cli_say_missing_files(&exporting.owners);
    gp_owners_destroy(&exporting.owners);
    return status;
}

const struct cli_verb cli_export = {
    .name = "export",
    .summary = "write a trace for another viewer",
    .operands = CLI_TRACES,
    .rereads = true,
    .options = CLI_TAKES(CLI_FORMAT) | CLI_TAKES(CLI_OUT) | CLI_PROCESS_OPTIONS |
               CLI_TAKES(CLI_DEVICE) | CLI_TAKES(CLI_JSON),
    .details = "chrome is for Perfetto: memory over time, and each block's life. folded is the\n"
               "stacks of what was live at the peak, in bytes, for flame graph tools. rmm is the\n"
               "CSV log of NVIDIA's RMM. json, which --json also chooses, is one array of each\n"
               "process's header and then its events. Each has the tensors of a trace that was\n"
               "recorded with --tensors.\n",
    .examples =
        "  growpool export job.jsonl --format chrome --out perfetto.json\n"
        "  growpool export job.jsonl --format folded | flamegraph.pl --countname bytes >peak.svg\n",
    .run = export,
};
