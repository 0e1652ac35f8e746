#include "cli/help.h"
#include "commands/commands.h"
#include "input/sources.h"

#include <errno.h>
#include <stdlib.h>

static const struct cli_verb *const verbs[] = {
    &cli_run,    &cli_env,     &cli_flags,  &cli_doctor, &cli_probe, &cli_top,
    &cli_dump,   &cli_explain, &cli_report, &cli_tune,   &cli_diff,  &cli_merge,
    &cli_export, &cli_check,   &cli_replay, NULL,
};

static const struct cli_verb *verb_named(const char *name)
{
    CLI_EACH_VERB (verb, verbs)
        if (strcmp(verb->name, name) == 0)
            return verb;
    cli_die("unknown verb \"%s\"; see `growpool --help`", name);
}

static void help_with(const char *topic)
{
    if (!topic)
        cli_print_overview(stdout, verbs);
    else if (strcmp(topic, "--man") == 0)
        cli_print_manual(verbs);
    else if (strcmp(topic, "--bash") == 0)
        cli_print_completion(verbs);
    else
        cli_print_help(verb_named(topic));
}

/* `eval "$(growpool env ...)"` sees only our output, and not our status. */
static void fail_in_shell(int status, void *words)
{
    for (char **word = words; *word; word++)
        if (strcmp(*word, "--json") == 0)
            return;
    if (status != CLI_CLEAN)
        puts("false");
}

static int dispatch(char **words)
{
    const char *first = words[1];
    if (!first) {
        cli_print_overview(stderr, verbs);
        return CLI_TROUBLE;
    }
    if (strcmp(first, "--version") == 0) {
        puts("growpool " GP_VERSION);
        return CLI_CLEAN;
    }
    if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0) {
        help_with(words[2]);
        return CLI_CLEAN;
    }

    const struct cli_verb *verb = verb_named(first);
    struct cli_request request;
    if (verb->is_evaluated)
        on_exit(fail_in_shell, words);
    cli_parse(verb, words, &request);
    int status = verb->run(&request);
    return cli_inputs_were_skipped() ? CLI_TROUBLE : status;
}

int main(int argc, char **argv)
{
    cli_survive_file_limit();
    int status = argc > 0 ? dispatch(argv) : CLI_TROUBLE;
    if (fflush(stdout) != 0 || ferror(stdout))
        cli_die("cannot write the output: %s", strerror(errno));
    return status;
}
