#include "pool/pool.h"

static bool grows_by_chunks(const struct gp_flags *flags)
{
    return gp_flags_strategy(flags) == GP_AUTO_GROWTH && !flags->async_backend && !flags->stitched;
}

static bool has_two_classes(const struct gp_flags *flags)
{
    return grows_by_chunks(flags) && !flags->v2 && flags->small_threshold > 0;
}

struct gp_policy gp_policy_from(const struct gp_flags *flags)
{
    uint64_t unit = flags->alignment;
    struct gp_policy policy = {
        .alignment = unit,
        .max_idle = flags->max_idle,
        .free_idle_chunk = flags->free_idle_chunk,
        .reserve = gp_round_up(flags->reserve, unit),
    };
    if (has_two_classes(flags)) {
        policy.small_threshold = flags->small_threshold;
        policy.growth[GP_SMALL] = gp_round_up(flags->small_growth, unit);
        policy.growth[GP_LARGE] = gp_round_up(flags->large_growth, unit);
        policy.prealloc[GP_SMALL] = gp_round_up(flags->small_prealloc, unit);
        policy.prealloc[GP_LARGE] = gp_round_up(flags->large_prealloc, unit);
    } else if (grows_by_chunks(flags)) {
        policy.growth[GP_LARGE] = gp_round_up(flags->growth, unit);
        policy.placement = flags->v2 ? GP_EXACT_FIT : GP_BEST_FIT;
    } else if (flags->async_backend || flags->strategy == GP_PASSTHROUGH) {
        policy.placement = GP_NO_REUSE;
    } else if (flags->stitched) {
        policy.placement = GP_STITCHED;
        policy.aligns_segments = flags->compact;
    } else if (flags->strategy == GP_CACHING) {
        policy.placement = GP_WHOLE_CHUNKS;
    } else {
        policy.arenas = true;
    }
    return policy;
}

struct gp_policy gp_policy_stream_ordered(const struct gp_flags *flags)
{
    return (struct gp_policy){
        .placement = GP_STITCHED,
        .alignment = flags->alignment,
        .max_idle = GP_UNLIMITED,
    };
}

uint64_t gp_policy_stream_ordered_max_idle(const struct gp_flags *flags)
{
    if (flags->free_idle_chunk)
        return 0;
    return gp_flags_idle_is_automatic(flags) ? GP_UNLIMITED : flags->max_idle;
}

void gp_policy_warn(const struct gp_flags *flags)
{
    if ((flags->growth || flags->small_threshold || flags->v2) &&
        gp_flags_strategy(flags) == GP_CACHING)
        gp_say("allocator_strategy=caching ignores growth steps, size classes and V2");
    if ((flags->small_prealloc || flags->large_prealloc) && !has_two_classes(flags))
        gp_say("small_pool_pre_alloc_in_mb and large_pool_pre_alloc_in_mb are ignored: they need "
               "small_pool_size_in_mb above 0, auto_growth and no V2 (reserve_mb always acts)");
}
