/* Reads the header of a trace or a dump, and opens the trace's earlier part if it names one. */
#include "read/reader.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

struct flag_reading {
    struct gp_flags *flags;
    const json_t *given;
    struct gp_error error;
};

static enum gp_status read_flag(void *context, const char *name, const char *value)
{
    struct flag_reading *reading = context;
    const struct gp_flag *flag = gp_flag_named(name);
    if (!flag)
        return GP_OK;

    enum gp_origin origin = GP_FROM_DEFAULT;
    for (size_t i = 0; i < json_array_size(reading->given); i++) {
        const char *given = json_string_value(json_array_get(reading->given, i));
        if (given && strcmp(given, name) == 0)
            origin = GP_FROM_TRACE;
    }
    return gp_flags_set(reading->flags, flag, value, origin, name, &reading->error);
}

static enum gp_status read_flags(struct gp_reader *reader, const json_t *flags)
{
    struct flag_reading reading = {
        &reader->flags, json_object_get(reader->header, "flags_given"), {""}};
    reader->flags.strategy = GP_AUTO_GROWTH; /* the first release's default */
    char *json = json_dumps(flags, JSON_ENCODE_ANY);
    enum gp_status status =
        gp_json_members(json ? json : "", "flags", read_flag, &reading, &reading.error);
    free(json);
    return status == GP_OK ? GP_OK
                           : gp_input_fail(&reader->input, reader->line, "%s", reading.error.text);
}

static void read_earlier_peaks(struct gp_reader *reader)
{
    const json_t *peak;
    size_t i;

    json_array_foreach (json_object_get(reader->header, "earlier_peaks"), i, peak) {
        uint64_t device = gp_json_size(peak, "device", GP_MAX_DEVICES);
        if (device < GP_MAX_DEVICES)
            reader->earlier_peaks[device] = (struct gp_level){gp_json_size(peak, "requested", 0),
                                                              gp_json_size(peak, "reserved", 0)};
    }
}

static enum gp_status interpret(struct gp_reader *reader)
{
    static const char *const sources[] = {GP_RMM_FORMAT, GP_SNAPSHOT_FORMAT};
    const json_t *header = reader->header, *flags = json_object_get(header, "flags");
    double version = json_number_value(json_object_get(header, "version"));

    reader->is_dump = strcmp(gp_json_text(header, "format"), GP_DUMP_FORMAT) == 0;
    if (!reader->is_dump && strcmp(gp_json_text(header, "format"), GP_TRACE_FORMAT) != 0)
        return gp_input_fail(&reader->input, reader->line,
                             "not a growpool trace: the first record has no \"format\":\"%s\"",
                             GP_TRACE_FORMAT);
    if (!json_is_number(json_object_get(header, "version")))
        return gp_input_fail(&reader->input, reader->line, "its version is not a number");
    if (version != GP_TRACE_VERSION)
        return gp_input_fail(&reader->input, reader->line,
                             "its format is version %g; this growpool reads version %d", version,
                             GP_TRACE_VERSION);

    reader->format = reader->is_dump ? GP_DUMP_FORMAT : GP_TRACE_FORMAT;
    for (size_t i = 0; i < GP_COUNT(sources); i++)
        if (strcmp(gp_json_text(header, "source"), sources[i]) == 0)
            reader->format = sources[i];
    reader->processes = gp_json_size(header, "processes", 0);
    reader->first_seq = gp_json_size(header, "first_seq", 0);
    read_earlier_peaks(reader);
    reader->has_pool = flags != NULL;
    reader->has_chunks = flags || strcmp(reader->format, GP_SNAPSHOT_FORMAT) == 0;
    reader->next = gp_read_trace_next;
    return flags ? read_flags(reader, flags) : GP_OK;
}

/* NULL if there is none; `*status` then says why. */
static json_t *load_first(struct gp_input *input, struct gp_record *record, enum gp_status *status)
{
    gp_input_expect_text(input);
    input->max_record = GP_DOCUMENT_MAX;
    *status = gp_record_next(input, record);
    input->max_record = GP_RECORD_MAX;
    json_t *header = *status == GP_OK ? gp_record_load(input, record) : NULL;
    if (*status == GP_OK && !header)
        *status = GP_INVALID;
    return header;
}

static void adopt(struct gp_reader *reader, json_t *header, const struct gp_record *record)
{
    json_decref(reader->header);
    reader->header = header;
    reader->header_text.length = 0;
    gp_text_bytes(&reader->header_text, record->json.text, record->json.length);
    reader->line = record->line;
}

/* The earlier part is beside the trace, perhaps gzipped. O_NONBLOCK: a FIFO must not hang us. */
static bool open_earlier_part(struct gp_reader *reader, const char *name)
{
    const char *slash = strrchr(reader->path, '/');
    int folder_length = slash ? (int)(slash + 1 - reader->path) : 0, fd = -1;

    if (reader->other_part.file)
        return gp_input_rewind(&reader->other_part) == GP_OK;
    if (!*name || strchr(name, '/') || reader->options & GP_EXTRACT ||
        strcmp(reader->path, "-") == 0)
        return false;
    for (int gzipped = 0; gzipped < 2 && fd < 0; gzipped++) {
        free(reader->earlier_path);
        if (asprintf(&reader->earlier_path, "%.*s%s%s", folder_length, reader->path, name,
                     gzipped ? ".gz" : "") < 0)
            reader->earlier_path = NULL;
        else
            fd = open(reader->earlier_path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    }
    return fd >= 0 && gp_input_open(&reader->other_part, fd, reader->earlier_path,
                                    reader->input.error) == GP_OK;
}

static bool comes_just_before(const json_t *earlier, const json_t *later)
{
    return json_equal(json_object_get(earlier, "clock_origin"),
                      json_object_get(later, "clock_origin")) &&
           gp_json_size(earlier, "pid", 0) == gp_json_size(later, "pid", 0) &&
           gp_json_size(earlier, "part", 1) + 1 == gp_json_size(later, "part", 1);
}

enum gp_status gp_read_trace_header(struct gp_reader *reader)
{
    struct gp_record record;
    enum gp_status status;
    json_t *header = load_first(&reader->input, &record, &status);
    if (!header)
        return status;
    adopt(reader, header, &record);

    /* Without its earlier part a trace is still whole, only shorter. */
    if (open_earlier_part(reader, gp_json_text(header, "previous"))) {
        json_t *earlier = load_first(&reader->other_part, &record, &status);
        if (earlier && comes_just_before(earlier, header)) {
            adopt(reader, earlier, &record);
            gp_read_switch_part(reader);
        } else {
            json_decref(earlier);
            gp_input_close(&reader->other_part);
        }
    }
    return interpret(reader);
}
