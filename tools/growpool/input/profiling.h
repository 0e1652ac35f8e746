/* What `report`, `diff` and `export` share: making a trace's profile. */
#pragma once

#include "input/traces.h"

#include "analysis/holders.h"

/*
 * `samples` is the total over all devices. Prints and returns false on error. Destroy `profile`
 * either way.
 */
bool cli_profile(struct gp_profile *profile, struct gp_reader *reader, struct gp_owners *owners,
                 size_t samples);
/* Exits if the host has no memory. */
struct gp_holders cli_holders(const struct gp_device_profile *device, enum gp_grouping grouping);
/* The sites that keep growing, the fastest first and ending with NULL; from malloc(). */
struct gp_site **cli_growing_sites(const struct gp_device_profile *device);
/* Says so if some frames could not be named. */
void cli_say_missing_files(const struct gp_owners *owners);
