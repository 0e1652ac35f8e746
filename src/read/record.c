#include "read/record.h"

/* Counts braces, outside strings, across refills of the window. */
struct scan {
    size_t length;
    uint64_t newlines;
    int depth;
    bool in_string, escaped, broken;
};

/* True once the record is complete, or cannot be. */
static bool scan_on(struct scan *scan, const char *start, const char *end)
{
    for (const char *at = start + scan->length; at < end; at++) {
        scan->length++;
        if (*at == '\n') {
            /* Otherwise a truncated line would swallow the lines after it. */
            scan->broken = scan->in_string || at[1] == '{' || (at[1] == ',' && at[2] == '{');
            if (scan->broken)
                return true;
            scan->newlines++;
        } else if (scan->in_string) {
            scan->in_string = scan->escaped || *at != '"';
            scan->escaped = !scan->escaped && *at == '\\';
        } else if (*at == '"') {
            scan->in_string = true;
        } else if (*at == '{') {
            scan->depth++;
        } else if (*at == '}' && --scan->depth == 0) {
            return true;
        }
    }
    return false;
}

bool gp_record_is_last(struct gp_input *input)
{
    return gp_input_skip(input, " \t\r\n]") == GP_END;
}

enum gp_status gp_record_next(struct gp_input *input, struct gp_record *record)
{
    *record = (struct gp_record){0};
    enum gp_status status = gp_input_skip(input, "\n,[] \t\r");
    if (status != GP_OK)
        return status;

    record->line = input->line;
    if (*input->at != '{')
        return gp_input_fail(input, record->line, "expected a JSON object, found \"%.*s\"",
                             (int)gp_min(strcspn(input->at, "\r\n"), 40), input->at);

    struct scan scan = {0};
    while (status == GP_OK && !scan_on(&scan, input->at, input->end))
        status = gp_input_more(input);
    record->json = (struct gp_token){input->at, scan.length};
    input->at += scan.length;
    input->line += scan.newlines;
    if (scan.broken)
        return gp_record_is_last(input)
                   ? GP_END
                   : gp_input_fail(input, record->line, "invalid JSON: the record is cut short");
    return status;
}

json_t *gp_record_load(const struct gp_input *input, const struct gp_record *record)
{
    json_error_t json_error;
    json_t *object =
        json_loadb(record->json.text, record->json.length, JSON_DECODE_INT_AS_REAL, &json_error);
    if (!object)
        gp_input_fail(input, record->line + (json_error.line > 0 ? json_error.line - 1 : 0),
                      "invalid JSON: %s", json_error.text);
    return object;
}

/*
 * These return what follows the thing they read, or NULL if it is not of the plain kind. They rely
 * on the record's closing brace and balanced quotes to stop them.
 */
static const char *plain_string(const char *at, struct gp_token *string)
{
    if (*at++ != '"')
        return NULL;
    const char *start = at;
    for (; *at != '"'; at++)
        if (*at == '\\' || *at < ' ' || *at > '~')
            return NULL;
    *string = (struct gp_token){start, at - start};
    return at + 1;
}

static const char *plain_value(const char *at, struct gp_member *member)
{
    if (*at == '"') {
        member->type = GP_JSON_STRING;
        return plain_string(at, &member->string);
    }
    struct gp_token word = {at, 0};
    while (at[word.length] != ',' && at[word.length] != '}')
        word.length++;
    if (gp_token_decimal(word, &member->number)) {
        member->type = GP_JSON_NUMBER;
    } else {
        member->type = GP_JSON_BOOL;
        member->number = gp_token_is(word, "true");
        if (!member->number && !gp_token_is(word, "false"))
            return NULL;
    }
    return at + word.length;
}

static bool visit_plain(const char *at, void (*visit)(void *, const struct gp_member *),
                        void *context)
{
    do {
        struct gp_member member = {0};
        at = plain_string(at + 1 + (at[1] == ' '), &member.key);
        if (!at || *at != ':')
            return false;
        at = plain_value(at + 1 + (at[1] == ' '), &member);
        if (!at)
            return false;
        visit(context, &member);
    } while (*at == ',');
    return *at == '}';
}

static struct gp_member member_of(const char *key, const json_t *value)
{
    struct gp_member member = {.key = {key, strlen(key)}, .type = GP_JSON_OTHER};
    double number = json_number_value(value);

    if (json_is_string(value)) {
        member.type = GP_JSON_STRING;
        member.string = (struct gp_token){json_string_value(value), json_string_length(value)};
    } else if (json_is_boolean(value)) {
        member.type = GP_JSON_BOOL;
        member.number = json_is_true(value);
    } else if (json_is_number(value) && number >= 0 && number < 0x1p64 &&
               number == (double)(uint64_t)number) {
        member.type = GP_JSON_NUMBER;
        member.number = (uint64_t)number;
    }
    return member;
}

enum gp_status gp_record_members(const struct gp_input *input, const struct gp_record *record,
                                 void (*visit)(void *context, const struct gp_member *member),
                                 void *context)
{
    if (visit_plain(record->json.text, visit, context))
        return GP_OK;

    json_t *object = gp_record_load(input, record), *value;
    const char *key;
    if (!object)
        return GP_INVALID;
    json_object_foreach (object, key, value) {
        struct gp_member member = member_of(key, value);
        visit(context, &member);
    }
    json_decref(object);
    return GP_OK;
}

uint64_t gp_json_whole(const json_t *value, uint64_t otherwise)
{
    double number = json_number_value(value);
    return json_is_number(value) && number >= 0 && number <= GP_SIZE_MAX ? (uint64_t)number
                                                                         : otherwise;
}
