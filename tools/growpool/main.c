#include "cli.h"

#include <errno.h>

static const struct cli_verb *const verbs[] = {
    &cli_run,  &cli_env,   &cli_flags,   &cli_doctor, &cli_probe,
    &cli_top,  &cli_dump,  &cli_explain, &cli_report, &cli_tune,
    &cli_diff, &cli_merge, &cli_export,  &cli_check,  &cli_replay,
};

static void print_overview(FILE *file)
{
    fputs("usage: growpool VERB [OPTION]...\n\n"
          "Gives an unmodified CUDA job a memory pool, a memory limit and an allocation trace,\n"
          "and examines those traces with no GPU.\n\nverbs:\n",
          file);
    for (size_t i = 0; i < GP_COUNT(verbs); i++)
        fprintf(file, "  %-8s %s\n", verbs[i]->name, verbs[i]->summary);
    fputs("\nexamples:\n"
          "  growpool run --limit 20GB --trace job.%p.jsonl -- python train.py\n"
          "  growpool report job.*.jsonl --html report.html\n"
          "  growpool tune job.*.jsonl\n\n"
          "`growpool VERB --help` tells more, and `growpool --version` the version.\n"
          "The exit status is 0 if all is well, 1 for findings, 2 for bad usage or input.\n",
          file);
}

static const struct cli_verb *verb_named(const char *name)
{
    for (size_t i = 0; i < GP_COUNT(verbs); i++)
        if (strcmp(verbs[i]->name, name) == 0)
            return verbs[i];
    cli_die("unknown verb \"%s\"; see `growpool --help`", name);
}

static int dispatch(char **words)
{
    const char *first = words[1];
    if (!first) {
        print_overview(stderr);
        return CLI_TROUBLE;
    }
    if (strcmp(first, "--version") == 0) {
        puts("growpool " GP_VERSION);
        return CLI_CLEAN;
    }
    if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0) {
        if (words[2])
            cli_print_help(verb_named(words[2]));
        else
            print_overview(stdout);
        return CLI_CLEAN;
    }

    const struct cli_verb *verb = verb_named(first);
    struct cli_request request;
    cli_parse(verb, words, &request);
    return verb->run(&request);
}

int main(int argc, char **argv)
{
    int status = argc > 0 ? dispatch(argv) : CLI_TROUBLE;
    if (fflush(stdout) != 0 || ferror(stdout))
        cli_die("cannot write the output: %s", strerror(errno));
    return status;
}
