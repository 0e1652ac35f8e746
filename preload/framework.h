/* Which frameworks are loaded with their own cache switched on. */
#pragma once

#include <stdbool.h>

struct gp_frameworks {
    const char *cache; /* the name of one such framework, or NULL */
    bool paddle_pool;
};

/* Cheap when no library has been loaded since this thread last asked. Call with no lock held. */
struct gp_frameworks gp_frameworks_find(void);
