#include "tracing/stack_table.h"

#include "base/array.h"
#include "base/lock.h"
#include "process/state.h"
#include "trace/format.h"
#include "tracing/mangled.h"
#include "tracing/modules.h"
#include "tracing/python.h"

#include <stdio.h>

/* For all the stacks, so that a job with ever new ones cannot exhaust host memory. */
#define MAX_BYTES (256 * GP_MIB)
/* What a stack takes beside its frames: its records here, and its account in a summary. */
#define STACK_OVERHEAD 1280

bool gp_stacks_are_traced;

/* The hashes are too long to collide. Code that is compiled again has a new raw hash, but the same
 * text. */
static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
static struct gp_map by_raw_hash, by_text;
static struct gp_owner_table owners;
static size_t bytes_known; /* not counting the names, which `owners` counts */

/* A new stack, while it is being described. */
struct draft {
    struct gp_known_stack stack;
    /* Of the native frames. A function is a mangled name, or NULL. */
    const uintptr_t *offsets;
    const struct gp_loaded_module *modules[GP_MAX_FRAMES];
    const char *functions[GP_MAX_FRAMES];
    uint64_t text_hash;
    bool failed;
};

/* Turns the return addresses into offsets, in place. False if the host has no memory. */
static bool locate(struct draft *draft, struct gp_unwound *native)
{
    int count = native ? native->count : 0;
    struct gp_definition *stack = calloc(1, sizeof *stack + count * sizeof(struct gp_definition *));

    draft->stack.definition = stack;
    for (int i = 0; stack && i < count; i++) {
        uint64_t offset;
        /* The byte before a return address is in the call. */
        const struct gp_loaded_module *module =
            gp_module_at((uintptr_t)native->frames[i] - 1, &offset);
        if (!module)
            continue;
        native->offsets[stack->need_count] = offset;
        draft->modules[stack->need_count] = module;
        stack->needs[stack->need_count++] = module->definition;
        draft->text_hash =
            gp_hash_combine(gp_hash_combine(draft->text_hash, module->definition->id), offset);
    }
    return stack != NULL;
}

/* Python's frames stand for the native ones from the interpreter outwards, which need no names. */
static void find_functions(struct draft *draft, bool has_python)
{
    size_t count = draft->stack.definition->need_count;

    for (size_t start = 0, end = 0; start < count; start = end) {
        const struct gp_loaded_module *module = draft->modules[start];
        if (has_python && module->is_interpreter)
            return;
        while (end < count && draft->modules[end] == module)
            end++;
        gp_functions_name(module->functions, draft->offsets + start, end - start,
                          draft->functions + start);
    }
}

static void add_python(void *context, struct gp_place place)
{
    struct draft *draft = context;

    place.file = gp_intern(&owners.names, place.file);
    place.function = gp_intern(&owners.names, place.function);
    draft->failed |= !place.file || !place.function ||
                     !GP_APPEND(draft->stack.python, draft->stack.python_count, place);
    draft->text_hash = gp_hash_combine(draft->text_hash, (uintptr_t)place.file + place.line);
    draft->text_hash = gp_hash_combine(draft->text_hash, (uintptr_t)place.function);
}

/* "AddmmBackward0" for N5torch8autograd9generated14AddmmBackward0E. Each part follows its length.
 */
static void add_node(struct draft *draft, const char *mangled)
{
    char name[128] = "node", *part;

    mangled += strspn(mangled, "*N");
    for (size_t length; (length = strtoul(mangled, &part, 10)) && strnlen(part, length) == length;
         mangled = part + length)
        snprintf(name, sizeof name, "%.*s", (int)length, part);
    add_python(draft, (struct gp_place){name, GP_AUTOGRAD_FILE, 0});
}

static void define(struct draft *draft)
{
    struct gp_definition *definition = draft->stack.definition;
    struct gp_text members = {0};

    gp_emit_array(&members, "native");
    for (size_t i = 0; i < definition->need_count; i++) {
        gp_emit_array(&members, NULL);
        gp_emit_number(&members, NULL, definition->needs[i]->id);
        gp_emit_address(&members, NULL, draft->offsets[i]);
        if (draft->functions[i])
            gp_emit_string(&members, NULL, draft->functions[i]);
        gp_emit_array_end(&members);
    }
    gp_emit_array_end(&members);
    if (draft->stack.python_count > 0) {
        gp_emit_array(&members, "python");
        for (size_t i = 0; i < draft->stack.python_count; i++) {
            const struct gp_place *place = &draft->stack.python[i];
            gp_format_source_line(&members, place->file, place->line, place->function);
        }
        gp_emit_array_end(&members);
    }
    definition->op = GP_OP_STACK;
    definition->id = by_text.count + 1;
    definition->members = members.failed ? NULL : strdup(gp_text_string(&members));
    draft->failed |= !definition->members;
    bytes_known += members.length;
    gp_text_destroy(&members);
}

/* The shim has no source lines for native frames, and shows them only for want of Python's. */
static void name(struct draft *draft)
{
    const struct gp_known_stack *stack = &draft->stack;
    struct gp_naming naming = {.table = &owners};

    for (size_t i = 0; stack->python_count == 0 && i < stack->definition->need_count; i++) {
        char text[GP_PLAIN_NAME_MAX];
        const char *function = draft->functions[i] ? gp_plain_name(text, draft->functions[i]) : "";
        gp_naming_add_native(&naming, stack->definition->needs[i]->path, draft->offsets[i],
                             (struct gp_place){function, "", 0});
    }
    for (size_t i = 0; i < stack->python_count; i++)
        gp_naming_add_python(&naming, stack->python[i]);
    draft->stack.owner = gp_naming_finish(&naming, GP_NO_STACK);
    draft->failed |= !draft->stack.owner;
}

/* An array that grows may be twice as long as its contents. */
static size_t size_of(const struct gp_known_stack *stack)
{
    size_t labels = stack->owner ? stack->owner->depth : 0;

    return STACK_OVERHEAD + labels * (sizeof(char *) + sizeof(bool)) +
           2 * (stack->python_count * sizeof(struct gp_place) +
                stack->definition->need_count * sizeof(void *));
}

/* With the lock held. Returns the known stack with the draft's text, which may be the draft itself.
 */
static struct gp_known_stack *complete(struct draft *draft, const struct gp_raw_stack *raw)
{
    if (raw->python)
        gp_python_each_frame(add_python, draft);
    if (raw->caller)
        add_node(draft, raw->node);
    for (size_t i = 0; raw->caller && i < raw->caller->python_count; i++)
        add_python(draft, raw->caller->python[i]);

    struct gp_known_stack *stack = gp_map_get(&by_text, draft->text_hash);
    if (stack || draft->failed)
        return stack;
    if (gp_stacks_are_traced)
        define(draft);
    if (gp_shim_flags->track_tensors || gp_shim_flags->spill)
        name(draft);
    if (draft->failed || !gp_map_reserve(&by_text) || !(stack = malloc(sizeof *stack)))
        return NULL;

    *stack = draft->stack;
    gp_map_add(&by_text, draft->text_hash, stack);
    bytes_known += size_of(stack);
    return stack;
}

/* Not inlined, so that a stack that is known does not pay for this one's large frame. */
__attribute__((noinline)) static struct gp_known_stack *add(uint64_t hash,
                                                            const struct gp_raw_stack *raw)
{
    struct draft draft = {.offsets = raw->native ? raw->native->offsets : NULL};

    if (!locate(&draft, raw->native))
        return NULL;
    find_functions(&draft, raw->python || (raw->caller && raw->caller->python_count > 0));

    gp_lock(&lock);
    struct gp_known_stack *stack = complete(&draft, raw);
    if (stack && !gp_map_get(&by_raw_hash, hash) && gp_map_reserve(&by_raw_hash)) {
        gp_map_add(&by_raw_hash, hash, stack);
        bytes_known += 4 * sizeof(struct gp_map_slot);
    }
    gp_unlock(&lock);
    if (!stack || stack->definition != draft.stack.definition) {
        free(draft.stack.definition->members);
        free(draft.stack.definition);
        free(draft.stack.python);
    }
    return stack;
}

static uint64_t hash_of(const struct gp_raw_stack *raw)
{
    uint64_t hash = gp_hash_combine(raw->python, (uintptr_t)raw->node);

    hash = gp_hash_combine(hash, (uintptr_t)raw->caller);
    for (int i = 0; raw->native && i < raw->native->count; i++)
        hash = gp_hash_combine(hash, (uintptr_t)raw->native->frames[i]);
    return gp_hash_combine(hash, raw->native ? raw->native->generation : 0);
}

const struct gp_known_stack *gp_stack_table_find(const struct gp_raw_stack *raw)
{
    uint64_t hash = hash_of(raw);

    gp_lock(&lock);
    const struct gp_known_stack *stack = gp_map_get(&by_raw_hash, hash);
    bool is_full = bytes_known + owners.names.bytes >= MAX_BYTES;
    gp_unlock(&lock);
    if (stack || !is_full)
        return stack ? stack : add(hash, raw);

    GP_SAY_ONCE("the job's distinct stacks take %s; new ones are left out", GP_HUMAN(MAX_BYTES));
    gp_modules_mark_untracked();
    return NULL;
}
