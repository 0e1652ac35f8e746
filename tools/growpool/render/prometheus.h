/* What `top` has found, in Prometheus's text format. */
#pragma once

#include "cli/cli.h"

void cli_print_prometheus(const json_t *processes, const json_t *groups);
