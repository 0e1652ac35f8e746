/* The verbs, each defined in the file of its name. */
#pragma once

#include "cli/cli.h"

extern const struct cli_verb cli_run, cli_env, cli_flags, cli_doctor, cli_probe, cli_check,
    cli_replay, cli_explain, cli_top, cli_dump, cli_report, cli_tune, cli_diff, cli_merge,
    cli_export;
