/* A loaded library's file, mapped for reading. Nothing here calls the loader. */
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stdint.h>

struct gp_elf_file {
    const char *bytes;
    size_t size;
    uint64_t version; /* differs once the file has been written to or replaced */
};

struct gp_elf_symbols {
    const Elf64_Sym *symbols;
    size_t count; /* 0 if there is no such table, or it is damaged */
    const char *names;
    size_t names_size;
};

/* A failed open leaves nothing to close, but closing is harmless. */
bool gp_elf_open(struct gp_elf_file *file, const char *path);
void gp_elf_close(struct gp_elf_file *file);

/* `type` is SHT_SYMTAB or SHT_DYNSYM. The table lasts until the file is closed. */
struct gp_elf_symbols gp_elf_symbols(const struct gp_elf_file *file, uint32_t type);
/* NULL unless the file defines the symbol. */
const char *gp_elf_name(const struct gp_elf_symbols *table, size_t index);

/* A loaded library's program header, and entries of its dynamic section. NULL or 0 if absent. */
const Elf64_Phdr *gp_elf_header(const struct dl_phdr_info *library, uint32_t type);
uintptr_t gp_elf_dynamic_value(const struct dl_phdr_info *library, int64_t tag);
const void *gp_elf_dynamic_table(const struct dl_phdr_info *library, int64_t tag);

/* The library's loaded segment around `addr`, or NULL. */
const Elf64_Phdr *gp_elf_segment_around(const struct dl_phdr_info *library, uintptr_t addr);
/*
 * A package can be upgraded under a running job, and its symbols then lie elsewhere. The first
 * function compares some of the library's loaded bytes with the file's, and the second all those
 * that are read-only.
 */
bool gp_elf_has_bytes(const struct gp_elf_file *file, const struct dl_phdr_info *library,
                      const void *loaded, size_t size);
bool gp_elf_is_loaded(const struct gp_elf_file *file, const struct dl_phdr_info *library);
