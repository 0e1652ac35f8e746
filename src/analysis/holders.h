/* What is live at a device's peak, summed by library, call site, scope, route or stack. */
#pragma once

#include "analysis/profile.h"

enum gp_grouping {
    GP_BY_LIBRARY,
    GP_BY_SITE,
    GP_BY_SCOPE,
    GP_BY_ROUTE,
    GP_BY_ALL_FOUR,
    GP_BY_STACK,
    GP_BY_CALL, /* the site and the innermost frame, as in a summary */
};

struct gp_holder {
    const struct gp_holding *first; /* a sample of the group */
    const char *name;               /* unless it is by all four, or by stack */
    uint64_t bytes, blocks;
    /* The stack with the most bytes, unless it is by scope, route or all four. */
    const struct gp_owner *owner;
    uint64_t owner_bytes;
};

struct gp_holders {
    struct gp_holder *
        *sorted; /* the largest first, ending with NULL; itself NULL if the host has no memory */
    struct gp_map by_key;
};

struct gp_holders gp_holders_of(const struct gp_device_profile *device, enum gp_grouping grouping);
void gp_holders_destroy(struct gp_holders *holders);
/* Not by all four, or by stack. */
const char *gp_holding_name(const struct gp_holding *holding, enum gp_grouping grouping);
