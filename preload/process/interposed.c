#include "process/interposed.h"

#include "base/base.h"
#include "process/elf_file.h"
#include "process/fork_gate.h"

#include <link.h>
#include <string.h>

/* A loaded library's dynamic symbols. */
struct exports {
    const Elf64_Sym *symbols;
    const char *names;
    const uint32_t *gnu_hash, *hash;
};

static struct exports exports_of(const struct dl_phdr_info *library)
{
    return (struct exports){
        .symbols = gp_elf_dynamic_table(library, DT_SYMTAB),
        .names = gp_elf_dynamic_table(library, DT_STRTAB),
        .gnu_hash = gp_elf_dynamic_table(library, DT_GNU_HASH),
        .hash = gp_elf_dynamic_table(library, DT_HASH),
    };
}

/* The symbols that may have the name: one bucket of the GNU hash table, or without that, all. */
static void candidates(const struct exports *exports, const char *name, uint32_t *first,
                       uint32_t *end)
{
    const uint32_t *header =
        exports->gnu_hash; /* buckets, first symbol, 64-bit filter words, shift */
    uint32_t hash = 5381;

    *first = 0;
    *end = !header && exports->hash ? exports->hash[1] : 0;
    if (!header || header[0] == 0)
        return;
    for (; *name; name++)
        hash = hash * 33 + (unsigned char)*name;
    const uint32_t *buckets = header + 4 + 2 * (size_t)header[2], *chains = buckets + header[0];
    *first = *end = buckets[hash % header[0]];
    while (*first && !(chains[(*end)++ - header[1]] & 1))
        continue;
}

static void *exported(const struct dl_phdr_info *library, const char *name)
{
    struct exports exports = exports_of(library);
    uint32_t index, end;

    if (!exports.symbols || !exports.names)
        return NULL;
    for (candidates(&exports, name, &index, &end); index < end; index++) {
        const Elf64_Sym *symbol = &exports.symbols[index];
        if (symbol->st_shndx != SHN_UNDEF && strcmp(exports.names + symbol->st_name, name) == 0)
            return (void *)(library->dlpi_addr + symbol->st_value);
    }
    return NULL;
}

struct search {
    const char *symbol;
    uintptr_t caller, start, size;
    bool is_past_shim, is_past_libc, is_final;
    void *function;
};

/*
 * Libraries come in the order that they were loaded. Those before libc, such as another preloaded
 * tool, are bound to first. Of the rest, the caller's own definition is better than another copy's.
 */
static int inspect(struct dl_phdr_info *library, size_t size, void *context)
{
    struct search *search = context;
    const Elf64_Phdr *callers = gp_elf_segment_around(library, search->caller);
    void *function =
        search->is_past_shim && !search->is_final ? exported(library, search->symbol) : NULL;
    (void)size;

    if (callers) {
        search->start = library->dlpi_addr + callers->p_vaddr;
        search->size = callers->p_memsz;
    }
    if (function && (!search->function || callers)) {
        search->function = function;
        search->is_final = !search->is_past_libc;
    }
    search->is_past_shim |= gp_elf_segment_around(library, (uintptr_t)inspect) != NULL;
    search->is_past_libc |= strstr(library->dlpi_name, "/libc.so") != NULL;
    return 0;
}

void *gp_interposed_search(struct gp_interposed *hook, uintptr_t caller)
{
    struct search search = {hook->symbol, .caller = caller};

    gp_fork_gate_enter();
    dl_iterate_phdr(inspect, &search);
    gp_fork_gate_leave();

    bool is_worth_keeping = search.function && search.size && hook->used < GP_INTERPOSED_CALLERS;
    unsigned slot = is_worth_keeping ? hook->used++ : GP_INTERPOSED_CALLERS;
    if (slot < GP_INTERPOSED_CALLERS) {
        hook->callers[slot].start = search.start;
        hook->callers[slot].function = search.function;
        hook->callers[slot].size = search.size;
    }
    return search.function;
}
