/*
 * JSON objects from a stream of them: one on each line, in an array, or spread over lines.
 *
 * jansson judges anything unusual. But it builds a tree for each object, several times slower than
 * the rest of a replay, so the flat objects that the shim writes are taken apart here.
 */
#pragma once

#include "read/input.h"
#include "read/token.h"

#include <jansson.h>

struct gp_record {
    struct gp_token json; /* valid until the input is next used */
    uint64_t line;
};

struct gp_member {
    struct gp_token key;
    enum {
        GP_JSON_NUMBER,
        GP_JSON_STRING,
        GP_JSON_BOOL,
        GP_JSON_OTHER
    } type;
    uint64_t number; /* a whole number that is not negative, or a bool */
    struct gp_token string;
};

/* GP_END at the end; `record->json.length` is then that of an unfinished last record, or 0. */
enum gp_status gp_record_next(struct gp_input *input, struct gp_record *record);
/* Whether only the end of an array follows. Consumes input, so call it only after a bad record. */
bool gp_record_is_last(struct gp_input *input);
/* NULL after an error. The caller releases the result. */
json_t *gp_record_load(const struct gp_input *input, const struct gp_record *record);
/* Visits each member, perhaps more than once. */
enum gp_status gp_record_members(const struct gp_input *input, const struct gp_record *record,
                                 void (*visit)(void *context, const struct gp_member *member),
                                 void *context);

/* The value, if it is a number from 0 to GP_SIZE_MAX. */
uint64_t gp_json_whole(const json_t *value, uint64_t otherwise);

static inline uint64_t gp_json_size(const json_t *object, const char *key, uint64_t otherwise)
{
    return gp_json_whole(json_object_get(object, key), otherwise);
}

/* The member, if it is a string; else "". */
static inline const char *gp_json_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}
