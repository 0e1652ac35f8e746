/* What to do about a refusal. It never names a setting that the job had, or that has no room. */
#include "trace/oom_sum.h"

#include "base/message.h"

#include <inttypes.h>
#include <stdio.h>

#define LOWER_BOUND "a lower bound, since the job's later needs are unknown"

#define ADVISE(out, ...) snprintf((out)->advice, sizeof(out)->advice, __VA_ARGS__)

/* What the job would hold with the request, if its cache stayed as it is. */
static uint64_t held_with_request(const struct gp_oom_sum *sum)
{
    return sum->live + sum->state->driver_idle + sum->request;
}

static bool device_has_room(const struct gp_oom_sum *sum)
{
    return sum->request <= sum->state->available + gp_excess(sum->held, sum->live);
}

/* What the limit that refused the request, the group's or the process's own, had to be; or 0. */
static uint64_t least_limit(const struct gp_oom_sum *sum, const struct gp_flags *flags)
{
    uint64_t overhead = flags->overhead == GP_UNLIMITED ? 0 : flags->overhead;
    uint64_t held = held_with_request(sum) + sum->unseen;

    if (!sum->sees_tensors || !sum->by_limit || gp_oom_by_own_cap(sum) || !device_has_room(sum) ||
        held <= sum->bound)
        return 0;
    return gp_min(gp_round_up(held - sum->state->host_pages + overhead, GP_MIB), GP_SIZE_MAX);
}

static void advise_more_memory(struct gp_oom_explanation *out, const struct gp_oom_sum *sum,
                               const struct gp_flags *flags)
{
    const char *flag =
        sum->by_group ? "job_limit_mb (--job-limit)" : "gpu_memory_limit_mb (--limit)";
    uint64_t least = least_limit(sum, flags);

    if (gp_oom_by_own_cap(sum))
        ADVISE(out, "raise the fraction in set_per_process_memory_fraction(), or make the job "
                    "smaller");
    else if (sum->state->from_snapshot && sum->request > sum->state->available)
        ADVISE(out,
               "make the job smaller, or give it at least %s more, by a higher limit or a larger "
               "device; that is " LOWER_BOUND,
               GP_HUMAN(sum->request - sum->state->available));
    else if (!sum->by_limit)
        ADVISE(out, "make the job smaller, or use a larger device");
    else if (!device_has_room(sum))
        ADVISE(out,
               "make the job smaller: the device had only %s free, so a higher limit alone "
               "is not enough",
               GP_HUMAN(sum->state->available));
    else if (least)
        ADVISE(out,
               "make the job smaller, or raise %s to at least %" PRIu64 "; that is " LOWER_BOUND,
               flag, least / GP_MIB);
    else
        ADVISE(out, "raise %s, or make the job smaller", flag);
}

static void advise_on_pools(struct gp_oom_explanation *out, const struct gp_oom_sum *sum,
                            const struct gp_flags *flags)
{
    const uint64_t *live = sum->state->live;
    bool has_small_pages = flags->page <= 2 * GP_MIB;
    /* The stream-ordered pool is always stitched. */
    bool is_stitched =
        flags->stitched || (flags->stream_ordered && live[GP_STREAM_ORDERED] > live[GP_PLAIN]);

    if (flags->reserve && !sum->is_for_pool && !gp_oom_driver_pools_are_in_the_way(sum))
        ADVISE(out, "lower reserve_mb or unset it: the reserve cannot serve %s",
               sum->state->expandable ? "expandable segments" : "this call");
    else if (gp_oom_driver_pools_are_in_the_way(sum) || (is_stitched && has_small_pages))
        advise_more_memory(out, sum, flags);
    else if (is_stitched)
        ADVISE(out, "stitch_page_mb=2 leaves less unused in each page");
    else
        ADVISE(out, "use_virtual_memory_auto_growth=1%s joins free pieces to serve any size",
               has_small_pages ? "" : " with stitch_page_mb=2");
}

/* Whether an allocator has room that wastes some `bytes`, and `percent` of what the tensors need.
 */
static bool has_room_for(const struct gp_oom_sum *sum, uint64_t bytes, uint64_t percent)
{
    return sum->need + bytes + (sum->tensors + sum->wanted) / 100 * percent <= gp_oom_room(sum);
}

/* NULL if --compact is not known to help. It cannot free a small segment that a tensor pins. */
static const char *compact_options(const struct gp_oom_sum *sum, const struct gp_flags *flags)
{
    const struct gp_oom_state *state = sum->state;

    if (state->compact_replayed)
        return state->compact_options;
    bool has_room = has_room_for(sum, GP_TORCH_PAGE + gp_excess(state->pinned, sum->tensors), 3);
    return has_room && state->cache == GP_CACHE_PYTORCH && !state->expandable && !flags->compact
               ? "--compact"
               : NULL;
}

static void advise_on_cache_fragmentation(struct gp_oom_explanation *out,
                                          const struct gp_oom_sum *sum,
                                          const struct gp_flags *flags)
{
    const struct gp_oom_state *state = sum->state;
    bool is_pytorch = state->cache == GP_CACHE_PYTORCH;

    /* The percentages are about the least that the benchmark's jobs run in. */
    out->own_tensors_fits = state->tensors_replayed
                                ? state->serving_options != NULL
                                : (!flags->stream_ordered || (flags->compact && is_pytorch)) &&
                                      has_room_for(sum, is_pytorch ? flags->page : 0, 1);
    if (is_pytorch && !state->for_tensor)
        ADVISE(out, "PyTorch empties its cache only for its own requests; before another "
                    "library's, call torch.cuda.empty_cache()");
    else if (compact_options(sum, flags))
        ADVISE(out,
               "`growpool run %s` holds little more than the tensors need%s; later requests may "
               "need more",
               compact_options(sum, flags),
               state->expandable ? ", in place of expandable_segments" : "");
    else if (is_pytorch && !state->expandable && !flags->compact &&
             has_room_for(sum, GP_TORCH_PAGE + gp_excess(state->pinned, sum->tensors), 2))
        ADVISE(out, "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True lets PyTorch give back the "
                    "free pages between its tensors");
    else if (state->serving_options)
        ADVISE(out, "`growpool run %s` holds only what the tensors need%s", state->serving_options,
               state->expandable ? ", in place of expandable_segments" : "");
    else if (out->own_tensors_fits && !is_pytorch)
        /* With Paddle's own FLAGS_allocator_strategy, our pool would fragment just as Paddle's. */
        ADVISE(out, "`growpool run --own-tensors --set allocator_strategy=caching` holds only what "
                    "the tensors need");
    else if (out->own_tensors_fits)
        /* Small tensors that stay can leave a seventh of the default pages unused. */
        ADVISE(out, "`growpool run --own-tensors%s` holds only what the tensors need%s%s",
               flags->page <= 2 * GP_MIB || has_room_for(sum, flags->page, 20)
                   ? ""
                   : " --set stitch_page_mb=2",
               state->expandable ? ", in place of expandable_segments"
               : flags->compact  ? ", in place of --compact"
                                 : "",
               state->from_snapshot ? "; the job must then record no snapshot" : "");
    else
        advise_more_memory(out, sum, flags);
}

static void advise_on_unseen_cache(struct gp_oom_explanation *out, enum gp_cache cache,
                                   const struct gp_flags *flags)
{
    static const char *const variables[GP_CACHES] = {
        [GP_CACHE_PYTORCH] = "PYTORCH_CUDA_ALLOC_CONF",
        [GP_CACHE_PADDLE] = "FLAGS_use_system_allocator",
        [GP_CACHE_JAX] = "XLA_PYTHON_CLIENT_ALLOCATOR",
    };

    if (cache == GP_CACHE_CUPY)
        ADVISE(out, "cupy.cuda.set_allocator(None) holds only what the arrays need, and shows how "
                    "much that is");
    else if (flags->stream_ordered && (!flags->compact || cache == GP_CACHE_JAX))
        ADVISE(out, "%s kept its cache: leave %s as `growpool run` sets it", gp_cache_names[cache],
               variables[cache]);
    else
        ADVISE(out,
               "`growpool run %s` holds only what the tensors need, and shows how "
               "much that is",
               cache == GP_CACHE_JAX ? "--compact" : "--own-tensors");
}

static void advise_on_other_process(struct gp_oom_explanation *out, const struct gp_oom_sum *sum,
                                    const struct gp_flags *flags)
{
    /* Expandable segments come from the driver, never from the reserve. */
    bool could_reserve = !flags->reserve && !sum->state->expandable;

    if (sum->by_group || sum->state->group.others >= sum->request)
        ADVISE(out,
               "a longer group_wait_ms helps if the other members free that memory later, and "
               "--compact on a busy one if it is in its cache; otherwise run fewer at once%s",
               sum->by_group && device_has_room(sum) ? ", or raise job_limit_mb for all of them"
                                                     : "");
    else if (sum->request <= sum->state->available && flags->retry_ms <= 0)
        ADVISE(out, "gpu_allocator_retry_time waits for another process to free memory");
    else
        ADVISE(out, "nvidia-smi and `growpool top` show which%s",
               could_reserve ? "; reserve_mb takes the memory at the start" : "");
}

void gp_oom_advise(struct gp_oom_explanation *explanation, const struct gp_oom_sum *sum,
                   const struct gp_flags *flags)
{
    explanation->least_limit = sum->by_group ? 0 : least_limit(sum, flags);
    switch (explanation->cause) {
    case GP_CAUSE_LIMIT:
    case GP_CAUSE_FULL:
        advise_more_memory(explanation, sum, flags);
        break;
    case GP_CAUSE_OTHER_PROCESS:
        advise_on_other_process(explanation, sum, flags);
        break;
    case GP_CAUSE_FRAGMENTATION:
        advise_on_pools(explanation, sum, flags);
        break;
    case GP_CAUSE_CACHE_FRAGMENTATION:
        advise_on_cache_fragmentation(explanation, sum, flags);
        break;
    case GP_CAUSE_CACHE:
        advise_on_unseen_cache(explanation, sum->state->cache, flags);
        break;
    case GP_CAUSE_INJECTED:
        ADVISE(explanation, "unset fail_nth and fail_probability");
        break;
    }
}
