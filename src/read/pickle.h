/*
 * A Python pickle of plain data, protocols 2 to 5, held whole. An opcode that would import or call
 * anything is refused, so nothing in the file is ever run. Containers may share parts, or hold
 * themselves: whoever walks them bounds that walk.
 */
#pragma once

#include "read/input.h"

#include <jansson.h>

/* Of the file once it is decompressed, and of what is made from it. */
#define GP_PICKLE_MAX        (2 * GP_GIB)
#define GP_PICKLE_MEMORY_MAX (8 * GP_GIB)

struct gp_pickled {
    enum {
        GP_PICKLED_OTHER, /* None, a float, or a number that is negative or too large */
        GP_PICKLED_NUMBER,
        GP_PICKLED_TEXT, /* or bytes */
        GP_PICKLED_LIST, /* or a tuple, or a set */
        GP_PICKLED_DICT,
    } type;
    union {
        uint64_t number;
        const char *text;
        struct gp_items *items;
    };
};

struct gp_items {
    struct gp_pickled *values; /* a dict's keys and values, in turn */
    size_t count;
};

struct gp_pickle {
    struct gp_pickled root;
    uint64_t opcodes;
    char **texts; /* all that it owns */
    size_t text_count;
    struct gp_items **containers;
    size_t container_count;
    json_t *json; /* owns the texts instead, if the file was JSON */
};

/* Destroy it even after a failure. */
enum gp_status gp_pickle_load(struct gp_pickle *pickle, struct gp_input *input);
enum gp_status gp_pickle_load_json(struct gp_pickle *pickle, struct gp_input *input);
void gp_pickle_destroy(struct gp_pickle *pickle);

/* These take any value, and give nothing for one of another type. */
struct gp_pickled gp_pickle_member(struct gp_pickled dict, const char *key);

static inline struct gp_items gp_pickle_list(struct gp_pickled value)
{
    return value.type == GP_PICKLED_LIST ? *value.items : (struct gp_items){0};
}

static inline uint64_t gp_pickle_number(struct gp_pickled dict, const char *key, uint64_t otherwise)
{
    struct gp_pickled value = gp_pickle_member(dict, key);
    return value.type == GP_PICKLED_NUMBER ? value.number : otherwise;
}

static inline const char *gp_pickle_text(struct gp_pickled dict, const char *key)
{
    struct gp_pickled value = gp_pickle_member(dict, key);
    return value.type == GP_PICKLED_TEXT ? value.text : "";
}
