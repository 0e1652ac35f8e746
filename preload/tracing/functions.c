#include "tracing/functions.h"

#include "base/lock.h"
#include "base/names.h"
#include "process/elf_file.h"

#include <stdlib.h>
#include <string.h>

#define BUCKET_BYTES 4096
/* A library with no build id is compared whole with its file, which reads both from the disk. */
#define MAX_COMPARED (64 * GP_MIB)
/* A longer name is left out, since a part of one cannot be demangled. */
#define MAX_NAME 4096

struct gp_functions {
    uint64_t version, code_start, code_size;
    struct gp_map by_offset; /* the names that were asked for; "" for none */
    /*
     * The index, made at the first use: for each bucket of addresses, a chain of the numbers of the
     * symbols that start in it. It needs no sorting, and 4 bytes a symbol. 0 ends a chain.
     */
    uint32_t *first, *next;
    size_t count;
    char path[];
};

static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
static struct gp_names all_names;

/* Segments are listed in the order of their addresses. */
static void find_code(struct gp_functions *functions, const struct dl_phdr_info *library)
{
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &library->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
            continue;
        if (functions->code_size == 0)
            functions->code_start = segment->p_vaddr;
        functions->code_size = segment->p_vaddr + segment->p_memsz - functions->code_start;
    }
}

struct gp_functions *gp_functions_new(const struct dl_phdr_info *library, const char *path,
                                      const void *build_id, size_t build_id_size)
{
    struct gp_elf_file file;
    if (!gp_elf_open(&file, path))
        return NULL;

    bool is_same = build_id_size > 0
                       ? gp_elf_has_bytes(&file, library, build_id, build_id_size)
                       : file.size <= MAX_COMPARED && gp_elf_is_loaded(&file, library);
    size_t path_size = strlen(path) + 1;
    struct gp_functions *functions = is_same ? calloc(1, sizeof *functions + path_size) : NULL;
    if (functions) {
        functions->version = file.version;
        find_code(functions, library);
        memcpy(functions->path, path, path_size);
    }
    gp_elf_close(&file);
    return functions;
}

static bool make_index(struct gp_functions *functions, const struct gp_elf_symbols *table)
{
    size_t buckets = functions->code_size / BUCKET_BYTES + 1;

    if (table->count > UINT32_MAX ||
        !(functions->first = calloc(buckets + table->count, sizeof *functions->first)))
        return false;
    functions->next = functions->first + buckets;
    functions->count = table->count;
    for (uint32_t i = 1; i < table->count; i++) {
        const Elf64_Sym *symbol = &table->symbols[i];
        uint64_t into = symbol->st_value - functions->code_start;
        if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || symbol->st_size == 0 ||
            into >= functions->code_size)
            continue;
        uint32_t *first = &functions->first[into / BUCKET_BYTES];
        functions->next[i] = *first;
        *first = i;
    }
    return true;
}

/* A table with no symbols if the file has changed, or the host has no memory. */
static struct gp_elf_symbols open_table(struct gp_functions *functions, struct gp_elf_file *file)
{
    struct gp_elf_symbols none = {0};
    if (!gp_elf_open(file, functions->path) || file->version != functions->version)
        return none;

    struct gp_elf_symbols table = gp_elf_symbols(file, SHT_SYMTAB);
    if (table.count == 0)
        table = gp_elf_symbols(file, SHT_DYNSYM);
    bool is_indexed = functions->first ? functions->count == table.count
                                       : table.count > 0 && make_index(functions, &table);
    return is_indexed ? table : none;
}

/* Of the functions that start last before the offset, a global one is preferred: they come last. */
static const char *look_up(const struct gp_functions *functions, const struct gp_elf_symbols *table,
                           uint64_t offset)
{
    const Elf64_Sym *symbols = table->symbols;
    uint64_t into = offset - functions->code_start;
    uint32_t best = 0;

    if (table->count == 0 || into >= functions->code_size)
        return "";
    for (size_t bucket = into / BUCKET_BYTES + 1; !best && bucket-- > 0;)
        for (uint32_t i = functions->first[bucket]; i; i = functions->next[i])
            if (symbols[i].st_value <= offset &&
                (!best || symbols[i].st_value > symbols[best].st_value))
                best = i;

    bool is_inside = best && offset - symbols[best].st_value < symbols[best].st_size;
    const char *name = is_inside ? gp_elf_name(table, best) : NULL;
    return name && strnlen(name, MAX_NAME) < MAX_NAME ? name : "";
}

void gp_functions_name(struct gp_functions *functions, const uintptr_t *offsets, size_t count,
                       const char **names)
{
    struct gp_elf_file file = {0};
    struct gp_elf_symbols table = {0};
    bool has_opened = false;

    memset(names, 0, count * sizeof *names);
    if (!functions)
        return;
    gp_lock(&lock);
    for (size_t i = 0; i < count; i++) {
        const char *name = gp_map_get(&functions->by_offset, offsets[i]);
        if (!name && !has_opened) {
            table = open_table(functions, &file);
            has_opened = true;
        }
        if (!name && gp_map_reserve(&functions->by_offset) &&
            (name = gp_intern(&all_names, look_up(functions, &table, offsets[i]))))
            gp_map_add(&functions->by_offset, offsets[i], (void *)name);
        names[i] = name && *name ? name : NULL;
    }
    gp_unlock(&lock);
    gp_elf_close(&file);
}
