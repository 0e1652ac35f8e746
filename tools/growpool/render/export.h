/*
 * What the formats of `export` share. Each writes one source, or prints an error and returns false.
 */
#pragma once

#include "input/profiling.h"

struct cli_exporting {
    const struct cli_request *request;
    FILE *out;
    uint64_t device; /* GP_UNLIMITED for all */
    uint64_t devices_seen;
    size_t sources; /* written so far */
    struct gp_owners owners;
};

static inline bool cli_exports(const struct cli_exporting *exporting, int device)
{
    return exporting->device == GP_UNLIMITED || exporting->device == (uint64_t)device;
}

/* Writes entries of a JSON array. */
bool cli_export_chrome(struct cli_exporting *exporting, struct cli_source *source);
