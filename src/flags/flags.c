#include "flags/flags.h"

#include "base/clock.h"
#include "flags/value.h"

#include <assert.h>
#include <stdio.h>
#include <strings.h>

void gp_flags_init(struct gp_flags *flags)
{
    memset(flags, 0, sizeof *flags);
    for (size_t i = 0; i < gp_flag_count; i++)
        gp_value_parse(flags, &gp_flag_table[i], gp_flag_table[i].fallback);
}

enum gp_origin gp_flags_origin(const struct gp_flags *flags, const char *name)
{
    const struct gp_flag *flag = gp_flag_named(name);
    assert(flag);
    return flags->origin[flag - gp_flag_table];
}

bool gp_flags_idle_is_automatic(const struct gp_flags *flags)
{
    return gp_flags_origin(flags, "max_idle_mb") == GP_FROM_DEFAULT &&
           gp_flags_origin(flags, "free_idle_chunk") == GP_FROM_DEFAULT;
}

void gp_flags_follow_track_tensors(struct gp_flags *flags)
{
    if (flags->track_tensors && gp_flags_origin(flags, "trace_stacks") == GP_FROM_DEFAULT)
        flags->stacks = GP_STACKS_PYTHON;
    if (flags->track_tensors && gp_flags_origin(flags, "trace_buffer_kb") == GP_FROM_DEFAULT)
        flags->trace_buffer = 256 * GP_KIB;
}

void gp_flags_follow_compact(struct gp_flags *flags)
{
    flags->compact |= flags->spill && gp_flags_origin(flags, "compact") == GP_FROM_DEFAULT;
    if (!flags->compact)
        return;
    flags->stitched |= gp_flags_origin(flags, "use_virtual_memory_auto_growth") == GP_FROM_DEFAULT;
    flags->stream_ordered |= gp_flags_origin(flags, "serve_stream_ordered") == GP_FROM_DEFAULT;
    /* A segment is a multiple of 2 MiB, and no view can use what it leaves of a page. */
    if (gp_flags_origin(flags, "stitch_page_mb") == GP_FROM_DEFAULT)
        flags->page = GP_COMPACT_PAGE;
}

enum gp_strategy gp_flags_strategy(const struct gp_flags *flags)
{
    if (flags->strategy != GP_CACHING ||
        gp_flags_origin(flags, "allocator_strategy") != GP_FROM_DEFAULT)
        return flags->strategy;
    for (size_t i = 0; i < gp_flag_count; i++)
        if (gp_flag_table[i].shapes_pool && flags->origin[i] != GP_FROM_DEFAULT)
            return GP_AUTO_GROWTH;
    return GP_CACHING;
}

uint64_t gp_flags_idle_timeout_ns(const struct gp_flags *flags)
{
    bool applies = gp_flags_strategy(flags) == GP_CACHING || flags->compact ||
                   gp_flags_origin(flags, "idle_timeout_ms") != GP_FROM_DEFAULT;
    return applies ? flags->idle_timeout_ms * GP_NS_PER_MS : 0;
}

enum gp_status gp_flags_set(struct gp_flags *flags, const struct gp_flag *flag, const char *value,
                            enum gp_origin origin, const char *label, struct gp_error *error)
{
    if (gp_value_parse(flags, flag, value)) {
        flags->origin[flag - gp_flag_table] = origin;
        return GP_OK;
    }
    struct gp_text accepted = {0};
    gp_value_describe(&accepted, flag);
    gp_fail(error, "%s: bad value \"%.200s\"; expected %s", label, value,
            gp_text_string(&accepted));
    gp_text_destroy(&accepted);
    return GP_INVALID;
}

/* A name pasted from the environment means the same flag. */
static const struct gp_flag *flag_by_any_name(const char *name)
{
    for (size_t i = 0; i < gp_flag_count; i++) {
        const struct gp_flag *flag = &gp_flag_table[i];
        char variable[GP_VARIABLE_MAX];
        if (strcasecmp(name, flag->name) == 0 ||
            strcasecmp(name, gp_flag_variable(variable, flag, GP_FROM_OWN_VARIABLE)) == 0 ||
            strcasecmp(name, gp_flag_variable(variable, flag, GP_FROM_FLAGS_VARIABLE)) == 0)
            return flag;
    }
    return NULL;
}

enum gp_status gp_flags_assign(struct gp_flags *flags, const char *assignment,
                               struct gp_error *error)
{
    const char *equals = strchr(assignment, '=');
    if (!equals)
        return gp_fail(error, "--set takes NAME=VALUE, not \"%s\"", assignment);

    char name[128];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(assignment, "= "), assignment);
    const struct gp_flag *flag = flag_by_any_name(name);
    if (flag)
        return gp_flags_set(flags, flag, equals + 1, GP_FROM_OPTION, flag->name, error);

    flag = gp_flag_suggest(name);
    if (flag)
        return gp_fail(error, "unknown flag %s; did you mean %s?", name, flag->name);
    return gp_fail(error, "unknown flag %s; `growpool flags` lists them all", name);
}
