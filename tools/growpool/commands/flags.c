#include "cli/help.h"
#include "launch/launch.h"

#include "flags/value.h"

static const char *origin_of(char name[static GP_VARIABLE_MAX], const struct gp_flags *flags,
                             const struct gp_flag *flag)
{
    enum gp_origin origin = flags->origin[flag - gp_flag_table];
    switch (origin) {
    case GP_FROM_DEFAULT:
        return "default";
    case GP_FROM_FLAGS_JSON:
        return "FLAGS_JSON";
    case GP_FROM_OPTION:
        return "--set";
    default:
        return gp_flag_variable(name, flag, origin);
    }
}

static void print_text(const struct gp_flags *flags)
{
    printf("%-40s %-14s %s\n", "flag", "value", "from");
    for (const struct gp_flag *flag = gp_flag_table; flag < gp_flag_table + gp_flag_count; flag++) {
        char name[GP_VARIABLE_MAX];
        struct gp_text value = {0};
        gp_value_print(&value, flags, flag);
        cli_line("%-40s %-14s %s", flag->name, value.length ? gp_text_string(&value) : "(none)",
                 origin_of(name, flags, flag));
        printf("    %s\n", flag->help);
        gp_text_destroy(&value);
    }
    fputs("\n" CLI_ABOUT_FLAGS, stdout);
}

static json_t *describe(const struct gp_flags *flags, const struct gp_flag *flag)
{
    char name[GP_VARIABLE_MAX];
    struct gp_text value = {0}, accepted = {0};

    gp_value_print_json(&value, flags, flag);
    gp_value_describe(&accepted, flag);
    json_t *entry =
        json_pack("{s:o, s:s, s:s, s:s, s:s, s:b}", "value",
                  json_loads(gp_text_string(&value), JSON_DECODE_ANY, NULL), "source",
                  origin_of(name, flags, flag), "default", flag->fallback, "accepts",
                  gp_text_string(&accepted), "help", flag->help, "paddle", flag->paddle);
    gp_text_destroy(&value);
    gp_text_destroy(&accepted);
    return entry;
}

static void print_json(const struct gp_flags *flags)
{
    json_t *all = json_object();
    for (size_t i = 0; i < gp_flag_count; i++)
        json_object_set_new(all, gp_flag_table[i].name, describe(flags, &gp_flag_table[i]));
    cli_print_json(stdout, json_pack("{s:o}", "flags", all));
}

static void print_markdown(void)
{
    puts("| flag | default | meaning | left to Paddle |\n| --- | --- | --- | --- |");
    for (const struct gp_flag *flag = gp_flag_table; flag < gp_flag_table + gp_flag_count; flag++) {
        printf("| `%s` | %s | %s", flag->name, *flag->fallback ? flag->fallback : "none",
               flag->help);
        for (size_t i = 0; flag->choices && flag->choices[i]; i++)
            printf("%s `%s`", i ? "," : ":", flag->choices[i]);
        printf(" | %s |\n", flag->paddle ? "yes" : "");
    }
}

static int list_flags(struct cli_request *request)
{
    cli_read_flags(request);
    if (request->given[CLI_MARKDOWN])
        print_markdown();
    else if (request->given[CLI_JSON])
        print_json(&request->flags);
    else
        print_text(&request->flags);
    return CLI_CLEAN;
}

const struct cli_verb cli_flags = {
    .name = "flags",
    .summary = "list the flags, their values and where each came from",
    .options = CLI_TAKES(CLI_SET) | CLI_TAKES(CLI_JSON) | CLI_TAKES(CLI_MARKDOWN),
    .details = "Shows every flag as a job started from this environment would read it.\n",
    .examples = "  FLAGS_gpu_memory_limit_mb=10GB growpool flags\n",
    .run = list_flags,
};
