/*
 * Resolves a module and offset to function names and lines, by elfutils, if this machine has the
 * same build of the file. Otherwise the name is the one in the trace, if any. Results last until
 * gp_symbols_destroy().
 */
#pragma once

#include "read/stacks.h"
#include "trace/owner.h"

struct gp_places {
    size_t count;               /* 0 if neither the module's file nor the trace has a name */
    struct gp_place inlined[8]; /* the innermost first */
};

/* Zero-initialise before use. */
struct gp_symbols {
    struct gp_map files; /* by a hash of path and build id */
    struct gp_names names;
    size_t missing; /* files */
    const char *first_missing;
};

/* For a frame that has a module. NULL if the host has no memory. */
const struct gp_places *gp_symbols_resolve(struct gp_symbols *symbols,
                                           const struct gp_frame *frame);
void gp_symbols_destroy(struct gp_symbols *symbols);
