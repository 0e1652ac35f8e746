#include "read/stacks.h"

#include "read/record.h"

#include <stdlib.h>

#define NO_MEMORY "out of memory"

static const char *name_of(struct gp_stacks *stacks, const json_t *string)
{
    return gp_intern(&stacks->names, json_is_string(string) ? json_string_value(string) : "");
}

const char *gp_stacks_add_module(struct gp_stacks *stacks, const json_t *record)
{
    uint64_t id = gp_json_size(record, "id", 0);
    if (id == 0 || !json_is_string(json_object_get(record, "path")))
        return "a module needs an id and a path";

    struct gp_module read = {
        name_of(stacks, json_object_get(record, "path")),
        name_of(stacks, json_object_get(record, "build_id")),
        json_is_true(json_object_get(record, "interpreter")),
    };
    struct gp_module *module = read.path && read.build_id
                                   ? gp_map_get_or_create(&stacks->modules, id, sizeof *module)
                                   : NULL;
    if (module && !module->path)
        *module = read;
    return module ? NULL : NO_MEMORY;
}

static const char *read_frame(struct gp_stacks *stacks, const json_t *entry, struct gp_frame *frame)
{
    const json_t *first = json_array_get(entry, 0), *second = json_array_get(entry, 1);

    *frame = (struct gp_frame){0};
    if (json_is_string(first)) {
        frame->file = name_of(stacks, first);
        frame->line = gp_min(gp_json_whole(second, 0), UINT32_MAX);
        frame->function = name_of(stacks, json_array_get(entry, 2));
        return frame->file && frame->function ? NULL : NO_MEMORY;
    }
    if (!json_is_string(second) ||
        !gp_token_hex((struct gp_token){json_string_value(second), json_string_length(second)},
                      &frame->offset))
        return "a frame is neither [module, offset] nor [file, line, function]";
    if (!(frame->function = name_of(stacks, json_array_get(entry, 2))))
        return NO_MEMORY;
    frame->module = gp_map_get(&stacks->modules, gp_json_whole(first, 0));
    return frame->module ? NULL : "a frame names a module that has not been defined";
}

const char *gp_stacks_add_stack(struct gp_stacks *stacks, const json_t *record)
{
    const json_t *native = json_object_get(record, "native"),
                 *python = json_object_get(record, "python");
    size_t native_count = json_array_size(native), count = native_count + json_array_size(python);
    uint64_t id = gp_json_size(record, "id", 0);
    const char *error = NULL;

    if (id == 0)
        return "a stack needs an id";
    if (gp_map_get(&stacks->stacks, id))
        return NULL;
    struct gp_stack *stack =
        gp_map_get_or_create(&stacks->stacks, id, sizeof *stack + count * sizeof *stack->frames);
    if (!stack)
        return NO_MEMORY;
    for (size_t i = 0; i < count && !error; i++)
        error = read_frame(stacks,
                           i < native_count ? json_array_get(native, i)
                                            : json_array_get(python, i - native_count),
                           &stack->frames[i]);
    if (!error) {
        stack->native_count = native_count;
        stack->count = count;
    }
    return error;
}

void gp_stacks_destroy(struct gp_stacks *stacks)
{
    gp_map_destroy_all(&stacks->modules);
    gp_map_destroy_all(&stacks->stacks);
    gp_names_destroy(&stacks->names);
}
