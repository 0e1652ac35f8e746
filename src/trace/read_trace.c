/* growpool's own trace: the header, and each record as an event. Unknown keys are skipped. */
#include "trace/reader.h"
#include "trace/record.h"

#include <stdlib.h>

struct decoding {
    struct gp_event *event;
    bool has_seq, has_op, has_addr, has_size, has_new_route, is_header;
    const char *complaint;
};

static uint64_t number(struct decoding *decoding, const struct gp_member *member, uint64_t most,
                       const char *complaint)
{
    if (member->type == GP_JSON_NUMBER && member->number <= most)
        return member->number;
    decoding->complaint = complaint;
    return 0;
}

static uint64_t address(struct decoding *decoding, const struct gp_member *member, uint64_t most,
                        const char *complaint)
{
    uint64_t value;
    if (member->type == GP_JSON_STRING && gp_token_hex(member->string, &value) && value <= most)
        return value;
    return number(decoding, member, most, complaint);
}

/* Entry 0 stands for a name from a later release. */
static int position(const struct gp_member *member, const char *const *names, int count)
{
    for (int i = 1; i < count; i++)
        if (gp_token_is(member->string, names[i]))
            return i;
    return 0;
}

static enum gp_op op_named(struct gp_token name)
{
    for (enum gp_op op = GP_OP_UNKNOWN + 1; op < GP_OPS; op++)
        if (gp_token_is(name, gp_op_forms[op].name))
            return op;
    return GP_OP_UNKNOWN;
}

static void decode_member(void *context, const struct gp_member *member)
{
    struct decoding *decoding = context;
    struct gp_event *event = decoding->event;
    struct gp_token key = member->key;

    if (gp_token_is(key, "seq")) {
        decoding->has_seq = true;
        event->seq = number(decoding, member, INT64_MAX, "seq is not a whole number");
    } else if (gp_token_is(key, "op")) {
        decoding->has_op = member->type == GP_JSON_STRING;
        event->op = op_named(member->string);
    } else if (gp_token_is(key, "addr")) {
        decoding->has_addr = true;
        event->addr = address(decoding, member, UINT64_MAX, "addr is not a hexadecimal address");
    } else if (gp_token_is(key, "size")) {
        decoding->has_size = true;
        event->size =
            number(decoding, member, GP_SIZE_MAX, "size is not a whole number from 0 to 8 PiB");
    } else if (gp_token_is(key, "dev")) {
        event->device =
            (int)number(decoding, member, GP_MAX_DEVICES - 1, "dev is not a number from 0 to 63");
    } else if (gp_token_is(key, "pool")) {
        event->pool = number(decoding, member, UINT32_MAX, "pool is not a 32-bit number");
    } else if (gp_token_is(key, "thread")) {
        event->thread = number(decoding, member, UINT64_MAX, "thread is not a whole number");
    } else if (gp_token_is(key, "time_ns")) {
        event->time_ns = number(decoding, member, UINT64_MAX, "time_ns is not a whole number");
    } else if (gp_token_is(key, "stream")) {
        event->stream = address(decoding, member, UINT64_MAX, "stream is not a hexadecimal number");
    } else if (gp_token_is(key, "api")) {
        event->api = position(member, gp_api_names, GP_APIS);
    } else if (gp_token_is(key, "reason")) {
        event->reason = position(member, gp_reason_names, GP_COUNT(gp_reason_names));
    } else if (gp_token_is(key, "route")) {
        event->direct = position(member, gp_route_names, GP_ROUTES);
        decoding->has_new_route = !event->direct && !gp_token_is(member->string, "plain");
    } else if (gp_token_is(key, "held")) {
        event->held = member->number != 0;
    } else if (gp_token_is(key, "lane")) {
        event->lane = number(decoding, member, GP_MAX_LANES - 1, "lane is not from 0 to 1023");
    } else if (gp_token_is(key, "to_lane")) {
        event->to_lane =
            number(decoding, member, GP_MAX_LANES - 1, "to_lane is not from 0 to 1023");
    } else if (gp_token_is(key, "through")) {
        event->through = number(decoding, member, INT64_MAX, "through is not a whole number");
    } else if (gp_token_is(key, "of")) {
        event->of = address(decoding, member, INT64_MAX, "of is not a hexadecimal address");
    } else if (gp_token_is(key, "stream_ordered")) {
        event->stream_ordered = member->number != 0;
    } else if (gp_token_is(key, "format")) {
        decoding->is_header = true;
    }
}

static const char *complaint_about(const struct decoding *decoding)
{
    const struct gp_event *event = decoding->event;
    unsigned keys = gp_op_forms[event->op].keys;
    bool is_range = keys & GP_KEY_ADDR && keys & GP_KEY_SIZE;

    if (!decoding->has_op)
        return decoding->is_header ? "a second trace starts here; pass each as a file of its own"
                                   : "the record has no op";
    if (!decoding->has_seq)
        return "the record has no seq";
    if (decoding->complaint && event->op != GP_OP_UNKNOWN)
        return decoding->complaint;
    if (keys & GP_KEY_ADDR && !decoding->has_addr)
        return "the record has no addr";
    if (keys & GP_KEY_SIZE && !decoding->has_size)
        return "the record has no size";
    if (is_range && event->size == 0)
        return "size is 0";
    return is_range && event->addr >> 63 ? "addr is outside any address space" : NULL;
}

static enum gp_status read_scene(struct gp_reader *reader, const struct gp_record *record)
{
    json_t *object = gp_record_load(&reader->input, record);
    if (!object)
        return GP_INVALID;

    struct gp_scene *scene = &reader->scene;
    const char *cache = json_string_value(json_object_get(object, "cache"));
    *scene = (struct gp_scene){
        .capacity = gp_json_size(object, "capacity", 0),
        .limit = gp_json_size(object, "limit", GP_UNLIMITED),
        .available = gp_json_size(object, "available", 0),
        .reserved = gp_json_size(object, "reserved", 0),
        .largest_hole = gp_json_size(object, "largest_hole", 0),
    };
    for (int route = 0; route < GP_ROUTES; route++)
        scene->live[route] =
            gp_json_size(json_object_get(object, "live"), gp_route_names[route], 0);
    for (int i = 0; cache && i < GP_CACHES; i++)
        if (strcmp(cache, gp_cache_names[i]) == 0)
            scene->cache = i;
    json_decref(object);
    return GP_OK;
}

enum gp_status gp_read_trace_event(struct gp_reader *reader, const struct gp_record *record,
                                   struct gp_event *event)
{
    struct decoding decoding = {.event = event};
    enum gp_status status = gp_record_members(&reader->input, record, decode_member, &decoding);
    if (status != GP_OK)
        return status;
    const char *complaint = complaint_about(&decoding);
    if (complaint)
        return gp_input_fail(&reader->input, record->line, "%s", complaint);

    if (decoding.has_new_route)
        event->op = GP_OP_UNKNOWN;
    if (event->op != GP_OP_REFUSAL)
        return GP_OK;
    event->scene = &reader->scene;
    return read_scene(reader, record);
}

static enum gp_status next_event(struct gp_reader *reader, struct gp_event *event)
{
    struct gp_record record;
    enum gp_status status = gp_record_next(&reader->input, &record);
    if (status == GP_END && record.json.length > 0)
        reader->torn_line = record.line;
    if (status != GP_OK)
        return status;
    reader->line = record.line;
    return gp_read_trace_event(reader, &record, event);
}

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

static enum gp_status read_header(struct gp_reader *reader, json_t *header)
{
    const struct gp_input *input = &reader->input;
    const char *format = json_string_value(json_object_get(header, "format"));
    double version = json_number_value(json_object_get(header, "version"));

    if (format && strcmp(format, GP_DUMP_FORMAT) == 0) {
        reader->format = GP_DUMP_FORMAT;
        reader->dump = json_incref(header);
    } else if (!format || strcmp(format, GP_TRACE_FORMAT) != 0) {
        return gp_input_fail(input, reader->line,
                             "not a growpool trace: the first record has no \"format\":\"%s\"",
                             GP_TRACE_FORMAT);
    }
    if (version != GP_TRACE_VERSION)
        return gp_input_fail(input, reader->line,
                             "its format is version %g; this growpool reads version %d", version,
                             GP_TRACE_VERSION);

    const json_t *flags = json_object_get(header, "flags");
    if (!flags)
        return GP_OK;
    struct flag_reading reading = {&reader->flags, json_object_get(header, "flags_given"), {""}};
    char *json = json_dumps(flags, JSON_ENCODE_ANY);
    enum gp_status status =
        gp_json_members(json ? json : "", "flags", read_flag, &reading, &reading.error);
    free(json);
    reader->has_pool = reader->has_scenes = true;
    return status == GP_OK ? GP_OK : gp_input_fail(input, reader->line, "%s", reading.error.text);
}

enum gp_status gp_read_trace_header(struct gp_reader *reader)
{
    struct gp_record record;
    reader->input.most = GP_DOCUMENT_MAX;
    enum gp_status status = gp_record_next(&reader->input, &record);
    reader->input.most = GP_RECORD_MAX;
    if (status != GP_OK)
        return status;
    json_t *header = gp_record_load(&reader->input, &record);
    if (!header)
        return GP_INVALID;

    reader->line = record.line;
    reader->format = GP_TRACE_FORMAT;
    reader->next = next_event;
    status = read_header(reader, header);
    json_decref(header);
    return status;
}
