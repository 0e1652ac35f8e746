#include "tracing/modules.h"

#include "base/emit.h"
#include "base/lock.h"
#include "base/map.h"
#include "tracing/python.h"

#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>

#define BUILD_ID_MAX 64

/* Copied inside dl_iterate_phdr's callback, while the library cannot be unloaded. */
struct library_info {
    uintptr_t addr, base;
    bool is_shim, is_interpreter;
    char path[PATH_MAX];
    char build_id[2 * BUILD_ID_MAX + 1];
};

static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
static struct gp_map known; /* by a hash of path and build id */

/* The lock guards these too, and is held across dl_iterate_phdr. */
static struct gp_map seen_in_stacks; /* by load_key(), in this generation */
static bool has_untracked_stack;
static uint64_t unloads_checked;
static _Atomic uint64_t generation = 1;

static bool contains(const struct dl_phdr_info *library, uintptr_t addr)
{
    for (const ElfW(Phdr) *part = library->dlpi_phdr;
         part < library->dlpi_phdr + library->dlpi_phnum; part++)
        if (part->p_type == PT_LOAD && addr - (library->dlpi_addr + part->p_vaddr) < part->p_memsz)
            return true;
    return false;
}

static void find_build_id(const struct dl_phdr_info *library, const ElfW(Phdr) * notes, char *hex)
{
    uintptr_t at = library->dlpi_addr + notes->p_vaddr, end = at + notes->p_memsz;
    size_t unit = notes->p_align == 8 ? 8 : 4;

    /* patchelf can leave a note outside what is loaded. */
    while (contains(library, at) && contains(library, end - 1) && at + sizeof(ElfW(Nhdr)) <= end) {
        const ElfW(Nhdr) *note = (const void *)at;
        const unsigned char *id =
            (const void *)gp_round_up(at + sizeof *note + note->n_namesz, unit);
        at = gp_round_up((uintptr_t)id + note->n_descsz, unit);
        if (at > end || note->n_type != NT_GNU_BUILD_ID || note->n_namesz != 4 ||
            note->n_descsz > BUILD_ID_MAX)
            continue;
        for (size_t i = 0; i < 2 * note->n_descsz; i++)
            hex[i] = "0123456789abcdef"[id[i / 2] >> (i % 2 ? 0 : 4) & 15];
        hex[2 * note->n_descsz] = '\0';
    }
}

static void read_build_id(const struct dl_phdr_info *library, char *hex)
{
    hex[0] = '\0';
    for (int i = 0; i < library->dlpi_phnum; i++)
        if (library->dlpi_phdr[i].p_type == PT_NOTE)
            find_build_id(library, &library->dlpi_phdr[i], hex);
}

/* Identifies a library at its load address. Sizes count too, since some have no build id. */
static uint64_t load_key(const struct dl_phdr_info *library, const char *build_id)
{
    uint64_t hash = gp_hash_string(gp_hash(library->dlpi_addr), library->dlpi_name);
    for (int i = 0; i < library->dlpi_phnum; i++)
        hash = gp_hash_combine(hash, library->dlpi_phdr[i].p_memsz);
    return gp_hash_string(hash, build_id);
}

static int match_library(struct dl_phdr_info *library, size_t size, void *context)
{
    struct library_info *info = context;
    (void)size;

    if (!contains(library, info->addr))
        return 0;
    info->base = library->dlpi_addr;
    info->is_shim = contains(library, (uintptr_t)&known);
    info->is_interpreter = contains(library, gp_python_address());
    *stpncpy(info->path, *library->dlpi_name ? library->dlpi_name : "/proc/thread-self/exe",
             PATH_MAX - 1) = '\0';
    read_build_id(library, info->build_id);

    uint64_t key = load_key(library, info->build_id);
    if (!gp_map_get(&seen_in_stacks, key) && gp_map_reserve(&seen_in_stacks))
        gp_map_add(&seen_in_stacks, key, &seen_in_stacks);
    has_untracked_stack |= !gp_map_get(&seen_in_stacks, key);
    return 1;
}

static struct gp_definition *describe(const struct library_info *info)
{
    struct gp_definition *module = calloc(1, sizeof *module);
    struct gp_text members = {0};
    /* Keep the loader's path, unless it is relative or under /proc and so useless later. */
    bool is_plain = info->path[0] == '/' && strncmp(info->path, "/proc/", 6) != 0;
    char *real = is_plain ? NULL : realpath(info->path, NULL);

    gp_emit_string(&members, "path", real ? real : info->path);
    gp_emit_word(&members, "build_id", info->build_id);
    gp_emit_if_true(&members, "interpreter", info->is_interpreter);
    char *path = real ? real : strdup(info->path);
    if (!module || !path || !*gp_text_string(&members)) {
        gp_text_destroy(&members);
        free(path);
        free(module);
        return NULL;
    }
    module->op = GP_OP_MODULE;
    module->members = members.data;
    module->path = path;
    return module;
}

static struct gp_definition *module_of(const struct library_info *info)
{
    uint64_t hash = gp_hash_string(gp_hash_string(0, info->path), info->build_id);
    struct gp_definition *module = gp_map_get(&known, hash);

    if (!module && gp_map_reserve(&known) && (module = describe(info))) {
        gp_map_add(&known, hash, module);
        module->id = known.count;
    }
    return module;
}

struct gp_definition *gp_module_at(uintptr_t addr, uint64_t *offset)
{
    struct gp_definition *module = NULL;
    struct library_info info;
    info.addr = addr;

    gp_lock(&lock);
    if (dl_iterate_phdr(match_library, &info) && !info.is_shim) {
        module = module_of(&info);
        *offset = addr - info.base;
    }
    gp_unlock(&lock);
    return module;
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
    char build_id[2 * BUILD_ID_MAX + 1];
    (void)size;

    if ((scan->unloads = library->dlpi_subs) == unloads_checked)
        return 1;
    read_build_id(library, build_id);
    scan->still_loaded += gp_map_get(&seen_in_stacks, load_key(library, build_id)) != NULL;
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
