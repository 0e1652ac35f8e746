/*
 * Replays candidates on several threads. Each thread runs one replay at a time, from the start of
 * the trace, so memory use does not grow with the number of candidates.
 */
#pragma once

#include "tuning/candidates.h"
#include "tuning/parsed_trace.h"

/* Whether to cut a replay short. The other candidates' results do not change during the call. */
typedef bool cli_pruning_rule(const struct cli_candidates *candidates,
                              const struct cli_candidate *candidate,
                              const struct gp_replay_result *so_far);

/*
 * Replays those that were added since the last call. `setup` lacks only the flags. The first
 * candidate always gets a result, and so do the others if `is_hopeless` is NULL.
 */
void cli_candidates_run(struct cli_candidates *candidates, const struct cli_parsed_trace *trace,
                        struct gp_replay_setup setup, cli_pruning_rule *is_hopeless);
