#include "process/symtab.h"

#include "base/text.h"
#include "process/elf_file.h"

static void search(struct gp_elf_symbols table, uintptr_t base, struct gp_symbol *wanted)
{
    for (size_t i = 0; i < table.count && !wanted->addr; i++) {
        const char *name = gp_elf_name(&table, i);
        if (name && gp_glob_matches(wanted->glob, name)) {
            wanted->addr = base + table.symbols[i].st_value;
            wanted->size = table.symbols[i].st_size;
        }
    }
}

void gp_symtab_find(const struct dl_phdr_info *library, struct gp_symbol *wanted, size_t count)
{
    struct gp_elf_file file;
    if (!gp_elf_open(&file, library->dlpi_name))
        return;

    bool has_found = false;
    for (struct gp_symbol *symbol = wanted; symbol < wanted + count; symbol++) {
        search(gp_elf_symbols(&file, SHT_DYNSYM), library->dlpi_addr, symbol);
        search(gp_elf_symbols(&file, SHT_SYMTAB), library->dlpi_addr, symbol);
        has_found |= symbol->addr != 0;
    }
    if (has_found && !gp_elf_is_loaded(&file, library))
        for (struct gp_symbol *symbol = wanted; symbol < wanted + count; symbol++)
            symbol->addr = symbol->size = 0;
    gp_elf_close(&file);
}
