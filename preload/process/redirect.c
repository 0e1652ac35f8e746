#include "process/redirect.h"

#include "base/text.h"
#include "process/elf_file.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

static void **find_slot(const struct dl_phdr_info *library, int64_t table, int64_t size,
                        const char *glob)
{
    const Elf64_Rela *relocations = gp_elf_dynamic_table(library, table);
    const Elf64_Sym *symbols = gp_elf_dynamic_table(library, DT_SYMTAB);
    const char *names = gp_elf_dynamic_table(library, DT_STRTAB);
    size_t count = gp_elf_dynamic_value(library, size) / sizeof *relocations;

    for (size_t i = 0; relocations && symbols && names && i < count; i++) {
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
        if (symbol->st_shndx == SHN_UNDEF && gp_glob_matches(glob, names + symbol->st_name))
            return (void **)(library->dlpi_addr + relocations[i].r_offset);
    }
    return NULL;
}

static uintptr_t page_of(uintptr_t addr)
{
    return addr - addr % getpagesize();
}

/* The loader protects only the whole pages of that segment. */
static bool is_read_only(const struct dl_phdr_info *library, uintptr_t addr)
{
    const Elf64_Phdr *header = gp_elf_header(library, PT_GNU_RELRO);
    uintptr_t start = header ? library->dlpi_addr + header->p_vaddr : 0;
    return header && addr >= page_of(start) && addr < page_of(start + header->p_memsz);
}

static struct gp_redirect redirect_at(const struct dl_phdr_info *library, void **slot)
{
    if (!slot)
        return (struct gp_redirect){0};
    return (struct gp_redirect){slot, *slot, is_read_only(library, (uintptr_t)slot)};
}

struct gp_redirect gp_redirect_find(const struct dl_phdr_info *library, const char *glob)
{
    void **slot = find_slot(library, DT_JMPREL, DT_PLTRELSZ, glob);
    struct gp_redirect redirect =
        redirect_at(library, slot ? slot : find_slot(library, DT_RELA, DT_RELASZ, glob));

#ifdef __aarch64__
    /* The stub of a slot that is still unbound works only when the PLT has set x16 for it. */
    if (slot && gp_elf_segment_around(library, (uintptr_t)*slot))
        redirect.original = NULL;
#endif
    return redirect;
}

struct gp_redirect gp_redirect_find_virtual(const struct dl_phdr_info *library,
                                            struct gp_symbol table, uintptr_t method)
{
    void **slots = (void **)table.addr;

    for (size_t i = 0; method && i < table.size / sizeof *slots; i++)
        if ((uintptr_t)slots[i] == method)
            return redirect_at(library, &slots[i]);
    return redirect_at(library, NULL);
}

bool gp_redirect_to(const struct gp_redirect *redirect, void *function)
{
    void *page = (void *)page_of((uintptr_t)redirect->slot);

    if (redirect->slot && __atomic_load_n(redirect->slot, __ATOMIC_RELAXED) == function)
        return true;
    if (!redirect->slot ||
        (redirect->is_protected && mprotect(page, getpagesize(), PROT_READ | PROT_WRITE) != 0))
        return false;
    __atomic_store_n(redirect->slot, function, __ATOMIC_RELEASE);
    if (redirect->is_protected)
        mprotect(page, getpagesize(), PROT_READ);
    return true;
}
