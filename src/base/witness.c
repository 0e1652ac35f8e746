#include "base/witness.h"

#include "base/segment.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define VARIABLE "GROWPOOL_WITNESS"

/* A `run` inside a `run` puts its name before the outer one's, and a process signs them all. */
struct gp_witness *gp_witness_create(void)
{
    struct gp_segment_name name;
    struct gp_witness *witness = gp_segment_create(sizeof *witness, &name);
    const char *outer = getenv(VARIABLE);
    char *names;

    if (!witness ||
        asprintf(&names, "%" PRIx64 ":%" PRIx64 ",%s", name.id, name.nonce, outer ? outer : "") < 0)
        return NULL;
    int failed = setenv(VARIABLE, names, 1);
    free(names);
    return failed ? NULL : witness;
}

void gp_witness_sign(bool with_cache, bool with_paddle_pool)
{
    for (char *at = getenv(VARIABLE); at && *at; at++) {
        struct gp_segment_name name = {.id = strtoll(at, &at, 16)};
        if (*at != ':')
            return;
        name.nonce = strtoull(at + 1, &at, 16);
        if (*at != ',')
            return;

        struct gp_witness *witness = gp_segment_attach(name, sizeof *witness);
        if (witness) {
            witness->processes++;
            witness->with_cache += with_cache;
            witness->with_paddle_pool += with_paddle_pool;
            gp_segment_detach(witness);
        }
    }
}
