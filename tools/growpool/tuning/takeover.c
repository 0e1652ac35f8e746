#include "tuning/takeover.h"

#define WORTHWHILE 0.02

void cli_takeover_search(struct cli_takeover *takeover, enum cli_mode mode,
                         const struct cli_parsed_trace *trace, const struct gp_flags *chosen,
                         uint64_t capacity, enum cli_goal goal)
{
    struct cli_candidates *candidates = &takeover->candidates;

    *candidates = (struct cli_candidates){trace->reader, chosen, .mode = mode};
    cli_search(candidates, trace, capacity, 0, true);
    takeover->best = cli_best_candidate(candidates, goal, true);

    const struct cli_candidate *any = takeover->best ? takeover->best : candidates->all[0];
    for (int i = 0; i < GP_MAX_DEVICES; i++)
        takeover->floor += any->result->devices[i].replayed.requested.peak;
}

bool cli_takeover_is_worthwhile(struct cli_cost before, struct cli_cost after, enum cli_goal goal)
{
    return goal == CLI_FEWEST_CALLS ? after.calls < before.calls
                                    : (double)after.peak < (1 - WORTHWHILE) * (double)before.peak;
}
