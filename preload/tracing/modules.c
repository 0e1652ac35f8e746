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

/* What the loader tells, copied while it keeps the library from being unloaded. */
struct sighting {
    uintptr_t addr, base;
    bool is_shim, is_interpreter;
    char path[PATH_MAX];
    char build_id[2 * BUILD_ID_MAX + 1];
};

static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
static struct gp_map known; /* by a hash of path and build id */

/* The lock guards these too, and is held while the loader is asked. */
static struct gp_map placed; /* what has been in a stack in this era, by place_of() */
static bool lost_track;
static uint64_t unloads_checked;
static _Atomic uint64_t era = 1;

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

/* The same code at the same address has the same place. Not every library has a build id. */
static uint64_t place_of(const struct dl_phdr_info *library, const char *build_id)
{
    uint64_t hash = gp_hash_string(gp_hash(library->dlpi_addr), library->dlpi_name);
    for (int i = 0; i < library->dlpi_phnum; i++)
        hash = gp_hash_on(hash, library->dlpi_phdr[i].p_memsz);
    return gp_hash_string(hash, build_id);
}

static int sight(struct dl_phdr_info *library, size_t size, void *context)
{
    struct sighting *sighting = context;
    (void)size;

    if (!contains(library, sighting->addr))
        return 0;
    sighting->base = library->dlpi_addr;
    sighting->is_shim = contains(library, (uintptr_t)&known);
    sighting->is_interpreter = contains(library, gp_python_address());
    *stpncpy(sighting->path, *library->dlpi_name ? library->dlpi_name : "/proc/self/exe",
             PATH_MAX - 1) = '\0';
    read_build_id(library, sighting->build_id);

    uint64_t place = place_of(library, sighting->build_id);
    if (!gp_map_get(&placed, place) && gp_map_reserve(&placed))
        gp_map_add(&placed, place, &placed);
    lost_track |= !gp_map_get(&placed, place);
    return 1;
}

static struct gp_definition *describe(const struct sighting *sighting)
{
    struct gp_definition *module = calloc(1, sizeof *module);
    struct gp_text members = {0};
    /* A library keeps the name that it is known by, unless that depends on where the job runs. */
    bool is_plain = sighting->path[0] == '/' && strncmp(sighting->path, "/proc/", 6) != 0;
    char *real = is_plain ? NULL : realpath(sighting->path, NULL);

    gp_emit_string(&members, "path", real ? real : sighting->path);
    gp_emit_word(&members, "build_id", sighting->build_id);
    gp_emit_if_true(&members, "interpreter", sighting->is_interpreter);
    free(real);
    if (!module || !*gp_text_string(&members)) {
        gp_text_destroy(&members);
        free(module);
        return NULL;
    }
    module->op = GP_OP_MODULE;
    module->members = members.data;
    return module;
}

static struct gp_definition *module_of(const struct sighting *sighting)
{
    uint64_t hash = gp_hash_string(gp_hash_string(0, sighting->path), sighting->build_id);
    struct gp_definition *module = gp_map_get(&known, hash);

    if (!module && gp_map_reserve(&known) && (module = describe(sighting))) {
        gp_map_add(&known, hash, module);
        module->id = known.count;
    }
    return module;
}

struct gp_definition *gp_module_at(uintptr_t addr, uint64_t *offset)
{
    struct gp_definition *module = NULL;
    struct sighting sighting;
    sighting.addr = addr;

    gp_lock(&lock);
    if (dl_iterate_phdr(sight, &sighting) && !sighting.is_shim) {
        module = module_of(&sighting);
        *offset = addr - sighting.base;
    }
    gp_unlock(&lock);
    return module;
}

void gp_modules_lose_track(void)
{
    gp_lock(&lock);
    lost_track = true;
    gp_unlock(&lock);
}

struct census {
    uint64_t unloads;
    size_t in_place;
};

static int count(struct dl_phdr_info *library, size_t size, void *context)
{
    struct census *census = context;
    char build_id[2 * BUILD_ID_MAX + 1];
    (void)size;

    if ((census->unloads = library->dlpi_subs) == unloads_checked)
        return 1;
    read_build_id(library, build_id);
    census->in_place += gp_map_get(&placed, place_of(library, build_id)) != NULL;
    return 0;
}

uint64_t gp_modules_era(bool ask_loader)
{
    struct census census = {0};
    if (!ask_loader)
        return era;

    gp_lock(&lock);
    dl_iterate_phdr(count, &census);
    if (census.unloads != unloads_checked && (lost_track || census.in_place < placed.count)) {
        gp_map_destroy(&placed);
        lost_track = false;
        era++;
    }
    unloads_checked = census.unloads;
    gp_unlock(&lock);
    return era;
}
