/* How `run` and `doctor` learn whether the shim saw a job allocate, in any of its processes. */
#pragma once

#include "base/base.h"

#include <stdatomic.h>

struct gp_run_counters {
    atomic_uint processes; /* that came to their first allocation */
    atomic_uint with_cache;
    atomic_uint with_paddle_pool;
};

/* Names a new witness in the environment, for children to inherit. NULL on failure. */
struct gp_run_counters *gp_run_counters_create(void);
/* Counts this process with the witness that its environment names, if there is one. */
void gp_run_counters_add(bool with_cache, bool with_paddle_pool);
