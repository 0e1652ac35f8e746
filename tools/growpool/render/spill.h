/* Prints what a device has spilled, from its JSON. Any member may be missing. */
#pragma once

#include "cli/cli.h"

/* One line, unless nothing has ever spilled. */
void cli_print_spill(const char *label, const json_t *device);
/* The call sites whose blocks have spilled, if there are any. */
void cli_print_spill_sites(const json_t *device);
