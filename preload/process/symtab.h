/* A loaded library's symbols, also those that it does not export, read from its file. */
#pragma once

#include <link.h>
#include <stddef.h>
#include <stdint.h>

struct gp_symbol {
    const char *glob; /* for its name */
    uintptr_t addr;   /* in this process; 0 if it was not found */
    size_t size;
};

/*
 * Finds nothing if the file is no longer the one that was loaded. It does not call the loader, so
 * dl_iterate_phdr's callback may use it.
 */
void gp_symtab_find(const struct dl_phdr_info *library, struct gp_symbol *wanted, size_t count);
