/* Each record of growpool's own trace, as an event. Unknown keys are skipped. */
#include "read/reader.h"

#include "read/fast_path.h"

#include <stdio.h>

struct decoding {
    struct gp_reader *reader;
    struct gp_event *event;
    bool has_seq, has_op, has_addr, has_size, has_new_route, is_header;
    const char *error;
};

static uint64_t number(struct decoding *decoding, const struct gp_member *member, uint64_t most,
                       const char *error)
{
    if (member->type == GP_JSON_NUMBER && member->number <= most)
        return member->number;
    decoding->error = error;
    return 0;
}

static uint64_t address(struct decoding *decoding, const struct gp_member *member, uint64_t most,
                        const char *error)
{
    uint64_t value;
    if (member->type == GP_JSON_STRING && gp_token_hex(member->string, &value) && value <= most)
        return value;
    return number(decoding, member, most, error);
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

/* The keys that most records lack. */
static void decode_rare_member(struct decoding *decoding, const struct gp_member *member)
{
    struct gp_reader *reader = decoding->reader;
    struct gp_event *event = decoding->event;
    struct gp_token key = member->key;

    if (gp_token_is(key, "stack")) {
        event->stack = number(decoding, member, UINT32_MAX, "stack is not a 32-bit number");
    } else if (gp_token_is(key, "wait_ns")) {
        event->wait_ns = number(decoding, member, GP_SIZE_MAX, "wait_ns is not a whole number");
    } else if (gp_token_is(key, "driver_ns")) {
        event->driver_ns = number(decoding, member, GP_SIZE_MAX, "driver_ns is not a whole number");
    } else if (gp_token_is(key, "scope") && member->type == GP_JSON_STRING) {
        reader->scope.length = 0;
        gp_text_bytes(&reader->scope, member->string.text, member->string.length);
        event->scope = gp_text_string(&reader->scope);
    } else if (gp_token_is(key, "line") && reader->options & GP_EXTRACT) {
        reader->line = member->number;
    } else if (gp_token_is(key, "carried")) {
        event->carried = member->number != 0;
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
    } else if (gp_token_is(key, "may_spill")) {
        event->may_spill = member->number != 0;
    } else if (gp_token_is(key, "spilled")) {
        event->spilled = number(decoding, member, GP_SIZE_MAX, "spilled is not a whole number");
    } else if (gp_token_is(key, "format")) {
        decoding->is_header = true;
    }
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
    } else {
        decode_rare_member(decoding, member);
    }
}

static const char *record_error(const struct decoding *decoding)
{
    const struct gp_event *event = decoding->event;
    unsigned keys = gp_op_forms[event->op].keys;
    bool is_range = keys & GP_KEY_ADDR && keys & GP_KEY_SIZE;

    if (!decoding->has_op)
        return decoding->is_header ? "a second trace starts here; pass each as a file of its own"
                                   : "the record has no op";
    if (!decoding->has_seq)
        return "the record has no seq";
    if (decoding->error && event->op != GP_OP_UNKNOWN)
        return decoding->error;
    if (keys & GP_KEY_ADDR && !decoding->has_addr)
        return "the record has no addr";
    if (keys & GP_KEY_SIZE && !decoding->has_size)
        return "the record has no size";
    if (is_range && event->size == 0)
        return "size is 0";
    return is_range && event->addr >> 63 ? "addr is outside any address space" : NULL;
}

static void read_group(struct gp_group_state *group, const json_t *object)
{
    snprintf(group->name, sizeof group->name, "%s", gp_json_text(object, "name"));
    if (!gp_group_name_is_valid(group->name))
        group->name[0] = '\0';
    group->limit = gp_json_size(object, "limit", GP_UNLIMITED);
    group->others = gp_json_size(object, "others", 0);
    group->holders = gp_json_size(object, "holders", 0);
    for (size_t i = 0; i < GP_COUNT(group->largest); i++) {
        const json_t *each = json_array_get(json_object_get(object, "largest"), i);
        struct gp_group_holder *holder = &group->largest[i];
        holder->pid = (int32_t)gp_min(gp_json_size(each, "pid", 0), INT32_MAX);
        holder->held = gp_json_size(each, "held", 0);
        snprintf(holder->command, sizeof holder->command, "%s", gp_json_text(each, "command"));
    }
}

static void read_oom_state(struct gp_reader *reader, const json_t *object)
{
    struct gp_oom_state *oom_state = &reader->oom_state;
    *oom_state = (struct gp_oom_state){
        .capacity = gp_json_size(object, "capacity", 0),
        .limit = gp_json_size(object, "limit", GP_UNLIMITED),
        .available = gp_json_size(object, "available", 0),
        .reserved = gp_json_size(object, "reserved", 0),
        .largest_hole = gp_json_size(object, "largest_hole", 0),
        .host_pages = gp_json_size(object, "host_pages", 0),
        .host_room = gp_json_size(object, "host_room", 0),
        .driver_idle = gp_json_size(object, "driver_idle", 0),
        .has_tensors = json_object_get(object, "tensors") != NULL,
        .tensors = gp_json_size(object, "tensors", 0),
        .segments = gp_json_size(object, "segments", 0),
        .for_tensor = gp_json_size(object, "for_tensor", 0),
        .pinned = gp_json_size(object, "pinned", 0),
        .expandable = json_is_true(json_object_get(object, "expandable")),
    };
    for (int route = 0; route < GP_ROUTES; route++)
        oom_state->live[route] =
            gp_json_size(json_object_get(object, "live"), gp_route_names[route], 0);
    for (int i = 0; i < GP_CACHES; i++)
        if (strcmp(gp_json_text(object, "cache"), gp_cache_names[i]) == 0)
            oom_state->cache = i;
    read_group(&oom_state->group, json_object_get(object, "group"));
}

/* The few records that are not flat. */
static enum gp_status read_nested(struct gp_reader *reader, const struct gp_record *record,
                                  struct gp_event *event)
{
    json_t *object = gp_record_load(&reader->input, record);
    const char *error = NULL;
    if (!object)
        return GP_INVALID;

    if (event->op == GP_OP_MODULE) {
        error = gp_stacks_add_module(&reader->stacks, object);
    } else if (event->op == GP_OP_STACK) {
        error = gp_stacks_add_stack(&reader->stacks, object);
    } else {
        read_oom_state(reader, object);
        event->oom_state = &reader->oom_state;
    }
    json_decref(object);
    return error ? gp_input_fail(&reader->input, record->line, "%s", error) : GP_OK;
}

enum gp_status gp_read_trace_event(struct gp_reader *reader, const struct gp_record *record,
                                   struct gp_event *event)
{
    struct decoding decoding = {reader, .event = event};

    /* An exit can interrupt a late event as it replaces the end record, and leave half of each. */
    if (gp_record_members(&reader->input, record, decode_member, &decoding) != GP_OK)
        return !reader->is_dump && gp_record_is_last(&reader->input) ? GP_END : GP_INVALID;
    const char *error = record_error(&decoding);
    if (error)
        return gp_input_fail(&reader->input,
                             reader->options & GP_EXTRACT ? reader->line : record->line, "%s",
                             error);

    if (decoding.has_new_route)
        event->op = GP_OP_UNKNOWN;
    bool is_nested =
        event->op == GP_OP_REFUSAL || event->op == GP_OP_MODULE || event->op == GP_OP_STACK;
    return is_nested ? read_nested(reader, record, event) : GP_OK;
}

static enum gp_status next_in_part(struct gp_reader *reader, struct gp_event *event)
{
    struct gp_record record;
    enum gp_status status = gp_record_next(&reader->input, &record);
    uint64_t line = reader->line_base + record.line;

    if (status == GP_OK) {
        *event = (struct gp_event){0};
        reader->line = line;
        reader->record = record.json;
        status = gp_read_trace_event(reader, &record, event);
        if (status == GP_OK && event->op == GP_OP_UNKNOWN && !reader->unknown_line &&
            reader->has_pool)
            reader->unknown_line = reader->line;
    }
    if (status == GP_END && record.json.length > 0)
        reader->torn_line = line;
    return status;
}

void gp_read_switch_part(struct gp_reader *reader)
{
    struct gp_input parked = reader->input;
    reader->input = reader->other_part;
    reader->other_part = parked;
    reader->in_earlier_part = !reader->in_earlier_part;
}

enum gp_status gp_read_trace_next(struct gp_reader *reader, struct gp_event *event)
{
    if (gp_read_fast_path(&reader->input, &reader->record, event)) {
        reader->line = reader->line_base + reader->input.line;
        return GP_OK;
    }
    for (;;) {
        enum gp_status status = next_in_part(reader, event);
        if (status == GP_END && reader->in_earlier_part) {
            reader->line_base = reader->line;
            gp_read_switch_part(reader);
            continue;
        }
        /* Skip the later part's carried events: the earlier part has given them already. */
        if (status != GP_OK || !event->carried || !reader->line_base)
            return status;
    }
}
