#include "launch/plan.h"

#include "read/input.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRED      (-1)
#define SMALLEST_SIZE 4 /* one float, as in the Paddle tests that the plans come from */
#define MAX_BLOCKS    1e8

const char *const cli_step_names[CLI_STEP_OPS] = {
    "init", "alloc_small", "alloc_large", "try_alloc", "all_block_info", "alloc", "free", "release",
};

struct reading {
    const json_t *step;
    size_t index;
    struct cli_step *steps;
    size_t *allocs, alloc_count; /* the alloc steps so far */
    enum gp_status status;
    struct gp_error *error;
};

static double number(struct reading *reading, const char *key, double fallback, double most)
{
    const json_t *value = json_object_get(reading->step, key);
    double given = value ? json_number_value(value) : fallback;
    if ((!value || json_is_number(value)) && given >= 0 && given <= most)
        return given;
    reading->status = gp_fail(reading->error, "step %zu needs \"%s\", a number from 0 to %.0f",
                              reading->index, key, most);
    return 0;
}

static uint64_t whole(struct reading *reading, const char *key, double fallback, double most)
{
    double given = number(reading, key, fallback, most);
    if (given != (double)(uint64_t)given)
        reading->status =
            gp_fail(reading->error, "step %zu: \"%s\" is not a whole number", reading->index, key);
    return (uint64_t)given;
}

static uint64_t mebibytes(struct reading *reading, const char *key, double fallback)
{
    double mb = number(reading, key, fallback, (double)GP_SIZE_MAX / GP_MIB);
    return gp_max((uint64_t)(mb * GP_MIB), SMALLEST_SIZE);
}

static size_t freed_step(struct reading *reading)
{
    uint64_t wanted = whole(reading, "index", REQUIRED, MAX_BLOCKS);
    struct cli_step *alloc =
        wanted < reading->alloc_count ? &reading->steps[reading->allocs[wanted]] : NULL;

    if (reading->status != GP_OK)
        return 0;
    if (!alloc)
        reading->status = gp_fail(
            reading->error, "step %zu frees index %llu, but no such alloc step comes before it",
            reading->index, (unsigned long long)wanted);
    else if (alloc->target)
        reading->status = gp_fail(reading->error, "step %zu frees what step %zu has freed already",
                                  reading->index, alloc->target);
    else
        alloc->target = reading->index;
    return alloc ? alloc - reading->steps : 0;
}

static void check_keys(struct reading *reading)
{
    static const char *const known[] = {"op", "mb", "mb_per_block", "blocks", "bytes", "index"};
    const char *key;
    json_t *value;

    json_object_foreach ((json_t *)reading->step, key, value) {
        size_t i = 0;
        while (i < GP_COUNT(known) && strcmp(key, known[i]) != 0)
            i++;
        if (i == GP_COUNT(known))
            gp_say("--plan: step %zu: ignoring the unknown key \"%s\"", reading->index, key);
    }
}

static struct cli_step read_step(struct reading *reading)
{
    const char *name = json_string_value(json_object_get(reading->step, "op"));
    enum cli_step_op op = 0;
    while (op < CLI_STEP_OPS && (!name || strcmp(name, cli_step_names[op]) != 0))
        op++;

    check_keys(reading);
    switch (op) {
    case CLI_STEP_INIT:
        return (struct cli_step){op, SMALLEST_SIZE, .blocks = 1};
    case CLI_STEP_ALLOC_SMALL:
        return (struct cli_step){op, mebibytes(reading, "mb_per_block", 0.5),
                                 .blocks = whole(reading, "blocks", 4, MAX_BLOCKS)};
    case CLI_STEP_ALLOC_LARGE:
        return (struct cli_step){op, mebibytes(reading, "mb", 8), .blocks = 1};
    case CLI_STEP_TRY_ALLOC:
        return (struct cli_step){op, mebibytes(reading, "mb", 0), .blocks = 1};
    case CLI_STEP_ALLOC:
        reading->allocs[reading->alloc_count++] = reading->index;
        return (struct cli_step){op, whole(reading, "bytes", REQUIRED, GP_SIZE_MAX), .blocks = 1};
    case CLI_STEP_FREE:
        return (struct cli_step){op, .target = freed_step(reading)};
    case CLI_STEP_OPS:
        reading->status =
            gp_fail(reading->error,
                    "step %zu has the op \"%s\"; expected init, alloc_small, alloc_large, "
                    "try_alloc, all_block_info, alloc, free or release",
                    reading->index, name ? name : "");
        return (struct cli_step){0};
    default:
        return (struct cli_step){.op = op};
    }
}

/* NULL, with `json_error` set, if it is not JSON. */
static json_t *load(const char *source, json_error_t *json_error)
{
    if (strchr("[{", source[strspn(source, " \t\r\n")]))
        return json_loads(source, 0, json_error);

    FILE *file = fopen(source, "re");
    char *text = file ? malloc(GP_RECORD_MAX + 1) : NULL;
    size_t length = text ? fread(text, 1, GP_RECORD_MAX + 1, file) : 0;
    bool is_whole = text && !ferror(file) && length <= GP_RECORD_MAX;
    snprintf(json_error->text, sizeof json_error->text, "%.100s: %s", source,
             length > GP_RECORD_MAX ? "it is larger than 16 MiB" : strerror(errno));
    json_t *steps = is_whole ? json_loadb(text, length, 0, json_error) : NULL;
    free(text);
    if (file)
        fclose(file);
    return steps;
}

enum gp_status cli_plan_read(const char *source, struct cli_plan *plan, struct gp_error *error)
{
    json_error_t json_error;
    json_t *steps = load(source, &json_error);
    size_t count = json_array_size(steps);
    struct reading reading = {.steps = calloc(count + 1, sizeof(struct cli_step)),
                              .allocs = calloc(count + 1, sizeof(size_t)),
                              .error = error};

    if (!json_is_array(steps))
        reading.status =
            gp_fail(error, "%s",
                    steps ? "expected a JSON array of steps, such as [{\"op\":\"init\"}]"
                          : json_error.text);
    else if (!reading.steps || !reading.allocs)
        reading.status = gp_fail(error, "out of memory");
    for (; reading.steps && reading.allocs && reading.index < count && reading.status == GP_OK;
         reading.index++) {
        reading.step = json_array_get(steps, reading.index);
        reading.steps[reading.index] = read_step(&reading);
    }
    json_decref(steps);
    free(reading.allocs);
    if (reading.status == GP_OK)
        *plan = (struct cli_plan){reading.steps, count};
    else
        free(reading.steps);
    return reading.status;
}
