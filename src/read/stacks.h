/* The modules and stacks that a trace has defined so far. A zeroed store is empty. */
#pragma once

#include "base/names.h"

#include <jansson.h>

struct gp_module {
    const char *path, *build_id;
    bool is_interpreter;
};

/* Known by its module and offset, or else by name. With a module, `function` is mangled, or "". */
struct gp_frame {
    const struct gp_module *module;
    uint64_t offset;
    const char *file, *function;
    uint32_t line;
};

struct gp_stack {
    const struct gp_owner *owner; /* see analysis/owners.h */
    size_t native_count, count;
    struct gp_frame frames[]; /* the native ones and then Python's, each from the innermost */
};

struct gp_stacks {
    struct gp_map modules, stacks;
    struct gp_names names;
};

/* Each takes a record of that op, and returns NULL or an error message. Repeats are ignored. */
const char *gp_stacks_add_module(struct gp_stacks *stacks, const json_t *record);
const char *gp_stacks_add_stack(struct gp_stacks *stacks, const json_t *record);
void gp_stacks_destroy(struct gp_stacks *stacks);
