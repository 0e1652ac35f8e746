#include "input/traces.h"
#include "render/ranks.h"

#include "base/array.h"
#include "base/span.h"
#include "trace/format.h"

#include <inttypes.h>

/* A process, and its next event. */
struct cursor {
    /* Must be first. The queue's sort key: size is the event's time, addr the process. */
    struct gp_span key;
    struct cli_process *process;
    struct gp_event event;
};

struct merging {
    struct cli_process **processes;
    size_t count;
    FILE *out; /* NULL for only the table */
    struct gp_text record;
    struct gp_span *queue;
    uint64_t events;
};

static int add_process(void *context, struct cli_source *source)
{
    struct merging *merging = context;
    struct cli_process *process = cli_check_alloc(calloc(1, sizeof *process));

    process->source = source;
    process->job = gp_json_text(source->reader.header, "job");
    process->attempt = gp_json_size(source->reader.header, "attempt", 0);
    process->rank = cli_rank_of(&source->reader);
    process->refusals.reader = &source->reader;
    cli_check_memory(GP_APPEND(merging->processes, merging->count, process));
    return CLI_CLEAN;
}

/* The common clock starts with the earliest process. One with no recorded start begins at 0. */
static uint64_t set_clocks(const struct merging *merging)
{
    uint64_t origin_us = 0;

    for (size_t i = 0; i < merging->count; i++) {
        uint64_t own = gp_reader_origin_us(&merging->processes[i]->source->reader);
        origin_us = own && (!origin_us || own < origin_us) ? own : origin_us;
    }
    for (size_t i = 0; i < merging->count; i++)
        merging->processes[i]->offset_ns =
            1000 *
            gp_excess(gp_reader_origin_us(&merging->processes[i]->source->reader), origin_us);
    return origin_us;
}

/* `event` is NULL for the process's header. */
static void write_record(struct merging *merging, const struct cursor *cursor,
                         const struct gp_event *event)
{
    struct gp_text *record = &merging->record;
    if (!merging->out)
        return;

    record->length = 0;
    gp_reader_copy_record(&cursor->process->source->reader, event, record);
    gp_emit_number(record, "process", cursor->key.addr);
    if (event)
        gp_emit_number(record, "at_ns", cursor->key.size);
    gp_text_put(record, "}\n");
    cli_check_memory(!record->failed);
    fwrite(record->data, 1, record->length, merging->out);
}

/*
 * Reads the next event, and requeues the cursor unless at the end. Prints and fails on bad input.
 */
static bool advance(struct merging *merging, struct cursor *cursor)
{
    struct cli_process *process = cursor->process;
    enum gp_status status = gp_reader_next(&process->source->reader, &cursor->event);

    if (status == GP_INVALID)
        gp_say("%s", process->source->error.text);
    if (status == GP_END)
        cli_note_damage(&process->source->reader, NULL);
    if (status != GP_OK)
        return status == GP_END;
    process->last_ns =
        gp_max(process->last_ns, process->offset_ns + gp_min(cursor->event.time_ns, INT64_MAX / 2));
    process->events[cursor->event.device] +=
        (gp_op_forms[cursor->event.op].keys & GP_KEY_DEVICE) != 0;
    cli_check_memory(gp_refusals_feed(&process->refusals, &cursor->event));
    cursor->key.size = process->last_ns;
    gp_spans_insert_by_size(&merging->queue, &cursor->key);
    return true;
}

static bool interleave(struct merging *merging, uint64_t origin_us)
{
    struct cursor *cursors = cli_check_alloc(calloc(merging->count, sizeof *cursors));
    bool readable = true;

    if (merging->out) {
        gp_format_opening(&merging->record, GP_TRACE_FORMAT);
        fprintf(merging->out, "%s,\"processes\":%zu,\"clock_origin\":{\"unix_us\":%" PRIu64 "}}\n",
                gp_text_string(&merging->record), merging->count, origin_us);
    }
    for (size_t i = 0; i < merging->count && readable; i++) {
        cursors[i] = (struct cursor){{.addr = i}, .process = merging->processes[i]};
        write_record(merging, &cursors[i], NULL);
        readable = advance(merging, &cursors[i]);
    }
    for (struct cursor *next; readable && (next = (struct cursor *)gp_spans_first(merging->queue));
         merging->events++) {
        gp_spans_remove(&merging->queue, &next->key);
        write_record(merging, next, &next->event);
        readable = advance(merging, next);
    }
    free(cursors);
    return readable;
}

static int conclude(const struct merging *merging, const struct cli_request *request)
{
    bool is_whole;
    json_t *attempts = cli_describe_attempts(merging->processes, merging->count, &is_whole);

    if (merging->out == stdout && !is_whole) {
        gp_say("ranks are missing or repeated; `growpool merge` without --out - shows which");
    } else if (merging->out != stdout && request->given[CLI_JSON]) {
        cli_print_json(stdout, json_pack("{s:b, s:o, s:o, s:O}", "ok",
                                         is_whole && !cli_inputs_were_skipped(), "processes",
                                         cli_json_size(merging->count), "events",
                                         cli_json_size(merging->events), "attempts", attempts));
    } else if (merging->out != stdout) {
        cli_print_attempts(attempts);
        cli_line("%" PRIu64 " records of %zu process(es)%s%s", merging->events, merging->count,
                 merging->out ? " are now in " : "; --out FILE writes them as one timeline",
                 merging->out ? request->given[CLI_OUT] : "");
    }
    json_decref(attempts);
    return is_whole ? CLI_CLEAN : CLI_FINDINGS;
}

static int merge(struct cli_request *request)
{
    struct merging merging = {0};

    request->remakes = CLI_MERGED_TRACE;
    cli_note_prefix = NULL;
    int status = cli_each_source(request, request->operands, add_process, &merging);

    if (status == CLI_CLEAN) {
        uint64_t origin_us = set_clocks(&merging);
        cli_sort_processes(merging.processes, merging.count);
        merging.out = request->given[CLI_OUT] ? cli_open_out(request, CLI_OUT) : NULL;
        status = interleave(&merging, origin_us) ? CLI_CLEAN : CLI_TROUBLE;
    }
    if (status == CLI_CLEAN) {
        cli_close_out(request, CLI_OUT, merging.out);
        status = conclude(&merging, request);
    }
    for (size_t i = 0; i < merging.count; i++) {
        gp_refusals_destroy(&merging.processes[i]->refusals);
        cli_source_delete(merging.processes[i]->source);
        free(merging.processes[i]);
    }
    free(merging.processes);
    gp_text_destroy(&merging.record);
    return status;
}

const struct cli_verb cli_merge = {
    .name = "merge",
    .summary = "put many ranks' traces on one timeline",
    .operands = CLI_TRACES,
    .options = CLI_TAKES(CLI_OUT) | CLI_TAKES(CLI_JSON),
    .details = "Prints a table by rank and device, for each attempt of the job, and points out\n"
               "imbalance and the rank that failed first. --out writes the timeline, which the\n"
               "other verbs read. It exits with 1 if ranks are missing or repeated.\n",
    .examples =
        "  mkdir traces\n"
        "  growpool run --trace traces/%r.%p.jsonl -- torchrun --nproc-per-node 8 train.py\n"
        "  growpool merge traces --out job.jsonl\n",
    .run = merge,
};
