#include "traces.h"

#include "base/clock.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define BAR_WIDTH       30
#define BAR_EVERY       (1 << 14) /* events between looks at the clock */
#define BAR_INTERVAL_NS (100 * GP_NS_PER_MS)

static bool bar_shown;

void cli_clear_progress(void)
{
    if (bar_shown)
        fputs("\r\033[K", stderr);
    bar_shown = false;
}

static void show_progress(const struct gp_reader *reader)
{
    static const char full[BAR_WIDTH + 1] = "##############################";
    double done = gp_input_progress(&reader->input);

    fflush(stdout);
    if (done >= 0)
        fprintf(stderr, "\r[%-*.*s] %3.0f%% ", BAR_WIDTH, (int)(done * BAR_WIDTH), full,
                100 * done);
    fprintf(stderr, "%s%" PRIu64 " events", done < 0 ? "\r" : "", reader->events);
    bar_shown = true;
}

bool cli_stream(struct gp_reader *reader, bool (*take)(void *context, const struct gp_event *event),
                void *context)
{
    bool on_terminal = isatty(STDERR_FILENO);
    uint64_t last_shown = 0;
    struct gp_event event;
    enum gp_status status;

    while ((status = gp_reader_next(reader, &event)) == GP_OK) {
        if (!take(context, &event)) {
            status = gp_input_fail(&reader->input, reader->line, "out of memory");
            break;
        }
        if (on_terminal && reader->events % BAR_EVERY == 0 &&
            gp_now_ns() - last_shown > BAR_INTERVAL_NS) {
            show_progress(reader);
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
    else
        cli_line("%s: note: %s", reader->input.path, note);
}

struct survey {
    const struct cli_request *request;
    cli_trace_handler *handle;
    json_t *results; /* NULL without --json */
    size_t traces;
    int status;
};

static void note_ending(const struct gp_reader *reader, json_t *result)
{
    if (reader->torn_line)
        cli_note(reader, result, "the last record, on line %" PRIu64 ", is cut short and left out",
                 reader->torn_line);
    if (strcmp(reader->format, GP_TRACE_FORMAT) != 0)
        return;
    if (!reader->clean_end)
        cli_note(reader, result,
                 "no clean end: the job is still running, was killed, or left by _exit or exec");
    if (result)
        json_object_set_new(result, "clean_end", json_boolean(reader->clean_end));
}

static int examine(struct survey *survey, struct gp_reader *reader)
{
    json_t *result = NULL;
    if (survey->results)
        result = json_pack("{s:o, s:s, s:i, s:[]}", "trace", cli_json_string(reader->input.path),
                           "format", reader->format, "events", 0, "notes");

    int status = survey->handle(survey->request, reader, result);
    if (status != CLI_TROUBLE) {
        note_ending(reader, result);
        json_object_set_new(result, "events", json_integer((json_int_t)reader->events));
        json_object_set_new(result, "ok", json_boolean(status == CLI_CLEAN));
        json_array_append(survey->results, result);
    }
    json_decref(result);
    return status;
}

/* A folder may hold dumps beside its traces. */
static void visit_file(struct survey *survey, const char *path, bool is_named)
{
    const struct cli_verb *verb = survey->request->verb;
    struct gp_reader reader;
    struct gp_error error;
    int status = CLI_TROUBLE;

    fflush(stdout);
    bool opened = gp_reader_open(&reader, path, verb->rereads, &error) == GP_OK;
    bool unwanted = opened && reader.dump && verb->operands != CLI_TRACES_OR_DUMPS;
    if (!opened)
        gp_say("%s", error.text);
    else if (unwanted && is_named)
        gp_say("%s is a dump, which has no events; `growpool explain` reads it", path);
    else
        status = unwanted ? CLI_CLEAN : examine(survey, &reader);
    if (opened)
        gp_reader_close(&reader);
    survey->traces += !unwanted || is_named;
    survey->status = status > survey->status ? status : survey->status;
}

static int looks_like_trace(const struct dirent *entry)
{
    return fnmatch("*.@(jsonl|json|csv)?(.gz)", entry->d_name, FNM_EXTMATCH | FNM_PERIOD) == 0;
}

static void visit_folder(struct survey *survey, const char *folder)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, looks_like_trace, versionsort);

    if (count <= 0) {
        gp_say("%s: %s", folder,
               count < 0 ? strerror(errno) : "holds no .jsonl, .json or .csv file, gzipped or not");
        survey->status = CLI_TROUBLE;
    }
    for (int i = 0; i < count; i++) {
        char *path = cli_format("%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/",
                                entries[i]->d_name);
        visit_file(survey, path, false);
        free(path);
        free(entries[i]);
    }
    free(entries);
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
                json_array_append_new(json_object_get(whole, lists[list]), named);
            }
        }
    }
    json_object_set(whole, "traces", results);
    return whole;
}

int cli_each_trace(const struct cli_request *request, cli_trace_handler *handle)
{
    struct survey survey = {request, handle, request->given[CLI_JSON] ? json_array() : NULL, 0, 0};

    for (char **operand = request->operands; *operand; operand++) {
        struct stat about;
        if (stat(*operand, &about) == 0 && S_ISDIR(about.st_mode))
            visit_folder(&survey, *operand);
        else
            visit_file(&survey, *operand, true);
    }
    if (survey.traces == 0 && survey.status == CLI_CLEAN)
        cli_die("there are only dumps there, which `growpool explain` reads");
    if (json_array_size(survey.results) > 0)
        cli_print_json(stdout, survey.traces == 1
                                   ? json_incref(json_array_get(survey.results, 0))
                                   : combine(survey.results, survey.status == CLI_CLEAN));
    json_decref(survey.results);
    return survey.status;
}
