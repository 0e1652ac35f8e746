/* Parses a verb's options and operands. */
#include "cli/help.h"

#include "flags/value.h"
#include "read/token.h"

#include <getopt.h>
#include <stdlib.h>
#include <unistd.h>

#define FIRST_CODE 256 /* getopt_long's, clear of any character */

uint64_t cli_size(const struct cli_request *request, enum cli_option option)
{
    const char *text = request->given[option];
    uint64_t bytes = 0;
    if (text && (!gp_parse_size(text, GP_MIB, &bytes) || bytes == 0))
        cli_die("--%s: bad value \"%s\"; expected a size above 0, in MiB (512) or with a unit "
                "(10GB, 1.5 GiB; GB means GiB)",
                cli_options[option].name, text);
    return bytes;
}

uint64_t cli_number(const struct cli_request *request, enum cli_option option, uint64_t otherwise)
{
    const char *text = request->given[option];
    if (text && !gp_token_decimal((struct gp_token){text, strlen(text)}, &otherwise))
        cli_die("--%s: bad value \"%s\"; expected a whole number", cli_options[option].name, text);
    return otherwise;
}

bool cli_chooses(const struct cli_request *request, uint64_t rank, uint64_t attempt)
{
    return cli_number(request, CLI_RANK, rank) == rank &&
           cli_number(request, CLI_ATTEMPT, attempt) == attempt;
}

int cli_choice(const struct cli_request *request, enum cli_option option)
{
    const char *text = request->given[option], *choices = cli_options[option].argument;

    for (int i = 0; text && *choices; i++) {
        struct gp_token choice = {choices, strcspn(choices, "|")};
        if (gp_token_is_nocase(choice, text))
            return i;
        choices += choice.length + (choices[choice.length] == '|');
    }
    if (text)
        cli_die("--%s: bad value \"%s\"; expected %s", cli_options[option].name, text,
                cli_options[option].argument);
    return 0;
}

/* The job may change its directory before it first allocates. */
static void make_absolute(char file[static PATH_MAX])
{
    char *folder = file[0] && file[0] != '/' ? getcwd(NULL, 0) : NULL;
    struct gp_text path = {0};
    if (!folder)
        return;

    for (const char *at = folder; *at; at++)
        gp_text_bytes(&path, *at == '%' ? "%%" : at, *at == '%' ? 2 : 1);
    gp_text_put(&path, "/");
    gp_text_put(&path, file);
    if (path.length < PATH_MAX)
        memcpy(file, gp_text_string(&path), path.length + 1);
    gp_text_destroy(&path);
    free(folder);
}

/* A second --limit for another device adds to the first, which must not be lost. */
static char *join_limits(const char *earlier, const char *later)
{
    if (!earlier || (!strpbrk(earlier, ":=") && !strpbrk(later, ":=")))
        return cli_format("%s", later);
    return cli_format("%s%s,%s%s", strpbrk(earlier, ":=") ? "" : "*:", earlier,
                      strpbrk(later, ":=") ? "" : "*:", later);
}

static void apply_option(struct cli_request *request, enum cli_option option, const char *argument)
{
    static char *limits[CLI_OPTIONS];
    enum gp_status status = GP_OK;
    struct gp_error error;

    if (option == CLI_LIMIT || option == CLI_JOB_LIMIT) {
        char *joined = join_limits(limits[option], argument);
        free(limits[option]);
        argument = limits[option] = joined;
    }
    request->given[option] = argument;
    if (option == CLI_SET) {
        status = gp_flags_assign(&request->flags, argument, &error);
    } else if (cli_options[option].flag) {
        char *label = cli_format("--%s (%s)", cli_options[option].name, cli_options[option].flag);
        status = gp_flags_set(&request->flags, gp_flag_named(cli_options[option].flag),
                              cli_options[option].argument ? argument : "true", GP_FROM_OPTION,
                              label, &error);
        free(label);
    }
    if (status != GP_OK)
        cli_die("%s", error.text);
}

/* getopt_long takes any word as a value, even the next option when the value was left out. */
static void check_value(enum cli_option option, const char *word)
{
    const char *name = cli_options[option].name;
    if (strcmp(word, "--") == 0)
        cli_die("--%s needs a value before the --", name);
    if (word[0] == '-' && word[1] && !strchr(".0123456789", word[1]))
        cli_die("--%s needs a value, but %s follows it; if that is the value, write --%s=%s", name,
                word, name, word);
}

static void check_operands(const struct cli_verb *verb, char **operands)
{
    if (verb->operands == CLI_NOTHING && *operands)
        cli_die("%s takes no \"%s\"; see `growpool %s --help`", verb->name, *operands, verb->name);
    if ((verb->operands == CLI_PID && !*operands) ||
        ((verb->operands == CLI_PID || verb->operands == CLI_ANY_PID) && *operands && operands[1]))
        cli_die("%s takes one process id; `growpool top` lists them", verb->name);
    if ((verb->operands == CLI_TRACES || verb->operands == CLI_TRACES_OR_DUMPS) && !*operands)
        cli_die("%s needs a trace, or a folder of them; see `growpool %s --help`", verb->name,
                verb->name);
    if (verb->operands == CLI_TWO_TRACES && (!operands[0] || !operands[1] || operands[2]))
        cli_die("%s takes two traces, or two folders of them; see `growpool %s --help`", verb->name,
                verb->name);
    if (verb->operands == CLI_COMMAND && !*operands)
        cli_die("%s needs a command, as in `growpool %s -- python train.py`", verb->name,
                verb->name);
}

void cli_parse(const struct cli_verb *verb, char **words, struct cli_request *request)
{
    struct option known[CLI_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
    for (int i = 0, count = 1; i < CLI_OPTIONS; i++)
        if (verb->options & CLI_TAKES(i))
            known[count++] = (struct option){cli_options[i].name, cli_options[i].argument != NULL,
                                             NULL, FIRST_CODE + i};

    char **argv = words + 1;
    int argc = 0;
    while (argv[argc])
        argc++;
    *request = (struct cli_request){verb, .words = words};
    gp_flags_init(&request->flags);

    /* A command's own options are not ours, so there the first operand ends them. */
    const char *letters = verb->operands >= CLI_COMMAND        ? "+:h"
                          : verb->options & CLI_TAKES(CLI_OUT) ? ":ho:"
                                                               : ":h";
    for (int code; (code = getopt_long(argc, argv, letters, known, NULL)) != -1;) {
        if (code == 'h') {
            cli_print_help(verb);
            exit(CLI_CLEAN);
        }
        if (code == ':')
            cli_die("%s needs a value", argv[optind - 1]);
        if (code == '?' && optopt > 0 && optopt < FIRST_CODE)
            cli_die("%s has no option -%c; see `growpool %s --help`", verb->name, optopt,
                    verb->name);
        if (code == '?')
            cli_die("%s has no option %s; see `growpool %s --help`", verb->name, argv[optind - 1],
                    verb->name);
        enum cli_option option = code == 'o' ? CLI_OUT : code - FIRST_CODE;
        if (optarg && optarg == argv[optind - 1])
            check_value(option, optarg);
        apply_option(request, option, optarg ? optarg : "");
    }
    request->operands = argv + optind;
    check_operands(verb, request->operands);
    make_absolute(request->flags.trace_file);
    make_absolute(request->flags.dump_file);
    make_absolute(request->flags.status_dir);
}
