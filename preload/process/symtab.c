#include "process/symtab.h"

#include "base/cancel.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct image {
    const char *bytes;
    size_t size;
};

/* NULL if the file is too short. */
static const void *slice(struct image file, uint64_t offset, uint64_t size)
{
    return offset <= file.size && size <= file.size - offset ? file.bytes + offset : NULL;
}

/* A package can be upgraded under a running job, and its symbols then lie elsewhere. */
static bool is_loaded_from(const struct dl_phdr_info *library, struct image file)
{
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &library->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || (segment->p_flags & (PF_R | PF_W)) != PF_R)
            continue;
        const void *stored = slice(file, segment->p_offset, segment->p_filesz);
        const void *loaded = (const void *)(library->dlpi_addr + segment->p_vaddr);
        if (!stored || memcmp(stored, loaded, segment->p_filesz) != 0)
            return false;
    }
    return true;
}

static void search_table(struct image file, const Elf64_Shdr *table, const Elf64_Shdr *strings,
                         uintptr_t base, struct gp_symbol *wanted)
{
    const Elf64_Sym *symbols = slice(file, table->sh_offset, table->sh_size);
    const char *names = slice(file, strings->sh_offset, strings->sh_size);
    if (!symbols || !names || strings->sh_size == 0 || names[strings->sh_size - 1])
        return;

    for (size_t i = 0; i < table->sh_size / sizeof *symbols && !wanted->addr; i++)
        if (symbols[i].st_shndx != SHN_UNDEF && symbols[i].st_name < strings->sh_size &&
            fnmatch(wanted->glob, names + symbols[i].st_name, 0) == 0) {
            wanted->addr = base + symbols[i].st_value;
            wanted->size = symbols[i].st_size;
        }
}

static void search_file(struct image file, uintptr_t base, struct gp_symbol *wanted)
{
    const Elf64_Ehdr *header = slice(file, 0, sizeof *header);
    const Elf64_Shdr *sections =
        header ? slice(file, header->e_shoff, header->e_shnum * sizeof *sections) : NULL;

    for (int i = 0; sections && i < header->e_shnum; i++)
        if ((sections[i].sh_type == SHT_SYMTAB || sections[i].sh_type == SHT_DYNSYM) &&
            sections[i].sh_link < header->e_shnum)
            search_table(file, &sections[i], &sections[sections[i].sh_link], base, wanted);
}

void gp_symtab_find(const struct dl_phdr_info *library, struct gp_symbol *wanted, size_t count)
{
    GP_CANCEL_GUARD();
    struct stat about;
    int fd = open(library->dlpi_name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return;
    void *bytes = fstat(fd, &about) == 0 ? mmap(NULL, about.st_size, PROT_READ, MAP_PRIVATE, fd, 0)
                                         : MAP_FAILED;
    close(fd);
    if (bytes == MAP_FAILED)
        return;

    struct image file = {bytes, about.st_size};
    for (struct gp_symbol *symbol = wanted; symbol < wanted + count; symbol++) {
        search_file(file, library->dlpi_addr, symbol);
        if (symbol->addr && !is_loaded_from(library, file))
            symbol->addr = symbol->size = 0;
    }
    munmap(bytes, file.size);
}
