#include "analysis/owners.h"

static struct gp_place place_of(const struct gp_frame *frame)
{
    return (struct gp_place){frame->function, frame->file, frame->line};
}

static void add_natives(struct gp_naming *naming, struct gp_symbols *symbols,
                        const struct gp_stack *stack)
{
    bool has_python = stack->count > stack->native_count;

    for (const struct gp_frame *frame = stack->frames;
         frame < stack->frames + stack->native_count && naming->count < GP_MAX_LABELS; frame++) {
        const struct gp_module *module = frame->module;
        if (!module) {
            gp_naming_add_native(naming, NULL, frame->offset, place_of(frame));
            continue;
        }
        if (has_python && module->is_interpreter)
            return; /* from here on, Python's own frames tell it better */
        const struct gp_places *places = gp_symbols_resolve(symbols, frame);
        naming->failed |= !places;
        for (size_t i = 0; places && i < places->count; i++)
            gp_naming_add_native(naming, module->path, frame->offset, places->inlined[i]);
        if (places && places->count == 0)
            gp_naming_add_native(naming, module->path, frame->offset, (struct gp_place){"", "", 0});
    }
}

static const struct gp_owner *name_stack(struct gp_owners *owners, const struct gp_reader *reader,
                                         const struct gp_stack *stack)
{
    struct gp_naming naming = {.table = &owners->table};

    if (!stack)
        return gp_naming_finish(&naming, GP_NO_STACK);
    add_natives(&naming, &owners->symbols, stack);
    for (size_t i = stack->native_count; i < stack->count; i++)
        if (!stack->frames[i].module)
            gp_naming_add_python(&naming, place_of(&stack->frames[i]));

    /* A tensor's stack has only Python's frames. */
    bool is_snapshot = strcmp(reader->format, GP_SNAPSHOT_FORMAT) == 0;
    const char *framework = is_snapshot ? "PyTorch" : gp_json_text(reader->header, "cache");
    return gp_naming_finish(&naming, *framework ? framework : GP_NO_STACK);
}

const struct gp_owner *gp_owner_of(struct gp_owners *owners, const struct gp_reader *reader,
                                   uint32_t id)
{
    struct gp_stack *stack = id ? gp_map_get(&reader->stacks.stacks, id) : NULL;
    const struct gp_owner **known = stack ? &stack->owner : &owners->no_stack_owner;
    return *known ? *known : (*known = name_stack(owners, reader, stack));
}

void gp_owners_destroy(struct gp_owners *owners)
{
    gp_owner_table_destroy(&owners->table);
    gp_symbols_destroy(&owners->symbols);
}
