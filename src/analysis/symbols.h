/*
 * Resolves a module and offset to function names and lines, by elfutils, if this machine has the
 * same build of the file. Results last until gp_symbols_destroy().
 */
#pragma once

#include "read/stacks.h"
#include "trace/owner.h"

struct gp_places {
    size_t count; /* 0 if the module's file is not here, or has no name for the offset */
    struct gp_place inlined[8]; /* the innermost first */
};

/* Zero-initialise before use. */
struct gp_symbols {
    struct gp_map files; /* by a hash of path and build id */
    struct gp_names names;
    size_t missing; /* files */
    const char *first_missing;
};

/* NULL if the host has no memory. */
const struct gp_places *gp_symbols_resolve(struct gp_symbols *symbols,
                                           const struct gp_module *module, uint64_t offset);
void gp_symbols_destroy(struct gp_symbols *symbols);
