/* Which frameworks are loaded, and whether their own cache is switched on. */
#pragma once

#include "trace/event.h"

struct gp_frameworks {
    const char *flusher; /* one whose cudaFree means that it is flushing its cache, or NULL */
    enum gp_cache cache; /* one whose tensors we cannot see */
    bool paddle, paddle_pool;
    bool runtime; /* CUDA's shared runtime */
};

/* Cheap when no library has been loaded since this thread last asked. Call with no lock held. */
struct gp_frameworks gp_frameworks_find(void);
