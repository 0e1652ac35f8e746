/*
 * Names the code that allocated a block: "libnccl", "train.py:88 (forward)". Names are interned, so
 * equal ones have one address, across traces too. They last until gp_owners_destroy().
 */
#pragma once

#include "analysis/symbols.h"
#include "read/reader.h"

#define GP_NO_STACK "(no stack)"

struct gp_owner {
    const char *library, *site;
    size_t depth;
    const char *frames[]; /* the outermost first */
};

/* Zero-initialise before use. */
struct gp_owners {
    struct gp_symbols symbols;
    struct gp_names names;
    struct gp_map by_frames;
    const struct gp_owner *no_stack_owner;
};

/* The owner for an event's stack id, which may be 0. NULL if the host has no memory. */
const struct gp_owner *gp_owner_of(struct gp_owners *owners, const struct gp_reader *reader,
                                   uint32_t stack);
void gp_owners_destroy(struct gp_owners *owners);
