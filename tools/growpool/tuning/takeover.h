/* For a recording of tensors: what --compact or --own-tensors would hold, at its best settings. */
#pragma once

#include "tuning/search.h"

struct cli_takeover {
    struct cli_candidates candidates;
    const struct cli_candidate *best; /* NULL if none fits */
    uint64_t floor; /* peak live, of the tensors and other blocks, summed over the devices */
};

void cli_takeover_search(struct cli_takeover *takeover, enum cli_mode mode,
                         const struct cli_parsed_trace *trace, const struct gp_flags *chosen,
                         uint64_t capacity, enum cli_goal goal);
/* Whether a cost is enough below `before` to be worth a change of mode. */
bool cli_takeover_is_worthwhile(struct cli_cost before, struct cli_cost after, enum cli_goal goal);
