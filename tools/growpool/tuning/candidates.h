/* Replays one trace under many sets of flags, in a single pass over it. */
#pragma once

#include "input/traces.h"

#include "analysis/replay.h"

/* An option of `run` under which a trace's tensors are replayed, in place of their cache. */
enum cli_mode {
    CLI_AS_RECORDED,
    CLI_MODE_COMPACT,
    CLI_MODE_OWN_TENSORS,
};

static inline const char *cli_mode_option(enum cli_mode mode)
{
    return mode == CLI_MODE_COMPACT ? "--compact" : "--own-tensors";
}

struct cli_candidate {
    char *settings; /* NAME=VALUE words, separated by spaces */
    struct gp_flags flags;
    struct gp_replay *replay;
    const struct gp_replay_result *result;
};

/*
 * Zero-initialise it, and set `reader`, which has been read to its end, and `chosen`, the options'
 * flags.
 */
struct cli_candidates {
    struct gp_reader *reader;
    const struct gp_flags *chosen;
    enum cli_mode mode;
    struct cli_candidate **all;
    size_t count;
};

/* Like gp_replay_flags(); for a job that was given the mode's option too. */
struct gp_flags cli_replay_flags(const struct gp_reader *reader, const struct gp_flags *chosen,
                                 enum cli_mode mode);
void cli_set_replay_mode(struct gp_replay_setup *setup, const struct gp_reader *reader,
                         enum cli_mode mode);

/* Drops settings that change nothing or that an option fixed, and skips duplicate candidates. */
void cli_candidates_add(struct cli_candidates *candidates, const char *format, ...) GP_PRINTF(2, 3);
/*
 * Runs those that have no result yet. `setup` lacks only the flags. Prints any error and returns
 * false.
 */
bool cli_candidates_run(struct cli_candidates *candidates, struct gp_replay_setup setup);
void cli_candidates_destroy(struct cli_candidates *candidates);

/* The candidate's settings as an object of strings. */
json_t *cli_candidate_settings(const struct cli_candidate *candidate);
