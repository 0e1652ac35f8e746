/*
 * The owners of a trace's stacks, with native frames named from the files' symbols. Equal owners
 * have one address, across traces too. They last until gp_owners_destroy().
 */
#pragma once

#include "analysis/symbols.h"
#include "read/reader.h"
#include "trace/owner.h"

/* Zero-initialise before use. */
struct gp_owners {
    struct gp_symbols symbols;
    struct gp_owner_table table;
    const struct gp_owner *no_stack_owner;
};

/* The owner for an event's stack id, which may be 0. NULL if the host has no memory. */
const struct gp_owner *gp_owner_of(struct gp_owners *owners, const struct gp_reader *reader,
                                   uint32_t stack);
void gp_owners_destroy(struct gp_owners *owners);
