/* The sets of flags that one trace is to be replayed under. workers.h runs the replays. */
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

struct cli_cost {
    uint64_t peak, calls; /* over all devices */
};

struct cli_candidate {
    char *settings; /* NAME=VALUE words, separated by spaces */
    struct gp_flags flags;
    /* NULL before its replay, and if that was cut short. Only the first has `recorded` figures. */
    struct gp_replay_result *result;
    struct cli_cost cost; /* as replayed, if there is a result */
};

/*
 * Zero-initialise it, and set `reader`, which has been read to its end, and `chosen`, the options'
 * flags.
 */
struct cli_candidates {
    const struct gp_reader *reader;
    const struct gp_flags *chosen;
    enum cli_mode mode;
    struct cli_candidate **all;
    size_t count;
    size_t replayed; /* the first so many */
};

/* Like gp_replay_flags(); for a job that was given the mode's option too. */
struct gp_flags cli_replay_flags(const struct gp_reader *reader, const struct gp_flags *chosen,
                                 enum cli_mode mode);
void cli_set_replay_mode(struct gp_replay_setup *setup, const struct gp_reader *reader,
                         enum cli_mode mode);

/* Drops settings that change nothing or that an option fixed, and skips duplicate candidates. */
void cli_candidates_add(struct cli_candidates *candidates, const char *format, ...) GP_PRINTF(2, 3);
void cli_candidates_destroy(struct cli_candidates *candidates);

struct cli_cost cli_cost_of(const struct gp_replay_result *result, bool as_recorded);
/* The candidate's settings as an object of strings. */
json_t *cli_candidate_settings(const struct cli_candidate *candidate);
