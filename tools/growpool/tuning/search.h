/* Which settings `tune` tries, and which of them is best. */
#pragma once

#include "tuning/workers.h"

/* As --for lists them. */
enum cli_goal {
    CLI_LEAST_MEMORY,
    CLI_FEWEST_CALLS,
};

/*
 * Adds candidates and runs them; the first changes nothing. `floor` is the largest peak of live
 * bytes on a device. With `only_pages`, it varies just a stitched pool's.
 */
void cli_search(struct cli_candidates *candidates, const struct cli_parsed_trace *trace,
                uint64_t capacity, uint64_t floor, bool only_pages);
/* NULL if none fits. Of equals, the first wins. */
const struct cli_candidate *cli_best_candidate(const struct cli_candidates *candidates,
                                               enum cli_goal goal, bool may_stitch);
