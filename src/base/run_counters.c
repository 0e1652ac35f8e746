#include "base/run_counters.h"

#include "base/shm.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define VARIABLE "GROWPOOL_WITNESS"

/* A nested `run` prepends its counters to the list, and a process increments them all. */
struct gp_run_counters *gp_run_counters_create(void)
{
    struct gp_shm_name name;
    struct gp_run_counters *counters = gp_shm_create(sizeof *counters, &name);
    const char *outer = getenv(VARIABLE);
    char *names;

    if (!counters ||
        asprintf(&names, "%" PRIx64 ":%" PRIx64 ",%s", name.id, name.nonce, outer ? outer : "") < 0)
        return NULL;
    int failed = setenv(VARIABLE, names, 1);
    free(names);
    return failed ? NULL : counters;
}

void gp_run_counters_add(bool with_cache, bool with_paddle, bool with_paddle_pool,
                         uint64_t paddle_lacks)
{
    for (char *at = getenv(VARIABLE); at && *at; at++) {
        struct gp_shm_name name = {.id = strtoll(at, &at, 16)};
        if (*at != ':')
            return;
        name.nonce = strtoull(at + 1, &at, 16);
        if (*at != ',')
            return;

        struct gp_run_counters *counters = gp_shm_attach(name, sizeof *counters);
        if (counters) {
            counters->processes++;
            counters->with_cache += with_cache;
            counters->with_paddle += with_paddle;
            counters->with_paddle_pool += with_paddle_pool;
            counters->paddle_lacks |= paddle_lacks;
            gp_shm_detach(counters);
        }
    }
}
