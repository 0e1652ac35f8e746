#include "launch/launch.h"

#include <stdlib.h>

static void print_export(void *out, const char *name, const char *value)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
                                "_-+./:%@,";

    if (*value && !value[strspn(value, plain)]) {
        fprintf(out, "export %s=%s\n", name, value);
        return;
    }
    fprintf(out, "export %s='", name);
    for (; *value; value++) {
        if (*value == '\'')
            fputs("'\\''", out);
        else
            fputc(*value, out);
    }
    fputs("'\n", out);
}

/* All or nothing, so that a failure leaves the shell's environment as it was. */
static void print_exports(const struct cli_request *request)
{
    char *lines;
    size_t length;
    FILE *out = cli_check_alloc(open_memstream(&lines, &length));

    cli_each_variable(request, (struct cli_setter){print_export, out});
    cli_check_memory(fclose(out) == 0);
    fputs(lines, stdout);
    free(lines);
}

static void add_member(void *object, const char *name, const char *value)
{
    json_object_set_new(object, name, cli_json_string(value));
}

static int env(struct cli_request *request)
{
    cli_read_flags(request);
    if (request->given[CLI_JSON]) {
        json_t *variables = json_object();
        cli_each_variable(request, (struct cli_setter){add_member, variables});
        cli_print_json(stdout, variables);
    } else {
        print_exports(request);
    }
    return CLI_CLEAN;
}

const struct cli_verb cli_env = {
    .name = "env",
    .summary = "print the environment that `run` would set",
    .is_evaluated = true,
    .options = CLI_LAUNCH_OPTIONS | CLI_TAKES(CLI_JSON),
    .details = "Prints `export` lines, with absolute paths. Prefer this to typing LD_PRELOAD: if\n"
               "that is mistyped, the loader only warns, and the job runs with no limit.\n"
               "On an error it prints `false`, so that `eval` fails too.\n",
    .examples = "  eval \"$(growpool env --limit 10GB)\" && python train.py\n",
    .run = env,
};
