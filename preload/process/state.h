/* State that is fixed at the process's first allocation. Only startup.c writes it. */
#pragma once

#include "base/clock.h"
#include "flags/flags.h"

enum gp_shim_state {
    GP_SHIM_DORMANT, /* the job has not allocated yet */
    GP_SHIM_ACTIVE,
    GP_SHIM_OFF, /* disabled, or in a child forked after CUDA began, where CUDA cannot work */
};

extern _Atomic enum gp_shim_state gp_shim_state;

/* These are constant once the shim is active. */
extern const struct gp_flags *gp_shim_flags;
extern const char *gp_shim_description; /* the JSON members that describe this process */
extern uint64_t gp_shim_origin_ns;      /* time 0 of traces and dumps */

/* Until it is, there is no pool, and hooks only forward. */
static inline bool gp_shim_active(void)
{
    return atomic_load_explicit(&gp_shim_state, memory_order_acquire) == GP_SHIM_ACTIVE;
}

static inline uint64_t gp_shim_now_ns(void)
{
    return gp_now_ns() - gp_shim_origin_ns;
}
