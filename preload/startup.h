/* The shim's life in a process: its start at the first allocation, exit, and fork. */
#pragma once

#include "process/state.h"

void gp_startup_run(void);

/*
 * Reads the flags and opens the trace, once; a bad flag ends the process. Returns whether the shim
 * is active. Call with no lock held.
 */
static inline bool gp_startup(void)
{
    if (GP_UNLIKELY(gp_shim_state == GP_SHIM_DORMANT))
        gp_startup_run();
    return gp_shim_active();
}

/* Before the first allocation, these follow the environment as that is now. */
bool gp_startup_is_compact(void);
uint64_t gp_startup_spill(void);
/* NULL if the flags are bad, or the shim is off. Pass the result to gp_startup_put_flags(). */
const struct gp_flags *gp_startup_get_flags(void);
void gp_startup_put_flags(const struct gp_flags *given);
