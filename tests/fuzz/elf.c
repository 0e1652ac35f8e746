/* The input is a library's file. Every symbol and name that is found must lie within it. */
#include "fuzz.h"

#include "process/elf_file.h"

static void check_table(const struct gp_elf_file *file, uint32_t type)
{
    struct gp_elf_symbols table = gp_elf_symbols(file, type);

    for (size_t i = 0; i < table.count; i++) {
        const char *name = gp_elf_name(&table, i);
        must((const char *)&table.symbols[i + 1] <= file->bytes + file->size);
        must(!name || (name >= file->bytes && memchr(name, 0, file->bytes + file->size - name)));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct gp_elf_file file = {(const char *)data, .size = size};

    check_table(&file, SHT_SYMTAB);
    check_table(&file, SHT_DYNSYM);
    return 0;
}
