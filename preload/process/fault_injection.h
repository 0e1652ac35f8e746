/* fail_nth and fail_probability: refusing requests on purpose. */
#pragma once

#include "process/state.h"

bool gp_fault_draw(void);

/* Counts one request of the job's, on any route, and says whether the flags make it fail. */
static inline bool gp_fault_is_injected(void)
{
    return GP_UNLIKELY(gp_shim_flags->fail_nth > 0 || gp_shim_flags->fail_probability > 0) &&
           gp_fault_draw();
}
