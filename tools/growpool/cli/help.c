#include "cli/help.h"

void cli_print_overview(FILE *file, const struct cli_verb *const *verbs)
{
    fputs("usage: growpool VERB [OPTION]...\n\n" CLI_PURPOSE "\nverbs:\n", file);
    CLI_EACH_VERB (verb, verbs)
        fprintf(file, "  %-8s %s\n", verb->name, verb->summary);
    fputs("\nexamples:\n"
          "  growpool run --limit 20GB --trace job.%p.jsonl -- python train.py\n"
          "  growpool report job.*.jsonl --html report.html\n"
          "  growpool tune job.*.jsonl\n\n"
          "`growpool VERB --help` tells more, and `growpool --version` the "
          "version.\n" CLI_ABOUT_STATUS,
          file);
}

const char *cli_operands_of(const struct cli_verb *verb)
{
    static const char *const operands[] = {
        [CLI_NOTHING] = "",
        [CLI_PID] = " PID",
        [CLI_ANY_PID] = " [PID]",
        [CLI_TRACES] = " TRACE...",
        [CLI_TRACES_OR_DUMPS] = " TRACE|DUMP...",
        [CLI_TWO_TRACES] = " BEFORE AFTER",
        [CLI_COMMAND] = " -- COMMAND...",
        [CLI_ANY_COMMAND] = " [-- COMMAND...]",
    };
    return operands[verb->operands];
}

void cli_print_help(const struct cli_verb *verb)
{
    bool has_sizes = false;

    printf("usage: growpool %s [OPTION]...%s\n\n%s\noptions:\n", verb->name, cli_operands_of(verb),
           verb->details);
    for (int i = 0; i < CLI_OPTIONS; i++) {
        if (!(verb->options & CLI_TAKES(i)))
            continue;
        const char *argument = cli_options[i].argument ? cli_options[i].argument : "";
        int width = printf("  --%s %s", cli_options[i].name, argument);
        printf("%s%*s%s\n", width > 22 ? "\n" : "", width > 22 ? 23 : 23 - width, "",
               cli_options[i].help);
        has_sizes |= strcmp(argument, "SIZE") == 0;
    }
    if (verb->operands >= CLI_TRACES && verb->operands <= CLI_TWO_TRACES)
        fputs("\n" CLI_ABOUT_TRACES, stdout);
    if (has_sizes)
        fputs("\n" CLI_ABOUT_SIZES, stdout);
    printf("\nexamples:\n%s", verb->examples);
}
