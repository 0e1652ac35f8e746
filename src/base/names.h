/* Interned strings: equal ones have one address. A zeroed table is empty. Not thread-safe. */
#pragma once

#include "base/map.h"

struct gp_names {
    struct gp_map by_hash;
    size_t bytes; /* about how much memory the table takes */
};

/* NULL if the host has no memory. */
const char *gp_intern(struct gp_names *names, const char *text);
void gp_names_destroy(struct gp_names *names);
