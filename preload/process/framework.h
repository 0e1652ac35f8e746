/* Which frameworks are loaded, and whether their own cache is switched on. */
#pragma once

#include "process/pytorch.h"
#include "trace/event.h"

struct gp_frameworks {
    const char *caching_framework; /* one that calls cudaFree only to flush its cache; or NULL */
    enum gp_cache cache;           /* one whose cache hides its tensors from us */
    unsigned caches;               /* all such, a bit for each */
    struct gp_pytorch pytorch;
    bool paddle, paddle_pool;
    const char *paddle_library; /* the loader's own string */
    bool runtime;               /* CUDA's shared runtime */
};

/* Cheap when no library has been loaded since this thread last asked. Call with no lock held. */
struct gp_frameworks gp_frameworks_find(void);

/* At start-up. `sets_max_idle`: the user left max_idle_mb for the shim to choose. */
void gp_frameworks_note(struct gp_frameworks found, bool sets_max_idle);
/*
 * A job may load its framework after its first allocation, so we look again when it takes more
 * memory, if a library has been loaded. True if one has come since start-up that calls for
 * max_idle_mb=0. Call with no lock held.
 */
bool gp_frameworks_rescan(void);
/* The cache that was last found. */
enum gp_cache gp_frameworks_cache(void);
