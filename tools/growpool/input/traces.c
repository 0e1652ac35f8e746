#include "input/traces.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

#define BAR_EVERY (1 << 14) /* events between looks at the clock */

const char *cli_note_prefix = "";

bool cli_stream(struct gp_reader *reader, bool (*take)(void *context, const struct gp_event *event),
                void *context)
{
    uint64_t last_shown = 0;
    struct gp_event event;
    enum gp_status status;

    while ((status = gp_reader_next(reader, &event)) == GP_OK) {
        if (!take(context, &event)) {
            status = gp_input_fail(&reader->input, reader->line, "out of memory");
            break;
        }
        if (reader->events % BAR_EVERY == 0 &&
            gp_now_ns() - last_shown > CLI_PROGRESS_INTERVAL_NS) {
            cli_show_progress(gp_input_progress(&reader->input), "%" PRIu64 " events",
                              reader->events);
            last_shown = gp_now_ns();
        }
    }
    cli_clear_progress();
    fflush(stdout);
    if (status != GP_END)
        gp_say("%s", reader->input.error->text);
    return status == GP_END;
}

bool cli_stream_again(struct gp_reader *reader,
                      bool (*take)(void *context, const struct gp_event *event), void *context)
{
    if (gp_reader_rewind(reader) == GP_OK)
        return cli_stream(reader, take, context);
    gp_say("%s", reader->input.error->text);
    return false;
}

void cli_note(const struct gp_reader *reader, json_t *result, const char *format, ...)
{
    char note[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);

    if (result)
        json_array_append_new(json_object_get(result, "notes"), cli_json_string(note));
    else if (cli_note_prefix)
        cli_line("%s%s: note: %s", cli_note_prefix, reader->path, note);
    else
        gp_say("%s: %s", reader->path, note);
}

void cli_note_fresh_start(const struct gp_reader *reader, json_t *result)
{
    if (reader->first_seq > 1)
        cli_note(reader, result,
                 "a replay starts from an empty pool, without the chunks that the lost events left "
                 "behind; so the whole job may hold more than any replay of this does");
}

struct batch {
    const struct cli_request *request;
    cli_trace_handler *handle;
    void *context;
    json_t *results; /* NULL without --json */
    bool several;
};

void cli_note_damage(const struct gp_reader *reader, json_t *result)
{
    if (json_is_true(json_object_get(reader->header, "skips_segments")))
        cli_note(reader, result,
                 "its history leaves out segments that came or went (skip_actions), so reserved "
                 "bytes may be too high");
    if (gp_reader_lacks_history(reader))
        cli_note(reader, result,
                 "it has no history: with no events, its figures are of the moment when it was "
                 "saved, and no peak or refusal is known; call "
                 "torch.cuda.memory._record_memory_history() before the steps");
    if (reader->gap_line)
        cli_note(reader, result,
                 "from line %" PRIu64
                 " on, events are missing or out of order, so any figure may be wrong",
                 reader->gap_line);
    if (reader->unknown_line)
        cli_note(reader, result,
                 "records with an op or route that this growpool does not know are left out, the "
                 "first on line %" PRIu64,
                 reader->unknown_line);
    if (reader->torn_line)
        cli_note(reader, result, "the last record, on line %" PRIu64 ", is cut short and left out",
                 reader->torn_line);
}

void cli_note_extent(const struct gp_reader *reader, json_t *result)
{
    if (reader->line_base)
        cli_note(reader, result,
                 "it was read from its earlier part, %s, and its own lines count on from %" PRIu64,
                 reader->earlier_path, reader->line_base);
    if (reader->first_seq > 1)
        cli_note(reader, result,
                 "its first %" PRIu64 " events are gone (trace_max_mb); it starts with the %" PRIu64
                 " block(s) that were live then",
                 reader->first_seq - 1, reader->carried_blocks);
    else if (reader->carried_blocks && !gp_reader_lacks_history(reader))
        cli_note(reader, result,
                 "%" PRIu64 " block(s) were live before the recording began, and are counted",
                 reader->carried_blocks);
    cli_note_damage(reader, result);
    if (strcmp(reader->format, GP_TRACE_FORMAT) != 0)
        return;
    if (!reader->clean_end)
        cli_note(reader, result,
                 "no clean end: the job is still running, was killed, left by _exit or exec, or "
                 "could not write more; what came later is not known");
    if (result)
        json_object_set_new(result, "clean_end", json_boolean(reader->clean_end));
}

static int handle_source(void *context, struct cli_source *source)
{
    struct batch *batch = context;
    struct gp_reader *reader = &source->reader;
    json_t *result = NULL;

    batch->several |= source->source_count > 1;
    if (batch->results)
        result = json_pack("{s:o, s:s, s:o, s:i, s:[]}", "trace", cli_json_string(reader->path),
                           "format", reader->format, "rank", cli_json_size(cli_rank_of(reader)),
                           "events", 0, "notes");

    int status = batch->handle(&(struct cli_trace){
        batch->request, reader, result, source->source_count, &source->left_out, batch->context});
    if (status != CLI_TROUBLE) {
        if (result && source->left_out.text)
            cli_note(reader, result, "%s", source->left_out.text);
        cli_note_extent(reader, result);
        json_object_set_new(result, "events", json_integer((json_int_t)reader->events));
        json_object_set_new(result, "ok", json_boolean(status == CLI_CLEAN));
        json_array_append(batch->results, result);
    }
    json_decref(result);
    cli_source_delete(source);
    return status;
}

/* Several results as one object, in which their lists run on, each entry naming its trace. */
static json_t *combine(json_t *results, bool ok)
{
    static const char *const lists[] = {"devices", "findings"};
    json_t *whole = json_pack("{s:b}", "ok", ok), *result, *entry;
    size_t i, j;

    for (size_t list = 0; list < GP_COUNT(lists); list++) {
        json_array_foreach (results, i, result) {
            json_t *part = json_object_get(result, lists[list]);
            if (part && !json_object_get(whole, lists[list]))
                json_object_set_new(whole, lists[list], json_array());
            json_array_foreach (part, j, entry) {
                json_t *named = json_copy(entry);
                json_object_set(named, "trace", json_object_get(result, "trace"));
                json_object_set(named, "rank", json_object_get(result, "rank"));
                json_array_append_new(json_object_get(whole, lists[list]), named);
            }
        }
    }
    json_object_set(whole, "traces", results);
    return whole;
}

int cli_each_trace(const struct cli_request *request, cli_trace_handler *handle, void *context)
{
    struct batch batch = {request, handle, context, request->given[CLI_JSON] ? json_array() : NULL,
                          false};
    int status = cli_each_source(request, request->operands, handle_source, &batch);
    size_t count = json_array_size(batch.results);

    if (cli_inputs_were_skipped())
        status = CLI_TROUBLE;
    if (count > 1 || (count == 1 && batch.several && status == CLI_TROUBLE))
        cli_print_json(stdout, combine(batch.results, status == CLI_CLEAN));
    else if (count == 1)
        cli_print_json(stdout, json_incref(json_array_get(batch.results, 0)));
    json_decref(batch.results);
    return status;
}
