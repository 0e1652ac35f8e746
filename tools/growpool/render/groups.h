/* This user's groups, from their files, which also show stopped members and other containers'. */
#pragma once

#include "cli/cli.h"

/* An array with an object for each group on each device. `pid` is 0 for all of them. */
json_t *cli_groups(const struct gp_flags *flags, pid_t pid);
void cli_print_groups(const json_t *groups);
