#include "tuning/search.h"

#include "analysis/own_tensors.h"

#include <inttypes.h>

/* Peaks within this fraction of the lowest count as equal, and the fewest driver calls wins. */
#define PEAK_TOLERANCE 0.005

/* What each candidate starts from, so that it does not depend on the recorded flags. */
#define PLAIN                                                                                      \
    "allocator_strategy=auto_growth use_auto_growth_v2=false "                                     \
    "use_cuda_malloc_async_allocator=false "                                                       \
    "use_virtual_memory_auto_growth=false auto_growth_chunk_size_in_mb=0 small_pool_size_in_mb=0 " \
    "small_pool_pre_alloc_in_mb=0 large_pool_pre_alloc_in_mb=0 free_idle_chunk=false "             \
    "free_when_no_cache_hit=false "

static bool may_choose(const struct cli_candidate *candidate, bool may_stitch)
{
    return candidate->result && candidate->result->failures == 0 &&
           (may_stitch || !candidate->flags.stitched);
}

/* The highest peak that counts as equal to the lowest. It is never above the unchanged job's. */
static uint64_t tolerated_peak(const struct cli_candidates *candidates, bool may_stitch)
{
    uint64_t most = GP_UNLIMITED;

    for (size_t i = 0; i < candidates->count; i++) {
        uint64_t peak = candidates->all[i]->cost.peak;
        if (may_choose(candidates->all[i], may_stitch))
            most = gp_min(most, i == 0 ? peak : peak + (uint64_t)((double)peak * PEAK_TOLERANCE));
    }
    return most;
}

static bool has_fewer_calls(struct cli_cost cost, struct cli_cost other)
{
    return cost.calls != other.calls ? cost.calls < other.calls : cost.peak < other.peak;
}

const struct cli_candidate *cli_best_candidate(const struct cli_candidates *candidates,
                                               enum cli_goal goal, bool may_stitch)
{
    uint64_t most =
        goal == CLI_LEAST_MEMORY ? tolerated_peak(candidates, may_stitch) : GP_UNLIMITED;
    const struct cli_candidate *best = NULL;

    for (size_t i = 0; i < candidates->count; i++) {
        const struct cli_candidate *candidate = candidates->all[i];
        if (may_choose(candidate, may_stitch) && candidate->cost.peak <= most &&
            (!best || has_fewer_calls(candidate->cost, best->cost)))
            best = candidate;
    }
    return best;
}

/*
 * Whether the candidate can no longer be the best for any goal. A peak and a count of calls only
 * rise, so the winners are the same whichever replays happen to end first.
 */
static bool is_hopeless(const struct cli_candidates *candidates,
                        const struct cli_candidate *candidate,
                        const struct gp_replay_result *so_far)
{
    struct cli_cost cost = cli_cost_of(so_far, false);
    bool may_stitch = candidate->flags.stitched;
    bool holds_too_much = cost.peak > tolerated_peak(candidates, may_stitch);

    for (size_t i = 0; i < candidates->count; i++) {
        const struct cli_candidate *rival = candidates->all[i];
        if (may_choose(rival, may_stitch) && has_fewer_calls(rival->cost, cost) &&
            (holds_too_much || rival->cost.peak <= cost.peak))
            return true;
    }
    return so_far->failures > 0;
}

static uint64_t in_mib(double bytes)
{
    return gp_round_up((uint64_t)(bytes < GP_SIZE_MAX ? bytes : GP_SIZE_MAX), GP_MIB) / GP_MIB;
}

static void add_coarse_candidates(struct cli_candidates *candidates, uint64_t floor,
                                  bool only_pages)
{
    static const int pages[] = {8, 2, 32, 128}, steps[] = {0, 2, 8, 32, 128, 512, 2048},
                     thresholds[] = {1, 4, 16};
    static const double floors[] = {0.25, 0.5, 1, 1.05, 1.15, 1.3, 1.6, 2};

    /* Paddle's tensors come by cudaMalloc, so they are stitched only if the ordinary pool is. */
    bool has_plain_tensors = candidates->mode == CLI_MODE_OWN_TENSORS &&
                             gp_own_tensors_framework(candidates->reader) == GP_CACHE_PADDLE;

    cli_candidates_add(candidates, "%s", "");
    if (!only_pages || has_plain_tensors)
        cli_candidates_add(candidates, PLAIN "allocator_strategy=caching");
    for (size_t i = 0; i < GP_COUNT(pages); i++) {
        if ((only_pages && !has_plain_tensors) || candidates->reader->flags.stream_ordered)
            cli_candidates_add(candidates, "stitch_page_mb=%d", pages[i]);
        if (!only_pages || has_plain_tensors)
            cli_candidates_add(candidates,
                               PLAIN "use_virtual_memory_auto_growth=true stitch_page_mb=%d",
                               pages[i]);
    }
    for (size_t i = 0; i < GP_COUNT(steps) && !only_pages; i++) {
        cli_candidates_add(candidates, PLAIN "auto_growth_chunk_size_in_mb=%d", steps[i]);
        cli_candidates_add(candidates,
                           PLAIN "auto_growth_chunk_size_in_mb=%d free_when_no_cache_hit=true",
                           steps[i]);
        for (size_t j = 0; j < GP_COUNT(thresholds) && i % 2 == 0; j++)
            cli_candidates_add(
                candidates,
                PLAIN "small_pool_size_in_mb=%d small_pool_auto_growth_chunk_size_in_mb=%d "
                      "large_pool_auto_growth_chunk_size_in_mb=%d",
                thresholds[j], 4 * thresholds[j], steps[i]);
    }
    for (size_t i = 0; i < GP_COUNT(floors) && !only_pages; i++)
        cli_candidates_add(candidates, PLAIN "auto_growth_chunk_size_in_mb=%" PRIu64,
                           in_mib(floors[i] * (double)floor));
}

/* Varies the growth step of each winner so far. */
static void add_fine_candidates(struct cli_candidates *candidates)
{
    static const double factors[] = {0.5, 0.75, 0.88, 0.92, 0.96, 0.98, 1.5, 2};
    const struct cli_candidate *winners[] = {
        cli_best_candidate(candidates, CLI_LEAST_MEMORY, false),
        cli_best_candidate(candidates, CLI_FEWEST_CALLS, false)};

    for (size_t i = 0; i < GP_COUNT(winners); i++) {
        const struct gp_flags *flags = winners[i] ? &winners[i]->flags : NULL;
        uint64_t step = !flags ? 0 : flags->small_threshold ? flags->large_growth : flags->growth;
        for (size_t j = 0; j < GP_COUNT(factors) && step; j++)
            cli_candidates_add(candidates, "%s %sauto_growth_chunk_size_in_mb=%" PRIu64,
                               winners[i]->settings, flags->small_threshold ? "large_pool_" : "",
                               in_mib(factors[j] * (double)step));
    }
}

void cli_search(struct cli_candidates *candidates, const struct cli_parsed_trace *trace,
                uint64_t capacity, uint64_t floor, bool only_pages)
{
    struct gp_replay_setup setup = {.capacity = capacity};

    if (candidates->mode == CLI_MODE_COMPACT) {
        cli_candidates_add(candidates, "%s", "");
        cli_candidates_add(candidates, "stitch_page_mb=2");
    } else {
        add_coarse_candidates(candidates, floor, only_pages);
    }
    cli_candidates_run(candidates, trace, setup, is_hopeless);
    if (candidates->mode == CLI_AS_RECORDED) {
        add_fine_candidates(candidates);
        cli_candidates_run(candidates, trace, setup, is_hopeless);
    }
}
