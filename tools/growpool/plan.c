#include "plan.h"

#include <stdlib.h>

#define REQUIRED      (-1)
#define SMALLEST_SIZE 4 /* one float, as in the Paddle tests that the plans come from */
#define MOST_BLOCKS   1e8

const char *const cli_step_names[CLI_STEP_OPS] = {
    "init", "alloc_small", "alloc_large", "try_alloc", "all_block_info", "alloc", "free", "release",
};

struct source {
    const json_t *step;
    size_t index;
};

static double number(struct source source, const char *key, double fallback, double most)
{
    const json_t *value = json_object_get(source.step, key);
    double given = value ? json_number_value(value) : fallback;
    if ((value && !json_is_number(value)) || given < 0 || given > most)
        cli_die("--plan: step %zu needs \"%s\", a number from 0 to %.0f", source.index, key, most);
    return given;
}

static uint64_t whole(struct source source, const char *key, double fallback, double most)
{
    double given = number(source, key, fallback, most);
    if (given != (double)(uint64_t)given)
        cli_die("--plan: step %zu: \"%s\" is not a whole number", source.index, key);
    return (uint64_t)given;
}

static uint64_t mebibytes(struct source source, const char *key, double fallback)
{
    double mb = number(source, key, fallback, (double)GP_SIZE_MAX / GP_MIB);
    return gp_max((uint64_t)(mb * GP_MIB), SMALLEST_SIZE);
}

static size_t freed_step(struct source source, const struct cli_step *earlier)
{
    uint64_t wanted = whole(source, "index", REQUIRED, MOST_BLOCKS), seen = 0;
    size_t target = 0;

    while (target < source.index && (earlier[target].op != CLI_STEP_ALLOC || seen++ != wanted))
        target++;
    if (target == source.index)
        cli_die("--plan: step %zu frees index %llu, but no such alloc step comes before it",
                source.index, (unsigned long long)wanted);
    for (size_t i = target; i < source.index; i++)
        if (earlier[i].op == CLI_STEP_FREE && earlier[i].target == target)
            cli_die("--plan: step %zu frees what step %zu has freed already", source.index, i);
    return target;
}

static void check_keys(struct source source)
{
    static const char *const known[] = {"op", "mb", "mb_per_block", "blocks", "bytes", "index"};
    const char *key;
    json_t *value;

    json_object_foreach ((json_t *)source.step, key, value) {
        size_t i = 0;
        while (i < GP_COUNT(known) && strcmp(key, known[i]) != 0)
            i++;
        if (i == GP_COUNT(known))
            gp_say("--plan: step %zu: ignoring the unknown key \"%s\"", source.index, key);
    }
}

static struct cli_step read_step(struct source source, const struct cli_step *earlier)
{
    const char *name = json_string_value(json_object_get(source.step, "op"));
    enum cli_step_op op = 0;
    while (op < CLI_STEP_OPS && (!name || strcmp(name, cli_step_names[op]) != 0))
        op++;

    check_keys(source);
    switch (op) {
    case CLI_STEP_INIT:
        return (struct cli_step){op, SMALLEST_SIZE, .blocks = 1};
    case CLI_STEP_ALLOC_SMALL:
        return (struct cli_step){op, mebibytes(source, "mb_per_block", 0.5),
                                 .blocks = whole(source, "blocks", 4, MOST_BLOCKS)};
    case CLI_STEP_ALLOC_LARGE:
        return (struct cli_step){op, mebibytes(source, "mb", 8), .blocks = 1};
    case CLI_STEP_TRY_ALLOC:
        return (struct cli_step){op, mebibytes(source, "mb", 0), .blocks = 1};
    case CLI_STEP_ALLOC:
        return (struct cli_step){op, whole(source, "bytes", REQUIRED, GP_SIZE_MAX), .blocks = 1};
    case CLI_STEP_FREE:
        return (struct cli_step){op, .target = freed_step(source, earlier)};
    case CLI_STEP_OPS:
        cli_die("--plan: step %zu has the op \"%s\"; expected init, alloc_small, alloc_large, "
                "try_alloc, all_block_info, alloc, free or release",
                source.index, name ? name : "");
    default:
        return (struct cli_step){.op = op};
    }
}

struct cli_plan cli_plan_read(const char *source)
{
    bool inline_json = strchr("[{", source[strspn(source, " \t\r\n")]);
    json_error_t problem;
    json_t *steps =
        inline_json ? json_loads(source, 0, &problem) : json_load_file(source, 0, &problem);
    if (!steps)
        cli_die("--plan: %s", problem.text);
    if (!json_is_array(steps))
        cli_die("--plan: expected a JSON array of steps, such as [{\"op\":\"init\"}]");

    struct cli_plan plan = {.count = json_array_size(steps)};
    plan.steps = cli_need(calloc(plan.count + 1, sizeof *plan.steps));
    for (size_t i = 0; i < plan.count; i++)
        plan.steps[i] = read_step((struct source){json_array_get(steps, i), i}, plan.steps);
    json_decref(steps);
    return plan;
}
