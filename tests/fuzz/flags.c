/* Each line is a --set, and the whole is FLAGS_JSON. Whatever is taken must print as itself. */
#include "fuzz.h"

#include "flags/value.h"

#include <stdio.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct gp_flags flags, again;
    char *text = text_of(data, size), *rest = text;
    struct gp_error error;

    gp_flags_init(&flags);
    char *variable;
    must(asprintf(&variable, "FLAGS_JSON=%s", text) > 0);
    putenv(variable); /* setenv() would keep each value for ever */
    gp_flags_read_environment(&flags, GP_PEEK, &error);
    for (const char *line; (line = strsep(&rest, "\n"));)
        gp_flags_assign(&flags, line, &error);
    for (const struct gp_flag *flag = gp_flag_table; flag < gp_flag_table + gp_flag_count; flag++) {
        struct gp_text printed = {0};
        gp_value_print(&printed, &flags, flag);
        must(gp_value_parse(&again, flag, gp_text_string(&printed)) &&
             gp_value_equal(&flags, &again, flag));
        gp_text_destroy(&printed);
    }
    must(gp_flags_budget(&flags, 0, 80 * GP_GIB) > 0);
    unsetenv("FLAGS_JSON");
    free(variable);
    free(text);
    return 0;
}
