#include "flags/paddle.h"

#include "base/pages.h"
#include "flags/value.h"

#include <stdio.h>
#include <stdlib.h>

/* Case matters to Paddle. */
static const char *const yes[] = {"1", "true", "True", "TRUE", NULL};
static const char *const no[] = {"0", "false", "False", "FALSE", NULL};
static const char *const strategies[] = {"auto_growth", "naive_best_fit", "thread_local", NULL};

static bool is_listed(const char *text, const char *const *words)
{
    while (*words && strcmp(text, *words) != 0)
        words++;
    return *words != NULL;
}

bool gp_paddle_has_pool(void)
{
    const char *text = getenv("FLAGS_use_system_allocator");
    return !text || !is_listed(text, yes);
}

/* Sets the flag to what Paddle makes of `text`. False if Paddle rejects that. */
static bool parse_as_paddle(struct gp_flags *flags, const struct gp_flag *flag, const char *text)
{
    char number[32], *end;

    switch (flag->type) {
    case GP_FLAG_BOOL:
        return (is_listed(text, yes) || is_listed(text, no)) && gp_value_parse(flags, flag, text);
    case GP_FLAG_CHOICE:
        return is_listed(text, strategies) && gp_value_parse(flags, flag, text);
    case GP_FLAG_FRACTION:
        gp_parse_real(text, &end);
        snprintf(number, sizeof number, "%.*s", (int)(end - text), text);
        break;
    default:
        snprintf(number, sizeof number, "%lld", strtoll(text, &end, 10));
        break;
    }
    return end != text && gp_value_parse(flags, flag, number);
}

/* Each is too large for a thread's stack. */
struct readings {
    struct gp_flags meant, paddles;
};

static bool is_read_as_meant(struct readings *readings, const struct gp_flag *flag,
                             const char *text)
{
    return text && parse_as_paddle(&readings->paddles, flag, text) &&
           gp_value_equal(&readings->meant, &readings->paddles, flag);
}

/* The value at which Paddle does nothing about the flag. */
static const char *neutral_value(const struct gp_flag *flag)
{
    return flag->type == GP_FLAG_CHOICE ? strategies[0] : flag->fallback;
}

static void explain(const struct gp_flag *flag, const char *text, enum gp_origin origin,
                    const char *meant, struct gp_paddle_fix *fix)
{
    char theirs[GP_VARIABLE_MAX], ours[GP_VARIABLE_MAX];
    struct gp_error cause;

    gp_flag_variable(theirs, flag, GP_FROM_FLAGS_VARIABLE);
    gp_flag_variable(ours, flag, GP_FROM_OWN_VARIABLE);
    if (origin == GP_FROM_FLAGS_JSON)
        gp_fail(&cause, "Paddle does not read %s from FLAGS_JSON", theirs);
    else if (origin > GP_FROM_FLAGS_JSON)
        gp_fail(&cause, "Paddle applies %s=\"%.100s\", though %s overrides it", theirs, text, ours);
    else
        gp_fail(&cause, "Paddle misreads %s=\"%.100s\"", theirs, text);

    if (fix->moves)
        gp_fail(&fix->problem, "%s; set it to %s and set %s=%s, as `growpool run` does", cause.text,
                fix->value, ours, meant);
    else
        gp_fail(&fix->problem, "%s; set %s=%s, as `growpool run` does", cause.text, theirs,
                fix->value);
}

/* `origin` is that of `readings->meant`. */
static void find_fix(struct readings *readings, const struct gp_flag *flag, const char *text,
                     enum gp_origin origin, struct gp_paddle_fix *fix)
{
    struct gp_text printed = {0};
    gp_value_print(&printed, &readings->meant, flag);
    const char *meant = gp_text_string(&printed);

    bool exists = is_read_as_meant(readings, flag, meant);
    snprintf(fix->value, sizeof fix->value, "%s", exists ? meant : neutral_value(flag));
    fix->moves = !exists && origin <= GP_FROM_FLAGS_JSON;
    explain(flag, text, origin, meant, fix);
    gp_text_destroy(&printed);
}

/* For a value that we reject, which is no error while it is overridden or left to Paddle. */
static bool is_malformed(const struct gp_flag *flag, const char *text, struct gp_paddle_fix *fix)
{
    double number;
    const char *rest = gp_parse_decimal(text, &number);

    snprintf(fix->value, sizeof fix->value, "%s", neutral_value(flag));
    gp_fail(&fix->problem, "Paddle misreads FLAGS_%s=\"%.100s\", which is a bad value", flag->name,
            text);
    return flag->type != GP_FLAG_CHOICE && (!rest || *rest); /* it may have more strategies */
}

bool gp_paddle_disagrees(const struct gp_flags *flags, const struct gp_flag *flag, bool has_pool,
                         struct gp_paddle_fix *fix)
{
    char variable[GP_VARIABLE_MAX];
    const char *text = getenv(gp_flag_variable(variable, flag, GP_FROM_FLAGS_VARIABLE));
    enum gp_origin origin = flags->origin[flag - gp_flag_table];

    /* Both layers apply the limit. A pool flag's other names are the shim's, and add to Paddle's.
     */
    bool is_limit =
        flag->offset == offsetof(struct gp_flags, limits) && text && strcmp(text, "0") != 0;
    bool is_in_json = flag->paddle && has_pool && origin == GP_FROM_FLAGS_JSON;
    if (!is_limit && !is_in_json && !(flag->paddle && text))
        return false;

    struct readings *readings = gp_pages_get(sizeof *readings);
    if (!readings)
        return false;
    *fix = (struct gp_paddle_fix){0};
    bool is_valid = true;
    if (is_in_json || (is_limit && origin != GP_FROM_DEFAULT))
        gp_value_copy(&readings->meant, flags, flag);
    else
        is_valid = gp_value_parse(&readings->meant, flag, text);

    bool disagrees =
        is_valid ? !is_read_as_meant(readings, flag, text) : is_malformed(flag, text, fix);
    if (disagrees && is_valid) {
        find_fix(readings, flag, text, is_limit || is_in_json ? origin : GP_FROM_FLAGS_VARIABLE,
                 fix);
        fix->moves &= origin <= GP_FROM_FLAGS_JSON;
    }
    gp_pages_put(readings, sizeof *readings);
    return disagrees;
}
