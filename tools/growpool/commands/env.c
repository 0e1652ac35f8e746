#include "launch/launch.h"

static void print_export(void *unused, const char *name, const char *value)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
                                "_-+./:%@,";
    (void)unused;

    if (*value && !value[strspn(value, plain)]) {
        printf("export %s=%s\n", name, value);
        return;
    }
    printf("export %s='", name);
    for (; *value; value++) {
        if (*value == '\'')
            fputs("'\\''", stdout);
        else
            putchar(*value);
    }
    puts("'");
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
        cli_each_variable(request, (struct cli_setter){print_export, NULL});
    }
    return CLI_CLEAN;
}

const struct cli_verb cli_env = {
    .name = "env",
    .summary = "print the environment that `run` would set",
    .options = CLI_LAUNCH_OPTIONS | CLI_TAKES(CLI_JSON),
    .details = "Prints `export` lines, with absolute paths. Prefer this to typing LD_PRELOAD: if\n"
               "that is mistyped, the loader only warns, and the job runs with no limit.\n",
    .examples = "  eval \"$(growpool env --limit 10GB)\" && python train.py\n",
    .run = env,
};
