/* Replays one trace under many sets of flags, in a single pass over it. */
#pragma once

#include "input/traces.h"

#include "analysis/replay.h"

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
    bool own_tensors; /* replays the trace's tensors, with that option added to the flags */
    struct cli_candidate **all;
    size_t count;
};

/* Like gp_replay_flags(); with `own_tensors`, for a job that was given that option too. */
struct gp_flags cli_replay_flags(const struct gp_reader *reader, const struct gp_flags *chosen,
                                 bool own_tensors);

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
