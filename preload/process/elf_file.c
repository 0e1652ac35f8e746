#include "process/elf_file.h"

#include "base/cancel.h"
#include "base/map.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static uint64_t version_of(const struct stat *about)
{
    const uint64_t parts[] = {about->st_dev, about->st_ino, about->st_size, about->st_mtim.tv_sec,
                              about->st_mtim.tv_nsec};
    uint64_t hash = 0;

    for (size_t i = 0; i < GP_COUNT(parts); i++)
        hash = gp_hash_combine(hash, parts[i]);
    return hash;
}

bool gp_elf_open(struct gp_elf_file *file, const char *path)
{
    GP_CANCEL_GUARD();
    struct stat about;

    *file = (struct gp_elf_file){0};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    void *bytes = fstat(fd, &about) == 0 ? mmap(NULL, about.st_size, PROT_READ, MAP_PRIVATE, fd, 0)
                                         : MAP_FAILED;
    close(fd);
    if (bytes != MAP_FAILED)
        *file = (struct gp_elf_file){bytes, about.st_size, version_of(&about)};
    return bytes != MAP_FAILED;
}

void gp_elf_close(struct gp_elf_file *file)
{
    if (file->bytes)
        munmap((void *)file->bytes, file->size);
    *file = (struct gp_elf_file){0};
}

/* NULL if the file is too short. */
static const void *slice(const struct gp_elf_file *file, uint64_t offset, uint64_t size)
{
    return offset <= file->size && size <= file->size - offset ? file->bytes + offset : NULL;
}

/* The same for a table, whose entries have 64-bit fields. */
static const void *aligned_slice(const struct gp_elf_file *file, uint64_t offset, uint64_t size)
{
    return offset % sizeof(uint64_t) == 0 ? slice(file, offset, size) : NULL;
}

struct gp_elf_symbols gp_elf_symbols(const struct gp_elf_file *file, uint32_t type)
{
    const Elf64_Ehdr *header = slice(file, 0, sizeof *header);
    const Elf64_Shdr *sections =
        header ? aligned_slice(file, header->e_shoff, header->e_shnum * sizeof *sections) : NULL;

    for (int i = 0; sections && i < header->e_shnum; i++) {
        const Elf64_Shdr *table = &sections[i];
        if (table->sh_type != type || table->sh_link >= header->e_shnum)
            continue;
        const Elf64_Shdr *strings = &sections[table->sh_link];
        const Elf64_Sym *symbols = aligned_slice(file, table->sh_offset, table->sh_size);
        const char *names = slice(file, strings->sh_offset, strings->sh_size);
        if (symbols && names && strings->sh_size > 0 && !names[strings->sh_size - 1])
            return (struct gp_elf_symbols){symbols, table->sh_size / sizeof *symbols, names,
                                           strings->sh_size};
    }
    return (struct gp_elf_symbols){0};
}

const char *gp_elf_name(const struct gp_elf_symbols *table, size_t index)
{
    const Elf64_Sym *symbol = &table->symbols[index];
    return symbol->st_shndx != SHN_UNDEF && symbol->st_name < table->names_size
               ? table->names + symbol->st_name
               : NULL;
}

const Elf64_Phdr *gp_elf_header(const struct dl_phdr_info *library, uint32_t type)
{
    for (int i = 0; i < library->dlpi_phnum; i++)
        if (library->dlpi_phdr[i].p_type == type)
            return &library->dlpi_phdr[i];
    return NULL;
}

uintptr_t gp_elf_dynamic_value(const struct dl_phdr_info *library, int64_t tag)
{
    const Elf64_Phdr *header = gp_elf_header(library, PT_DYNAMIC);
    const Elf64_Dyn *entry = header ? (void *)(library->dlpi_addr + header->p_vaddr) : NULL;

    for (; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

/* glibc has relocated these addresses in place, unless the section is read-only. */
const void *gp_elf_dynamic_table(const struct dl_phdr_info *library, int64_t tag)
{
    uintptr_t addr = gp_elf_dynamic_value(library, tag);
    return (const void *)(addr && addr < library->dlpi_addr ? addr + library->dlpi_addr : addr);
}

const Elf64_Phdr *gp_elf_segment_around(const struct dl_phdr_info *library, uintptr_t addr)
{
    for (const Elf64_Phdr *part = library->dlpi_phdr;
         part < library->dlpi_phdr + library->dlpi_phnum; part++)
        if (part->p_type == PT_LOAD && addr - (library->dlpi_addr + part->p_vaddr) < part->p_memsz)
            return part;
    return NULL;
}

/* Not memcmp(): in a job built with ASan, that would abort at the red zones between its globals. */
__attribute__((no_sanitize_address)) static bool are_equal(const char *a, const char *b,
                                                           size_t size)
{
    size_t i = 0;

    while (i < size && a[i] == b[i])
        i++;
    return i == size;
}

bool gp_elf_has_bytes(const struct gp_elf_file *file, const struct dl_phdr_info *library,
                      const void *loaded, size_t size)
{
    const Elf64_Phdr *segment = gp_elf_segment_around(library, (uintptr_t)loaded);
    if (!segment)
        return false;

    uint64_t into = (uintptr_t)loaded - library->dlpi_addr - segment->p_vaddr;
    const void *stored = slice(file, segment->p_offset + into, size);
    return stored && are_equal(stored, loaded, size);
}

bool gp_elf_is_loaded(const struct gp_elf_file *file, const struct dl_phdr_info *library)
{
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &library->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_W)) == PF_R &&
            segment->p_filesz > 0 &&
            !gp_elf_has_bytes(file, library, (const void *)(library->dlpi_addr + segment->p_vaddr),
                              segment->p_filesz))
            return false;
    }
    return true;
}
