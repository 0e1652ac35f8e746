#include "flags/flags.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

/* The names that the command has warned of, each between commas, so that its job does not again. */
#define WARNED "GROWPOOL_WARNED"

struct reading {
    struct gp_flags *flags;
    enum gp_reading how;
    enum gp_status status;
    struct gp_error *error;
    char limit_typo[128]; /* a name that was probably meant to set a limit */
    const struct gp_flag *limit_meant;
    struct gp_text *warned; /* if set, it gets the names that would draw a warning */
};

/* Only the first error is reported. Reading goes on, in case `disable` comes later. */
static void note_error(struct reading *reading, const struct gp_error *error)
{
    if (reading->status == GP_OK)
        *reading->error = *error;
    reading->status = GP_INVALID;
}

static void apply_value(struct reading *reading, const struct gp_flag *flag, const char *value,
                        enum gp_origin origin)
{
    if (reading->flags->origin[flag - gp_flag_table] > origin)
        return;
    bool leaves_to_paddle = reading->how == GP_LEAVE_PADDLE_NAMES || reading->how == GP_PEEK;
    if (flag->paddle && leaves_to_paddle && origin != GP_FROM_OWN_VARIABLE)
        return;

    char variable[GP_VARIABLE_MAX], label[2 * GP_VARIABLE_MAX];
    struct gp_error error;
    snprintf(label, sizeof label, "%s%s", gp_flag_variable(variable, flag, origin),
             origin == GP_FROM_FLAGS_JSON ? " in FLAGS_JSON" : "");
    if (gp_flags_set(reading->flags, flag, value, origin, label, &error) != GP_OK)
        note_error(reading, &error);
}

static const struct gp_flag *flag_of(const char *name, enum gp_origin origin)
{
    char variable[GP_VARIABLE_MAX];
    for (size_t i = 0; i < gp_flag_count; i++)
        if (strcmp(name, gp_flag_variable(variable, &gp_flag_table[i], origin)) == 0)
            return &gp_flag_table[i];
    return NULL;
}

static bool has_own_prefix(const char *name)
{
    return strncasecmp(name, "GROWPOOL_", 9) == 0;
}

/* The variables by which our own processes talk to each other. */
static bool is_internal(const char *name)
{
    return strcmp(name, "GROWPOOL_WITNESS") == 0 || strcmp(name, "GROWPOOL_PROBING") == 0 ||
           strcmp(name, WARNED) == 0;
}

static void warn(struct reading *reading, const char *name, const char *meant)
{
    const char *warned = getenv(WARNED);
    char entry[256];

    snprintf(entry, sizeof entry, ",%s,", name);
    if (reading->warned)
        gp_text_put(reading->warned, entry);
    else if (warned && strstr(warned, entry))
        return;
    else if (meant)
        gp_say("ignoring %s; did you mean %s?", name, meant);
    else
        gp_say("ignoring %s, which is no flag; `growpool flags` lists them all", name);
}

static void note_unknown(struct reading *reading, const char *name, enum gp_origin origin)
{
    if (reading->how == GP_PEEK || reading->how == GP_PEEK_ALL || is_internal(name))
        return;

    const struct gp_flag *meant = gp_flag_suggest(name);
    char variable[GP_VARIABLE_MAX];
    if (meant && meant->type == GP_FLAG_LIMITS) {
        snprintf(reading->limit_typo, sizeof reading->limit_typo, "%s", name);
        reading->limit_meant = meant;
        return;
    }
    if (!meant && has_own_prefix(name))
        meant = gp_flag_guess(name);
    if (meant || has_own_prefix(name))
        warn(reading, name, meant ? gp_flag_variable(variable, meant, origin) : NULL);
}

static void read_name(struct reading *reading, const char *name, const char *value,
                      enum gp_origin origin)
{
    const struct gp_flag *flag = flag_of(name, origin);
    if (flag)
        apply_value(reading, flag, value, origin);
    else
        note_unknown(reading, name, origin);
}

static enum gp_status read_member(void *reading, const char *key, const char *value)
{
    read_name(reading, key, value, GP_FROM_FLAGS_JSON);
    return GP_OK;
}

static void read_variables(struct reading *reading, const char *prefix, enum gp_origin origin)
{
    for (char **entry = environ; entry && *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        if (!equals || strncasecmp(*entry, prefix, strlen(prefix)) != 0)
            continue;
        char name[128];
        snprintf(name, sizeof name, "%.*s", (int)(equals - *entry), *entry);
        read_name(reading, name, equals + 1, origin);
    }
}

static void read_flags_json(struct reading *reading)
{
    static const char wrapping[] = " \t\r\n'"; /* an env file keeps the quotes that a shell drops */

    const char *json = getenv("FLAGS_JSON");
    json = json ? json + strspn(json, wrapping) : "";
    size_t length = strlen(json);
    while (length > 0 && strchr(wrapping, json[length - 1]))
        length--;
    if (length == 0 || (length == strlen("null") && strncmp(json, "null", length) == 0))
        return;

    struct gp_error error = {"FLAGS_JSON: out of memory"};
    char *bare = strndup(json, length);
    if (!bare || gp_json_members(bare, "FLAGS_JSON", read_member, reading, &error) != GP_OK)
        note_error(reading, &error);
    free(bare);
}

static void check_limit_typo(struct reading *reading)
{
    const struct gp_flag *limit = reading->limit_meant;
    const char *typo = reading->limit_typo;
    bool own = has_own_prefix(typo);
    char variable[GP_VARIABLE_MAX];
    struct gp_error error;

    gp_flag_variable(variable, limit, own ? GP_FROM_OWN_VARIABLE : GP_FROM_FLAGS_VARIABLE);
    if (gp_limits_are_set((const void *)((const char *)reading->flags + limit->offset))) {
        warn(reading, typo, variable);
    } else {
        gp_fail(&error, "%s would set no limit; did you mean %s?", typo, variable);
        note_error(reading, &error);
    }
}

static void check_compact(struct reading *reading)
{
    const struct gp_flags *flags = reading->flags;
    const char *conflict = !flags->stitched       ? "use_virtual_memory_auto_growth=false"
                           : flags->async_backend ? "use_cuda_malloc_async_allocator"
                           : flags->strategy == GP_PASSTHROUGH ? "allocator_strategy=passthrough"
                                                               : NULL;
    struct gp_error error;

    if (flags->compact && conflict) {
        gp_fail(&error, "compact needs the stitched pool, and so conflicts with %s", conflict);
        note_error(reading, &error);
    } else if (flags->spill && !flags->compact) {
        gp_fail(&error, "spill_mb needs compact, and so conflicts with compact=false");
        note_error(reading, &error);
    } else if (flags->spill && flags->spill < flags->page) {
        gp_fail(&error, "spill_mb is less than one page of %s", GP_HUMAN(flags->page));
        note_error(reading, &error);
    }
}

static void read_all_names(struct reading *reading)
{
    /* Highest precedence first, so that an overridden bad value causes no error. */
    read_variables(reading, "GROWPOOL_", GP_FROM_OWN_VARIABLE);
    read_flags_json(reading);
    read_variables(reading, "FLAG", GP_FROM_FLAGS_VARIABLE);
    if (reading->limit_typo[0])
        check_limit_typo(reading);
}

void gp_flags_pass_on_warnings(const struct gp_flags *flags)
{
    struct gp_flags copy = *flags;
    struct gp_text warned = {0};
    struct gp_error error;

    read_all_names(&(struct reading){&copy, GP_READ_ALL, .error = &error, .warned = &warned});
    if (warned.length > 0)
        setenv(WARNED, gp_text_string(&warned), true);
    gp_text_destroy(&warned);
}

enum gp_status gp_flags_read_environment(struct gp_flags *flags, enum gp_reading how,
                                         struct gp_error *error)
{
    struct reading reading = {.flags = flags, .how = how, .error = error};

    read_all_names(&reading);
    flags->strategy = gp_flags_strategy(flags);
    gp_flags_follow_compact(flags);
    check_compact(&reading);
    return flags->disable ? GP_OK : reading.status;
}
