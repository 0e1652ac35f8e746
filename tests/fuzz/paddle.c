/*
 * Each line is a variable of the environment. If Paddle would misread a flag there, it must read
 * the value that we propose as we do.
 */
#include "fuzz.h"

#include "flags/paddle.h"

#include <stdio.h>
#include <unistd.h>

#define MAX_VARIABLES 32

/* Reads the flags from these variables, and leaves them as the environment. */
static void read_flags(struct gp_flags *flags, char **variables)
{
    struct gp_error error;

    environ = variables;
    gp_flags_init(flags);
    gp_flags_read_environment(flags, GP_READ_ALL, &error);
}

static void check_fix(const struct gp_flag *flag, const struct gp_paddle_fix *fix)
{
    static struct gp_flags flags;
    char variable[GP_VARIABLE_MAX + sizeof fix->value], **before = environ;
    struct gp_paddle_fix another;

    snprintf(variable, sizeof variable, "FLAGS_%s=%s", flag->name, fix->value);
    read_flags(&flags, (char *[]){variable, NULL});
    must(*fix->problem.text && !gp_paddle_disagrees(&flags, flag, true, &another));
    environ = before;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct gp_flags flags;
    char *text = text_of(data, size), *rest = text, **before = environ;
    char *variables[MAX_VARIABLES + 1] = {NULL};
    struct gp_paddle_fix fix;

    for (size_t i = 0; i < MAX_VARIABLES; i++)
        variables[i] = strtok_r(rest, "\n", &rest);
    read_flags(&flags, variables);
    for (const struct gp_flag *flag = gp_flag_table; flag < gp_flag_table + gp_flag_count; flag++)
        if (gp_paddle_disagrees(&flags, flag, gp_paddle_has_pool(), &fix))
            check_fix(flag, &fix);
    environ = before;
    free(text);
    return 0;
}
