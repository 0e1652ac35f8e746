#include "tracing/modules.h"

#include "base/emit.h"
#include "base/lock.h"
#include "base/map.h"
#include "process/elf_file.h"
#include "tracing/python.h"

#include <link.h>
#include <pthread.h>
#include <stdlib.h>

#define BUILD_ID_MAX 64

static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
static struct gp_map known; /* by build_key() */

/* The lock guards these too, and is held across dl_iterate_phdr. */
static struct gp_map seen_in_stacks; /* by load_key(), in this generation */
static bool has_untracked_stack;
static uint64_t unloads_checked;
static _Atomic uint64_t generation = 1;

/* In the library's memory. */
struct build_id {
    const unsigned char *bytes;
    size_t size;
};

static bool contains(const struct dl_phdr_info *library, uintptr_t addr)
{
    return gp_elf_segment_around(library, addr) != NULL;
}

static void find_build_id(const struct dl_phdr_info *library, const ElfW(Phdr) * notes,
                          struct build_id *found)
{
    uintptr_t at = library->dlpi_addr + notes->p_vaddr, end = at + notes->p_memsz;
    size_t unit = notes->p_align == 8 ? 8 : 4;

    /* patchelf can leave a note outside what is loaded. */
    while (contains(library, at) && contains(library, end - 1) && at + sizeof(ElfW(Nhdr)) <= end) {
        const ElfW(Nhdr) *note = (const void *)at;
        const unsigned char *id =
            (const void *)gp_round_up(at + sizeof *note + note->n_namesz, unit);
        at = gp_round_up((uintptr_t)id + note->n_descsz, unit);
        if (at <= end && note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 &&
            note->n_descsz <= BUILD_ID_MAX)
            *found = (struct build_id){id, note->n_descsz};
    }
}

static struct build_id build_id_of(const struct dl_phdr_info *library)
{
    struct build_id id = {0};

    for (int i = 0; i < library->dlpi_phnum; i++)
        if (library->dlpi_phdr[i].p_type == PT_NOTE)
            find_build_id(library, &library->dlpi_phdr[i], &id);
    return id;
}

/* Identifies a build of a library at its path. Sizes count too, since some have no build id. */
static uint64_t build_key(const struct dl_phdr_info *library)
{
    struct build_id id = build_id_of(library);
    uint64_t hash = gp_hash_string(0, library->dlpi_name);

    for (int i = 0; i < library->dlpi_phnum; i++)
        hash = gp_hash_combine(hash, library->dlpi_phdr[i].p_memsz);
    for (size_t i = 0; i < id.size; i++)
        hash = gp_hash_combine(hash, id.bytes[i]);
    return hash;
}

static uint64_t load_key(const struct dl_phdr_info *library)
{
    return gp_hash_combine(build_key(library), library->dlpi_addr);
}

static void emit_build_id(struct gp_text *members, struct build_id id)
{
    char hex[2 * BUILD_ID_MAX + 1] = "";

    for (size_t i = 0; i < 2 * id.size; i++)
        hex[i] = "0123456789abcdef"[id.bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    gp_emit_word(members, "build_id", hex);
}

static struct gp_loaded_module *describe(const struct dl_phdr_info *library)
{
    struct gp_loaded_module *module = calloc(1, sizeof *module);
    struct gp_definition *definition = calloc(1, sizeof *definition);
    struct gp_text members = {0};
    struct build_id id = build_id_of(library);
    bool is_interpreter = contains(library, gp_python_address());
    const char *given = *library->dlpi_name ? library->dlpi_name : "/proc/self/exe";
    /* Keep the loader's path, unless it is relative or under /proc and so useless later. */
    bool is_in_proc = strncmp(given, "/proc/", 6) == 0;
    char *real = given[0] == '/' && !is_in_proc ? NULL : realpath(given, NULL);
    /* /proc/self/exe goes with the main thread. It comes first since qemu-user emulates only it. */
    if (!real && !*library->dlpi_name)
        real = realpath("/proc/thread-self/exe", NULL);
    char *path = real ? real : strdup(given);

    gp_emit_string(&members, "path", real ? real : given);
    emit_build_id(&members, id);
    gp_emit_if_true(&members, "interpreter", is_interpreter);
    if (!module || !definition || !path || !*gp_text_string(&members)) {
        gp_text_destroy(&members);
        free(path);
        free(definition);
        free(module);
        return NULL;
    }
    definition->op = GP_OP_MODULE;
    definition->members = members.data;
    definition->path = path;
    /* A file that has been deleted can still be opened under /proc. */
    *module = (struct gp_loaded_module){
        definition, gp_functions_new(library, is_in_proc ? given : path, id.bytes, id.size),
        is_interpreter};
    return module;
}

static const struct gp_loaded_module *module_of(const struct dl_phdr_info *library)
{
    uint64_t key = build_key(library);
    struct gp_loaded_module *module = gp_map_get(&known, key);

    if (!module && gp_map_reserve(&known) && (module = describe(library))) {
        gp_map_add(&known, key, module);
        module->definition->id = known.count;
    }
    return module;
}

struct search {
    uintptr_t addr, base;
    const struct gp_loaded_module *module;
};

/* The library is read here, while it cannot be unloaded. */
static int match_library(struct dl_phdr_info *library, size_t size, void *context)
{
    struct search *search = context;
    (void)size;

    if (!contains(library, search->addr))
        return 0;
    search->base = library->dlpi_addr;
    if (!contains(library, (uintptr_t)&known))
        search->module = module_of(library);

    uint64_t key = load_key(library);
    if (!gp_map_get(&seen_in_stacks, key) && gp_map_reserve(&seen_in_stacks))
        gp_map_add(&seen_in_stacks, key, &seen_in_stacks);
    has_untracked_stack |= !gp_map_get(&seen_in_stacks, key);
    return 1;
}

const struct gp_loaded_module *gp_module_at(uintptr_t addr, uint64_t *offset)
{
    struct search search = {.addr = addr};

    gp_lock(&lock);
    dl_iterate_phdr(match_library, &search);
    gp_unlock(&lock);
    *offset = addr - search.base;
    return search.module;
}

void gp_modules_mark_untracked(void)
{
    gp_lock(&lock);
    has_untracked_stack = true;
    gp_unlock(&lock);
}

struct unload_scan {
    uint64_t unloads;
    size_t still_loaded;
};

static int count(struct dl_phdr_info *library, size_t size, void *context)
{
    struct unload_scan *scan = context;
    (void)size;

    if ((scan->unloads = library->dlpi_subs) == unloads_checked)
        return 1;
    scan->still_loaded += gp_map_get(&seen_in_stacks, load_key(library)) != NULL;
    return 0;
}

uint64_t gp_modules_generation(bool ask_loader)
{
    struct unload_scan scan = {0};
    if (!ask_loader)
        return generation;

    gp_lock(&lock);
    dl_iterate_phdr(count, &scan);
    if (scan.unloads != unloads_checked &&
        (has_untracked_stack || scan.still_loaded < seen_in_stacks.count)) {
        gp_map_destroy(&seen_in_stacks);
        has_untracked_stack = false;
        generation++;
    }
    unloads_checked = scan.unloads;
    gp_unlock(&lock);
    return generation;
}
