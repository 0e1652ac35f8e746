#include "analysis/owners.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_FRAMES  512
#define LABEL_BYTES 256

/*
 * Extended globs. Hidden frames lie between the job's code and the shim. A statically linked CUDA
 * runtime has no library name, so it is matched by its function names.
 */
static const char hidden_libraries[] = "lib@(cuda|cudart|growpool*|?san)";
static const char hidden_functions[] = "@(cudaMalloc*|cudaError "
                                       "cudaMalloc*|cudaApi*|cudart::*|__cudart*|libcudart_static_*"
                                       "|torch::unwind::*|*CapturedTraceback*|*gather_with_cpp*)";
/* General-purpose allocators: shown in stacks, but the call site is the first frame outside. */
static const char common_libraries[] = "lib@(c10|c10_cuda|rmm|stdc++)";
static const char common_functions[] = "@(*Allocator*|*llocator::*|?(* "
                                       ")@(c10|at|rmm|thrust|std|torch::autograd::VariableType|"
                                       "torch::ADInplaceOrView)::*|operator new*)";
static const char common_python[] =
    "@(*[/\\\\]@(site|dist)-packages[/\\\\]*|*/lib?(64)/python[23]*|<frozen*)";

static bool matches(const char *glob, const char *text)
{
    return fnmatch(glob, text, FNM_EXTMATCH) == 0;
}

/* A snapshot may come from Windows. */
static const char *last_part(const char *path)
{
    for (const char *at = path; *at; at++)
        if (*at == '/' || *at == '\\')
            path = at + 1;
    return path;
}

/* "libnccl" for libnccl.so.2, and "libcudart" for a wheel's libcudart-9335f6a2.so.12. */
static const char *library_name(char name[static LABEL_BYTES], const struct gp_module *module)
{
    snprintf(name, LABEL_BYTES, "%s", last_part(module->path));
    if (strstr(name + !!*name, ".so"))
        name[strcspn(name + 1, ".") + 1] = '\0';
    char *dash = strrchr(name, '-');
    if (dash && strlen(dash) == 9 && strspn(dash + 1, "0123456789abcdef") == 8)
        *dash = '\0';
    return name;
}

/* A C++ name without its parameters and template arguments, which can run to pages. */
static const char *bare_name(char name[static LABEL_BYTES], const char *function)
{
    static const char anonymous[] = "(anonymous namespace)::";
    size_t length = 0;
    int depth = 0;

    for (const char *at = function;
         *at && strncmp(at, " [clone ", 8) != 0 && length < LABEL_BYTES - 1; at++) {
        bool is_operator = length >= 8 && memcmp(name + length - 8, "operator", 8) == 0;
        if (strncmp(at, anonymous, sizeof anonymous - 1) == 0)
            at += sizeof anonymous - 2;
        else if (depth == 0 && is_operator && strchr("<(", *at) && at[1] &&
                 length < LABEL_BYTES - 2)
            length = (char *)mempcpy(name + length, at++, 2) - name;
        else if (*at == '<' || *at == '(')
            depth++;
        else if (depth > 0)
            depth -= *at == '>' || *at == ')';
        else
            name[length++] = *at;
    }
    name[length] = '\0';
    return name;
}

/* A stack as it is being named, from the innermost frame. */
struct naming {
    struct gp_owners *owners;
    const char *labels[MAX_FRAMES];
    size_t count;
    const char *library, *site;
    bool failed;
};

static const char *add_label(struct naming *naming, const char *label)
{
    const char *name = gp_intern(&naming->owners->names, label);
    naming->failed |= !name;
    if (name && naming->count < MAX_FRAMES)
        naming->labels[naming->count++] = name;
    return name;
}

static void add_native(struct naming *naming, const struct gp_frame *frame, struct gp_place place)
{
    char library[LABEL_BYTES] = "", function[LABEL_BYTES], label[3 * LABEL_BYTES];

    if (frame->module)
        library_name(library, frame->module);
    bare_name(function, place.function);
    if (naming->count == 0 &&
        (matches(hidden_libraries, library) || matches(hidden_functions, function)))
        return;

    if (place.line > 0 && *place.file)
        snprintf(label, sizeof label, "%.200s:%" PRIu32 " (%s)", last_part(place.file), place.line,
                 *function ? function : library);
    else if (*function)
        snprintf(label, sizeof label, *library ? "%s (%s)" : "%s%s", function, library);
    else
        snprintf(label, sizeof label, "%s+%#" PRIx64, library, frame->offset);
    const char *name = add_label(naming, label);
    if (!naming->library && *library)
        naming->failed |= !(naming->library = gp_intern(&naming->owners->names, library));
    if (!naming->site && !matches(common_libraries, library) &&
        !matches(common_functions, function))
        naming->site = name;
}

static void add_natives(struct naming *naming, const struct gp_stack *stack)
{
    bool has_python = stack->count > stack->native_count;

    for (const struct gp_frame *frame = stack->frames;
         frame < stack->frames + stack->native_count && naming->count < MAX_FRAMES; frame++) {
        if (has_python && frame->module && frame->module->is_interpreter)
            return; /* from here on, Python's own frames tell it better */
        const struct gp_places *places =
            frame->module
                ? gp_symbols_resolve(&naming->owners->symbols, frame->module, frame->offset)
                : NULL;
        naming->failed |= frame->module && !places;
        for (size_t i = 0; places && i < places->count; i++)
            add_native(naming, frame, places->inlined[i]);
        if (!frame->module)
            add_native(naming, frame, (struct gp_place){frame->function, frame->file, frame->line});
        else if (places && places->count == 0)
            add_native(naming, frame, (struct gp_place){"", "", 0});
    }
}

/* The site is the innermost frame of the user's own code, if there is one. */
static void add_pythons(struct naming *naming, const struct gp_stack *stack)
{
    const char *innermost = NULL, *own = NULL;
    char label[3 * LABEL_BYTES], file[LABEL_BYTES];

    for (const struct gp_frame *frame = stack->frames + stack->native_count;
         frame < stack->frames + stack->count; frame++) {
        if (frame->module)
            continue;
        snprintf(label, sizeof label, "%.200s:%" PRIu32 " (%.200s)", last_part(frame->file),
                 frame->line, frame->function);
        snprintf(file, sizeof file, "%s", frame->file);
        const char *name = add_label(naming, label);
        innermost = innermost ? innermost : name;
        own = own || matches(common_python, file) ? own : name;
    }
    if (innermost)
        naming->site = own ? own : innermost;
}

static const struct gp_owner *name_stack(struct gp_owners *owners, const struct gp_reader *reader,
                                         const struct gp_stack *stack)
{
    struct naming naming = {owners, .count = 0};

    if (stack) {
        add_natives(&naming, stack);
        add_pythons(&naming, stack);
    }
    if (naming.count == 0)
        add_label(&naming, GP_NO_STACK);
    if (!naming.library)
        naming.library = gp_intern(
            &owners->names,
            stack && strcmp(reader->format, GP_SNAPSHOT_FORMAT) == 0 ? "PyTorch" : GP_NO_STACK);
    if (naming.failed || !naming.library)
        return NULL;

    uint64_t hash = gp_hash_combine((uintptr_t)naming.library, (uintptr_t)naming.site);
    for (size_t i = 0; i < naming.count; i++)
        hash = gp_hash_combine(hash, (uintptr_t)naming.labels[i]);
    struct gp_owner *owner = gp_map_get_or_create(&owners->by_frames, hash,
                                                  sizeof *owner + naming.count * sizeof(char *));
    if (owner && owner->depth == 0) {
        *owner = (struct gp_owner){naming.library, naming.site ? naming.site : naming.labels[0],
                                   naming.count};
        for (size_t i = 0; i < naming.count; i++)
            owner->frames[i] = naming.labels[naming.count - 1 - i];
    }
    return owner;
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
    gp_map_destroy_all(&owners->by_frames);
    gp_names_destroy(&owners->names);
    gp_symbols_destroy(&owners->symbols);
}
