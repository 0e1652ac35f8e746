/* What `report`, `diff`, `export` and `check` share: a trace's profile, and its call sites. */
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
/* Each exits if the host has no memory. The caller frees the rows. */
struct gp_sites cli_sites_at(const struct gp_device_profile *device, enum gp_moment moment);
struct gp_sites cli_growing_sites(const struct gp_profile *profile, int device);
/* Whether a framework's cache was on, but the trace has no events of the tensors in it. */
bool cli_cache_hides_tensors(const struct gp_profile *profile);
/* Whether that is only for want of --tensors. */
bool cli_tracking_would_help(const struct gp_profile *profile);
/* Says so if some frames could not be named. */
void cli_say_missing_files(const struct gp_owners *owners);
/* As a dump has it, at the trace's end; null if the job had no --spill. */
json_t *cli_spill_json(const struct gp_profile *profile, int device);
