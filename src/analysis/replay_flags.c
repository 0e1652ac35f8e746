/* Which flags a replay runs under. */
#include "analysis/replay.h"

#include "flags/value.h"

struct gp_flags gp_replay_flags(const struct gp_flags *recorded, const struct gp_flags *chosen)
{
    struct gp_flags flags = *recorded;

    flags.print_totals = flags.print_chunks = false;
    for (size_t i = 0; i < gp_flag_count; i++) {
        if (chosen->origin[i] == GP_FROM_OPTION) {
            gp_value_copy(&flags, chosen, &gp_flag_table[i]);
            flags.origin[i] = GP_FROM_OPTION;
        }
    }
    flags.strategy = gp_flags_strategy(&flags);
    /* Had the job been given free_idle_chunk, the shim would not have chosen a max_idle_mb. */
    if (!gp_flags_idle_is_automatic(&flags) &&
        gp_flags_origin(&flags, "max_idle_mb") == GP_FROM_DEFAULT)
        flags.max_idle = GP_UNLIMITED;
    return flags;
}

bool gp_replay_flags_match(const struct gp_flags *flags, const struct gp_flags *recorded)
{
    struct gp_flags comparable = *flags;

    comparable.print_totals = recorded->print_totals;
    comparable.print_chunks = recorded->print_chunks;
    for (size_t i = 0; i < gp_flag_count; i++)
        if (!gp_value_equal(&comparable, recorded, &gp_flag_table[i]))
            return false;
    return gp_flags_idle_is_automatic(flags) == gp_flags_idle_is_automatic(recorded) &&
           gp_flags_idle_timeout_ns(flags) == gp_flags_idle_timeout_ns(recorded);
}
