#include "base/pattern.h"

#include "base/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Expands the {VAR} at `at`, and returns its last character, or NULL. */
static const char *expand_variable(struct gp_text *out, const char *at)
{
    const char *close = strchr(at, '}');
    if (*at != '{' || !close || close == at + 1)
        return NULL;
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)(close - at - 1), at + 1);
    const char *value = getenv(name);
    gp_text_put(out, value ? value : "");
    return close;
}

/* False, leaving `out` incomplete, if the pattern is not valid. */
static bool expand(struct gp_text *out, const char *pattern)
{
    char host[GP_HOST_MAX];

    for (const char *at = pattern; *at; at++) {
        if (*at != '%' || *++at == '%')
            gp_text_bytes(out, at, 1);
        else if (*at == 'p')
            gp_text_decimal(out, getpid());
        else if (*at == 'h')
            gp_text_put(out, gp_process_host(host));
        else if (*at == 'r')
            gp_text_decimal(out, gp_process_rank() < 0 ? 0 : gp_process_rank());
        else if (*at != 'q' || !(at = expand_variable(out, at + 1)))
            return false;
    }
    return true;
}

bool gp_pattern_is_valid(const char *pattern)
{
    struct gp_text scratch = {0};
    bool valid = expand(&scratch, pattern);
    gp_text_destroy(&scratch);
    return valid;
}

void gp_pattern_path(struct gp_text *out, const char *pattern)
{
    expand(out, pattern);
    char *folder = *gp_text_string(out) == '/' ? NULL : getcwd(NULL, 0);
    if (!folder)
        return;
    out->length = 0;
    gp_text_put(out, folder);
    gp_text_put(out, folder[1] ? "/" : "");
    expand(out, pattern);
    free(folder);
}
