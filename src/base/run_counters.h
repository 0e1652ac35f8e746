/* How `run` and `doctor` learn whether the shim saw a job allocate, in any of its processes. */
#pragma once

#include "base/base.h"

#include <stdatomic.h>

struct gp_run_counters {
    atomic_uint processes; /* that reached their first allocation */
    atomic_uint with_cache;
    atomic_uint with_paddle, with_paddle_pool;
    _Atomic uint64_t paddle_lacks; /* flags that are set for it, by their place in the table */
};

/* Creates shared counters, and names them in the environment for children. NULL on failure. */
struct gp_run_counters *gp_run_counters_create(void);
/* Adds this process to the counters that its environment names, if any. */
void gp_run_counters_add(bool with_cache, bool with_paddle, bool with_paddle_pool,
                         uint64_t paddle_lacks);
