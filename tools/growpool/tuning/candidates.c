#include "tuning/candidates.h"

#include "launch/launch.h"

#include "analysis/own_tensors.h"
#include "base/array.h"
#include "flags/value.h"

#include <stdarg.h>
#include <stdlib.h>

struct gp_flags cli_replay_flags(const struct gp_reader *reader, const struct gp_flags *chosen,
                                 enum cli_mode mode)
{
    struct gp_flags flags = gp_replay_flags(&reader->flags, chosen);
    if (mode == CLI_AS_RECORDED)
        return flags;

    flags.stream_ordered = true; /* so that a recorded `false` is no conflict */
    flags.compact = mode == CLI_MODE_COMPACT;
    if (flags.compact)
        gp_flags_follow_compact(&flags);
    else
        cli_own_tensors_flags(&flags);
    if (gp_flags_idle_is_automatic(&flags))
        flags.max_idle = GP_UNLIMITED; /* it was 0 because of the cache */
    return flags;
}

void cli_set_replay_mode(struct gp_replay_setup *setup, const struct gp_reader *reader,
                         enum cli_mode mode)
{
    enum gp_cache framework = gp_own_tensors_framework(reader);

    /* A snapshot's blocks are tensors already. */
    if (mode != CLI_AS_RECORDED && strcmp(reader->format, GP_SNAPSHOT_FORMAT) != 0)
        setup->own_tensors = framework;
    if (mode == CLI_MODE_COMPACT)
        setup->compact = framework;
    setup->shared_segment = json_is_true(json_object_get(reader->header, "sizes_segments"))
                                ? 18 * GP_MIB
                                : GP_TORCH_PAGE;
}

/* Applies to `chosen` the settings that differ from `base`, and lists them. The last value wins. */
static char *apply(char *settings, struct gp_flags *chosen, const struct gp_flags *base)
{
    struct gp_flags changed = *base;
    struct gp_text changes = {0};
    struct gp_error error;

    for (char *word; (word = strsep(&settings, " "));)
        if (*word && gp_flags_assign(&changed, word, &error) != GP_OK)
            cli_die("%s", error.text);
    for (size_t i = 0; i < gp_flag_count; i++) {
        const struct gp_flag *flag = &gp_flag_table[i];
        if (gp_value_equal(&changed, base, flag) || chosen->origin[i] == GP_FROM_OPTION)
            continue;
        gp_value_copy(chosen, &changed, flag);
        chosen->origin[i] = GP_FROM_OPTION;
        gp_text_put(&changes, changes.length ? " " : "");
        gp_text_put(&changes, flag->name);
        gp_text_put(&changes, "=");
        gp_value_print(&changes, &changed, flag);
    }
    char *text = cli_format("%s", gp_text_string(&changes));
    gp_text_destroy(&changes);
    return text;
}

void cli_candidates_add(struct cli_candidates *candidates, const char *format, ...)
{
    struct gp_flags chosen = *candidates->chosen;
    struct gp_flags base = cli_replay_flags(candidates->reader, &chosen, candidates->mode);
    char wanted[1024];

    va_list arguments;
    va_start(arguments, format);
    vsnprintf(wanted, sizeof wanted, format, arguments);
    va_end(arguments);

    char *settings = apply(wanted, &chosen, &base);
    for (size_t i = 0; i < candidates->count; i++) {
        if (strcmp(candidates->all[i]->settings, settings) == 0) {
            free(settings);
            return;
        }
    }
    struct cli_candidate *candidate = cli_check_alloc(malloc(sizeof *candidate));
    *candidate = (struct cli_candidate){
        settings, .flags = cli_replay_flags(candidates->reader, &chosen, candidates->mode)};
    cli_check_memory(GP_APPEND(candidates->all, candidates->count, candidate));
}

void cli_candidates_destroy(struct cli_candidates *candidates)
{
    for (size_t i = 0; i < candidates->count; i++) {
        free(candidates->all[i]->result);
        free(candidates->all[i]->settings);
        free(candidates->all[i]);
    }
    free(candidates->all);
}

struct cli_cost cli_cost_of(const struct gp_replay_result *result, bool as_recorded)
{
    struct cli_cost cost = {0};

    for (int i = 0; i < GP_MAX_DEVICES; i++) {
        const struct gp_usage *usage =
            as_recorded ? &result->devices[i].recorded : &result->devices[i].replayed;
        cost.peak += usage->reserved.peak;
        cost.calls += usage->chunks_obtained + usage->chunks_released + usage->pages_aliased;
    }
    return cost;
}

json_t *cli_candidate_settings(const struct cli_candidate *candidate)
{
    char *copy = cli_format("%s", candidate->settings), *rest = copy;
    json_t *settings = json_object();

    for (char *word; (word = strsep(&rest, " ")) && *word;) {
        const char *name = strsep(&word, "=");
        json_object_set_new(settings, name, json_string(word));
    }
    free(copy);
    return settings;
}
