/*
 * The time that a thread spends in the driver. Its next event in the trace takes what has gathered.
 */
#pragma once

#include "base/clock.h"

#include <stdbool.h>

extern bool gp_stopwatch_runs;
/* In calls that get or give memory, and in waiting for the GPU. */
extern _Thread_local uint64_t gp_driver_ns, gp_wait_ns;

static inline uint64_t gp_stopwatch_start(void)
{
    return gp_stopwatch_runs ? gp_now_ns() : 0;
}

static inline void gp_stopwatch_stop(uint64_t start, uint64_t *total)
{
    if (start)
        *total += gp_now_ns() - start;
}
