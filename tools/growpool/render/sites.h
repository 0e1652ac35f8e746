/* Prints tensors and call sites from their JSON, as a dump has it. Any member may be missing. */
#pragma once

#include "cli/cli.h"

/* One line for a device's tensors, cache and other blocks, if its framework reports them. */
void cli_print_tensors(const char *label, const json_t *device);
/* A device's largest holders at `moment` ("now" or "at_peak"), and the sites that keep growing. */
void cli_print_sites(const json_t *device, const char *moment);
/* The frames to put under a site's row, from the outermost, less the `hidden` innermost. */
void cli_print_stack(const json_t *site, size_t hidden);
