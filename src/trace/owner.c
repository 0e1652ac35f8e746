#include "trace/owner.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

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
static const char common_if_unnamed[] = "lib@(torch_cpu|torch_cuda)";
static const char common_functions[] = "@(*Allocator*|*llocator::*|?(* "
                                       ")@(c10|at|rmm|thrust|std|torch::autograd::VariableType|"
                                       "torch::ADInplaceOrView)::*|operator new*)";
static const char common_python[] =
    "@(*[/\\\\]@(site|dist)-packages[/\\\\]*|*/lib?(64)/python[23]*|<frozen*)";
/* These are not the user's either, though one may be a site, as where cuBLAS takes a workspace. */
static const char framework_libraries[] =
    "@(lib@(c|pthread|ffi|gomp|python[23]*|torch*|paddle*|phi*|cublas*|cudnn*|cufft*|cusolver*"
    "|cusparse*|nccl)|python[23]*|ld-linux*)";
static const char framework_functions[] = "@(_start|?(* )@(torch|pybind11|paddle|phi)::*)";

/* A snapshot may come from Windows. */
static const char *last_part(const char *path)
{
    for (const char *at = path; *at; at++)
        if (*at == '/' || *at == '\\')
            path = at + 1;
    return path;
}

/* "libnccl" for libnccl.so.2, and "libcudart" for a wheel's libcudart-9335f6a2.so.12. */
static const char *library_name(char name[static LABEL_BYTES], const char *path)
{
    snprintf(name, LABEL_BYTES, "%s", last_part(path));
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

static const char *intern(struct gp_naming *naming, const char *text)
{
    const char *name = gp_intern(&naming->table->names, text);
    naming->failed |= !name;
    return name;
}

static void add_label(struct gp_naming *naming, const char *label, bool is_own)
{
    if (naming->count == GP_MAX_LABELS)
        return;
    naming->is_own[naming->count] = is_own;
    naming->labels[naming->count++] = intern(naming, label);
}

/* The frame that is added next is the site. */
static void set_site(struct gp_naming *naming, const char *label)
{
    naming->site = intern(naming, label);
    naming->inside_site = gp_min(naming->count, GP_MAX_LABELS - 1);
    naming->unnamed = naming->node ? naming->inside_node : naming->inside_site;
}

/* Whether a file is part of Python, or of an installed package. */
static bool is_installed(const char *path)
{
    char file[LABEL_BYTES];

    snprintf(file, sizeof file, "%s", path);
    return gp_glob_matches(common_python, file);
}

void gp_naming_add_native(struct gp_naming *naming, const char *module, uint64_t offset,
                          struct gp_place place)
{
    char library[LABEL_BYTES] = "", function[LABEL_BYTES], label[3 * LABEL_BYTES];

    if (module)
        library_name(library, module);
    bare_name(function, place.function);
    if (naming->count == 0 &&
        (gp_glob_matches(hidden_libraries, library) || gp_glob_matches(hidden_functions, function)))
        return;

    if (place.line > 0 && *place.file)
        snprintf(label, sizeof label, "%.200s:%" PRIu32 " (%s)", last_part(place.file), place.line,
                 *function ? function : library);
    else if (*function)
        snprintf(label, sizeof label, *library ? "%s (%s)" : "%s%s", function, library);
    else
        snprintf(label, sizeof label, "%s+%#" PRIx64, library, offset);
    if (!naming->library && *library)
        naming->library = intern(naming, library);
    bool is_common = gp_glob_matches(common_libraries, library) ||
                     (*function ? gp_glob_matches(common_functions, function)
                                : gp_glob_matches(common_if_unnamed, library));
    if (!naming->site && !is_common)
        set_site(naming, label);
    /* A snapshot's native frames have no module, and are nearly all PyTorch's. */
    add_label(naming, label,
              !is_common && module && !is_installed(module) &&
                  !gp_glob_matches(framework_libraries, library) &&
                  !gp_glob_matches(framework_functions, function));
}

/* The site is the innermost frame of the user's own code, or failing that the innermost of all. */
void gp_naming_add_python(struct gp_naming *naming, struct gp_place place)
{
    char label[2 * LABEL_BYTES], site[3 * LABEL_BYTES];

    if (!naming->has_python && !naming->node)
        naming->below_python = gp_min(naming->count, GP_MAX_LABELS - 1);
    if (strcmp(place.file, GP_AUTOGRAD_FILE) == 0) {
        snprintf(label, sizeof label, "%.200s", place.function);
        if (!naming->node) {
            naming->node = intern(naming, label);
            naming->inside_node = gp_min(naming->count, GP_MAX_LABELS - 1);
        }
        if (!naming->has_python)
            set_site(naming, label);
        add_label(naming, label, true); /* it stands for the user's operation */
        return;
    }
    snprintf(label, sizeof label, "%.200s:%" PRIu32 " (%.200s)", last_part(place.file), place.line,
             place.function);
    bool is_own = !is_installed(place.file);
    if (!naming->has_python || (is_own && !naming->has_own_python)) {
        snprintf(site, sizeof site, naming->node ? "%s [%.200s]" : "%s", label, naming->node);
        set_site(naming, site);
    }
    naming->has_python = true;
    naming->has_own_python |= is_own;
    add_label(naming, label, is_own);
}

const struct gp_owner *gp_naming_finish(struct gp_naming *naming, const char *library)
{
    if (naming->count == 0)
        add_label(naming, GP_NO_STACK, false);
    library = naming->library ? naming->library : intern(naming, library);
    if (naming->failed)
        return NULL;

    uint64_t hash = gp_hash_combine(gp_hash((uintptr_t)library), (uintptr_t)naming->site);
    for (size_t i = 0; i < naming->count; i++)
        hash = gp_hash_combine(hash, (uintptr_t)naming->labels[i] + naming->is_own[i]);
    struct gp_owner *owner =
        gp_map_get_or_create(&naming->table->by_frames, hash,
                             sizeof *owner + naming->count * (sizeof(char *) + sizeof(bool)));
    if (owner && owner->depth == 0) {
        *owner = (struct gp_owner){.library = library,
                                   .site = naming->site ? naming->site : naming->labels[0],
                                   .depth = naming->count,
                                   .inside_site = naming->inside_site,
                                   .unnamed = naming->unnamed,
                                   .below_python = naming->below_python,
                                   .frames = (const char **)(owner + 1)};
        owner->is_own = (bool *)(owner->frames + owner->depth);
        for (size_t i = 0; i < naming->count; i++) {
            owner->frames[i] = naming->labels[naming->count - 1 - i];
            owner->is_own[i] = naming->is_own[naming->count - 1 - i];
        }
    }
    return owner;
}

void gp_owner_table_destroy(struct gp_owner_table *table)
{
    gp_map_destroy_all(&table->by_frames);
    gp_names_destroy(&table->names);
}

const char *gp_owner_calls(char text[static GP_CALLS_MAX], const struct gp_owner *owner,
                           size_t most)
{
    size_t end = owner->depth - owner->below_python, calls = owner->unnamed - owner->below_python;
    size_t shown = gp_min(calls, most), length = 0;

    text[0] = '\0';
    if (calls > shown)
        length = snprintf(text, GP_CALLS_MAX, " > ...");
    for (size_t i = end - shown; i < end && length < GP_CALLS_MAX; i++)
        length += snprintf(text + length, GP_CALLS_MAX - length, " > %s", owner->frames[i]);
    return text;
}
