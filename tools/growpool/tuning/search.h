/* Which settings `tune` tries, and which of them is best. */
#pragma once

#include "tuning/candidates.h"

/* As --for lists them. */
enum cli_goal {
    CLI_LEAST_MEMORY,
    CLI_FEWEST_CALLS,
};

struct cli_cost {
    uint64_t peak, calls; /* over all devices */
};

/*
 * Adds candidates and runs them; the first changes nothing. `floor` is the largest peak of live
 * bytes on a device. With `only_pages`, it varies just a stitched pool's. Prints any error and
 * returns false.
 */
bool cli_search(struct cli_candidates *candidates, uint64_t capacity, uint64_t floor,
                bool only_pages);
struct cli_cost cli_cost_of(const struct cli_candidate *candidate, bool as_recorded);
/* NULL if none fits. Of equals, the first wins. */
const struct cli_candidate *cli_best_candidate(const struct cli_candidates *candidates,
                                               enum cli_goal goal, bool may_stitch);
