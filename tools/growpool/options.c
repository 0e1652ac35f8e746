/* The one table of options, from which both parsing and help come. */
#include "cli.h"

#include "flags/value.h"

#include <getopt.h>
#include <stdlib.h>
#include <unistd.h>

#define FIRST_CODE 256 /* getopt_long's, clear of any character */

static const struct {
    const char *name, *argument, *help;
} options[CLI_OPTIONS] = {
    [CLI_PLAN] = {"plan", "JSON", "the steps, as a JSON array or the name of a file with one"},
    [CLI_OUT] = {"out", "FILE", "where the result goes (default: standard output)"},
    [CLI_LOG] = {"log", "FILE", "where to write a line for each step"},
    [CLI_LIMIT] = {"limit", "SIZE", "the most GPU memory that the pool may hold on each device"},
    [CLI_TRACE] = {"trace", "FILE", "write a trace; %p is the pid, %h the host, %r the rank"},
    [CLI_OWN_TENSORS] = {"own-tensors", NULL,
                         "make PyTorch, Paddle and JAX ask the pool for each tensor"},
    [CLI_SET] = {"set", "NAME=VALUE", "set a flag (see `growpool flags`); may be repeated"},
    [CLI_CAPACITY] = {"capacity", "SIZE", "each device's memory (default: as recorded)"},
    [CLI_LEAKS] = {"leaks", NULL, "count blocks that are live at the end as findings"},
    [CLI_SIMULATE] = {"simulate", NULL, "use the simulated GPU, which runs no kernels"},
    [CLI_SIM_DEVICES] = {"sim-devices", "N", "how many simulated devices (default: 1)"},
    [CLI_SIM_MEMORY] = {"sim-memory", "SIZE", "the memory of each (default: 80GB)"},
    [CLI_MARKDOWN] = {"markdown", NULL, "print the manual's table"},
    [CLI_JSON] = {"json", NULL, "print JSON"},
};

void cli_print_help(const struct cli_verb *verb)
{
    static const char *const operands[] = {
        [CLI_NOTHING] = "",
        [CLI_TRACES] = " TRACE...",
        [CLI_COMMAND] = " -- COMMAND...",
        [CLI_ANY_COMMAND] = " [-- COMMAND...]",
    };
    bool has_sizes = false;

    printf("usage: growpool %s [OPTION]...%s\n\n%s\noptions:\n", verb->name,
           operands[verb->operands], verb->details);
    for (int i = 0; i < CLI_OPTIONS; i++) {
        if (!(verb->options & CLI_TAKES(i)))
            continue;
        const char *argument = options[i].argument ? options[i].argument : "";
        printf("  --%s %-*s %s\n", options[i].name, (int)(17 - strlen(options[i].name)), argument,
               options[i].help);
        has_sizes |= strcmp(argument, "SIZE") == 0;
    }
    if (has_sizes)
        puts("\nA SIZE is in MiB, or has a unit: 512, 10GB, 1.5GiB. GB means GiB.");
    printf("\nexamples:\n%s", verb->examples);
}

uint64_t cli_size(const struct cli_request *request, enum cli_option option)
{
    const char *text = request->given[option];
    uint64_t bytes = 0;
    if (text && (!gp_parse_size(text, GP_MIB, &bytes) || bytes == 0))
        cli_die("--%s: bad value \"%s\"; expected a size above 0, in MiB (512) or with a unit "
                "(10GB, 1.5 GiB; GB means GiB)",
                options[option].name, text);
    return bytes;
}

/* The job may change its directory before it first allocates. */
static void anchor_trace_file(struct gp_flags *flags)
{
    char *folder = flags->trace_file[0] && flags->trace_file[0] != '/' ? getcwd(NULL, 0) : NULL;
    struct gp_text path = {0};
    if (!folder)
        return;

    for (const char *at = folder; *at; at++)
        gp_text_bytes(&path, *at == '%' ? "%%" : at, *at == '%' ? 2 : 1);
    gp_text_put(&path, "/");
    gp_text_put(&path, flags->trace_file);
    if (path.length < sizeof flags->trace_file)
        memcpy(flags->trace_file, gp_text_string(&path), path.length + 1);
    gp_text_destroy(&path);
    free(folder);
}

static void take(struct cli_request *request, enum cli_option option, const char *argument)
{
    struct gp_flags *flags = &request->flags;
    enum gp_status status = GP_OK;
    struct gp_error error;

    request->given[option] = argument;
    if (option == CLI_SET)
        status = gp_flags_assign(flags, argument, &error);
    else if (option == CLI_LIMIT)
        status = gp_flags_set(flags, gp_flag_named("gpu_memory_limit_mb"), argument, GP_FROM_OPTION,
                              "--limit (gpu_memory_limit_mb)", &error);
    else if (option == CLI_TRACE)
        status = gp_flags_set(flags, gp_flag_named("trace_file"), argument, GP_FROM_OPTION,
                              "--trace (trace_file)", &error);
    if (status != GP_OK)
        cli_die("%s", error.text);
}

static void check_operands(const struct cli_verb *verb, char **operands)
{
    if (verb->operands == CLI_NOTHING && *operands)
        cli_die("%s takes no \"%s\"; see `growpool %s --help`", verb->name, *operands, verb->name);
    if (verb->operands == CLI_TRACES && !*operands)
        cli_die("%s needs a trace, or a folder of them; see `growpool %s --help`", verb->name,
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
            known[count++] =
                (struct option){options[i].name, options[i].argument != NULL, NULL, FIRST_CODE + i};

    char **argv = words + 1;
    int argc = 0;
    while (argv[argc])
        argc++;
    *request = (struct cli_request){.words = words};
    gp_flags_init(&request->flags);

    /* A command's own options are not ours, so there the first operand ends them. */
    const char *letters = verb->operands >= CLI_COMMAND ? "+:h" : ":h";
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
        take(request, code - FIRST_CODE, optarg ? optarg : "");
    }
    request->operands = argv + optind;
    check_operands(verb, request->operands);
    anchor_trace_file(&request->flags);
}
