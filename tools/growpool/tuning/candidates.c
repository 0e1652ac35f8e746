#include "tuning/candidates.h"

#include "base/array.h"
#include "flags/value.h"

#include <stdarg.h>
#include <stdlib.h>

/* Sets in `chosen` those that differ from `base`, and lists them. Of two for one flag, the later
 * counts. */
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

void cli_trials_add(struct cli_trials *trials, const char *format, ...)
{
    struct gp_flags chosen = *trials->chosen;
    struct gp_flags base = gp_replay_flags(&trials->reader->flags, &chosen);
    char wanted[1024];

    va_list arguments;
    va_start(arguments, format);
    vsnprintf(wanted, sizeof wanted, format, arguments);
    va_end(arguments);

    char *settings = apply(wanted, &chosen, &base);
    for (size_t i = 0; i < trials->count; i++) {
        if (strcmp(trials->all[i]->settings, settings) == 0) {
            free(settings);
            return;
        }
    }
    struct cli_trial *trial = cli_need(malloc(sizeof *trial));
    *trial =
        (struct cli_trial){settings, .flags = gp_replay_flags(&trials->reader->flags, &chosen)};
    cli_must(GP_APPEND(trials->all, trials->count, trial));
}

struct pass {
    const struct cli_trials *trials;
    uint64_t events; /* that the first pass saw: the job may still be writing */
};

static bool take(void *context, const struct gp_event *event)
{
    const struct pass *pass = context;
    const struct gp_reader *reader = pass->trials->reader;

    for (size_t i = 0; i < pass->trials->count && reader->events <= pass->events; i++) {
        const struct cli_trial *trial = pass->trials->all[i];
        if (!trial->result && !gp_replay_feed(trial->replay, event, reader->line))
            return false;
    }
    return true;
}

bool cli_trials_run(struct cli_trials *trials, struct gp_replay_setup setup)
{
    struct pass pass = {trials, trials->reader->events};

    setup.recorded = &trials->reader->flags;
    for (size_t i = 0; i < trials->count; i++) {
        setup.flags = &trials->all[i]->flags;
        if (!trials->all[i]->replay)
            trials->all[i]->replay = cli_need(gp_replay_new(&setup));
    }
    if (!cli_stream_again(trials->reader, take, &pass))
        return false;
    for (size_t i = 0; i < trials->count; i++)
        if (!trials->all[i]->result &&
            !(trials->all[i]->result = gp_replay_finish(trials->all[i]->replay)))
            cli_die("out of memory");
    return true;
}

void cli_trials_destroy(struct cli_trials *trials)
{
    for (size_t i = 0; i < trials->count; i++) {
        gp_replay_delete(trials->all[i]->replay);
        free(trials->all[i]->settings);
        free(trials->all[i]);
    }
    free(trials->all);
}

json_t *cli_trial_settings(const struct cli_trial *trial)
{
    char *copy = cli_format("%s", trial->settings), *rest = copy;
    json_t *settings = json_object();

    for (char *word; (word = strsep(&rest, " ")) && *word;) {
        const char *name = strsep(&word, "=");
        json_object_set_new(settings, name, json_string(word));
    }
    free(copy);
    return settings;
}
