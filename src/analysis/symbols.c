#include "analysis/symbols.h"

#include "base/array.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <stdio.h>
#include <sys/stat.h>

struct function {
    uint64_t start, size;
    const char *name;
};

struct file {
    bool tried;
    Dwfl *session;
    Dwfl_Module *module; /* NULL if it is not here */
    /* elfutils searches a symbol table from end to end, and PyTorch's has half a million. */
    struct function *functions;
    size_t function_count;
    struct gp_map places; /* by a hash of the offset and its name in the trace */
};

static bool has_build_id(Dwfl_Module *module, const char *expected)
{
    const unsigned char *bytes;
    GElf_Addr unused;
    char hex[3];

    dwfl_module_getelf(module, &unused);
    int count = dwfl_module_build_id(module, &bytes, &unused);
    for (int i = 0; i < count; i++, expected += 2) {
        snprintf(hex, sizeof hex, "%02x", bytes[i]);
        if (strncmp(expected, hex, 2) != 0)
            return false;
    }
    return !*expected;
}

static int by_start(const void *left, const void *right)
{
    const struct function *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static bool list_functions(struct file *file)
{
    for (int i = 1, count = dwfl_module_getsymtab(file->module); i < count; i++) {
        GElf_Sym symbol;
        GElf_Addr start;
        const char *name =
            dwfl_module_getsym_info(file->module, i, &symbol, &start, NULL, NULL, NULL);
        if (name && GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_size > 0 &&
            !GP_APPEND(file->functions, file->function_count,
                       (struct function){start, symbol.st_size, name}))
            return false;
    }
    if (file->functions)
        qsort(file->functions, file->function_count, sizeof *file->functions, by_start);
    return true;
}

/* False if the host has no memory. */
static bool open_file(struct gp_symbols *symbols, struct file *file, const struct gp_module *module)
{
    static const Dwfl_Callbacks callbacks = {dwfl_build_id_find_elf, dwfl_standard_find_debuginfo,
                                             dwfl_offline_section_address, NULL};
    struct stat about;

    file->tried = true;
    if (stat(module->path, &about) == 0 && S_ISREG(about.st_mode) &&
        (file->session = dwfl_begin(&callbacks))) {
        file->module = dwfl_report_elf(file->session, module->path, module->path, -1, 0, true);
        dwfl_report_end(file->session, NULL, NULL);
    }
    if (file->module && has_build_id(file->module, module->build_id))
        return list_functions(file);
    file->module = NULL;
    return symbols->missing++ > 0 ||
           (symbols->first_missing = gp_intern(&symbols->names, module->path));
}

static const char *function_at(const struct file *file, uint64_t offset)
{
    size_t low = 0;
    for (size_t high = file->function_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (file->functions[middle].start <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    const struct function *before = low ? &file->functions[low - 1] : NULL;
    return before && offset - before->start < before->size ? before->name : NULL;
}

/* The C++ library is opened for this alone, so that nothing else needs it. */
static const char *demangled(struct gp_symbols *symbols, const char *name)
{
    static char *(*demangle)(const char *, char *, size_t *, int *);
    int status;

    bool is_mangled = strncmp(name, "_Z", 2) == 0;
    void *library =
        is_mangled && !demangle ? dlopen("libstdc++.so.6", RTLD_NOW | RTLD_LOCAL) : NULL;
    if (library)
        demangle = dlsym(library, "__cxa_demangle");
    char *plain = is_mangled && demangle ? demangle(name, NULL, NULL, &status) : NULL;
    name = gp_intern(&symbols->names, plain ? plain : name);
    free(plain);
    return name;
}

static const char *name_of(Dwarf_Die *scope)
{
    Dwarf_Attribute attribute;
    const char *name =
        dwarf_formstring(dwarf_attr_integrate(scope, DW_AT_linkage_name, &attribute));
    return name ? name : dwarf_diename(scope);
}

static Dwarf_Word number_of(Dwarf_Die *scope, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word value = 0;
    dwarf_formudata(dwarf_attr(scope, name, &attribute), &value);
    return value;
}

/*
 * Adds a place for each call that was inlined there. `at` is left as the outermost one's call site.
 */
static void add_inlined(const struct file *file, uint64_t offset, struct gp_places *places,
                        struct gp_place *at)
{
    Dwarf_Addr bias;
    Dwarf_Die *unit = dwfl_module_addrdie(file->module, offset, &bias), *lexical = NULL,
              *scopes = NULL;
    Dwarf_Files *files = NULL;

    int count = unit && dwarf_getscopes(unit, offset - bias, &lexical) > 0
                    ? dwarf_getscopes_die(lexical, &scopes)
                    : 0;
    if (count > 0)
        dwarf_getsrcfiles(unit, &files, NULL);
    for (int i = 0; i < count && files; i++) {
        if (dwarf_tag(&scopes[i]) != DW_TAG_inlined_subroutine)
            continue;
        at->function = name_of(&scopes[i]);
        if (places->count + 1 < GP_COUNT(places->inlined))
            places->inlined[places->count++] = *at;
        at->file = dwarf_filesrc(files, number_of(&scopes[i], DW_AT_call_file), NULL, NULL);
        at->line = number_of(&scopes[i], DW_AT_call_line);
    }
    free(lexical);
    free(scopes);
}

static bool look_up(struct gp_symbols *symbols, const struct file *file, uint64_t offset,
                    struct gp_places *places)
{
    Dwfl_Line *row = dwfl_module_getsrc(file->module, offset);
    int line = 0;
    struct gp_place at = {.file = row ? dwfl_lineinfo(row, NULL, &line, NULL, NULL, NULL) : NULL};

    at.line = line;
    if (at.file)
        add_inlined(file, offset, places, &at);
    at.function = function_at(file, offset);
    if (at.function || at.file)
        places->inlined[places->count++] = at;
    for (struct gp_place *place = places->inlined; place < places->inlined + places->count;
         place++) {
        place->file = place->file ? place->file : "";
        if (!(place->function = demangled(symbols, place->function ? place->function : "")))
            return false;
    }
    return true;
}

/* With no build id, a name that differs is the only sign that the file here is another build. */
static bool add_traced_name(struct gp_symbols *symbols, const struct gp_frame *frame,
                            struct gp_places *places)
{
    const char *function = demangled(symbols, frame->function);
    if (!function || !*function)
        return function != NULL;

    if (places->count == 0 ||
        (!*frame->module->build_id && places->inlined[places->count - 1].function != function))
        *places = (struct gp_places){1, {{function, "", 0}}};
    return true;
}

const struct gp_places *gp_symbols_resolve(struct gp_symbols *symbols, const struct gp_frame *frame)
{
    static const struct gp_places none;
    const struct gp_module *module = frame->module;

    struct file *file = gp_map_get_or_create(
        &symbols->files, gp_hash_string(gp_hash_string(0, module->path), module->build_id),
        sizeof *file);
    if (!file || (!file->tried && !open_file(symbols, file, module)))
        return NULL;
    if (!file->module && !*frame->function)
        return &none;

    uint64_t key = gp_hash_string(gp_hash(frame->offset), frame->function);
    struct gp_places *places = gp_map_get(&file->places, key);
    if (places)
        return places;
    places = gp_map_get_or_create(&file->places, key, sizeof *places);
    if (!places || (file->module && !look_up(symbols, file, frame->offset, places)))
        return NULL;
    return add_traced_name(symbols, frame, places) ? places : NULL;
}

void gp_symbols_destroy(struct gp_symbols *symbols)
{
    for (size_t i = 0; i < symbols->files.capacity; i++) {
        struct file *file = symbols->files.slots[i].value;
        if (!file)
            continue;
        gp_map_destroy_all(&file->places);
        free(file->functions);
        dwfl_end(file->session);
    }
    gp_map_destroy_all(&symbols->files);
    gp_names_destroy(&symbols->names);
}
