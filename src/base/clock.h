/* Clocks, in nanoseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#define GP_NS_PER_MS UINT64_C(1000000)
#define GP_NS_PER_S  UINT64_C(1000000000)

static inline uint64_t gp_clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * GP_NS_PER_S + now.tv_nsec;
}

static inline uint64_t gp_now_ns(void)
{
    return gp_clock_ns(CLOCK_MONOTONIC);
}

static inline struct timespec gp_timespec(uint64_t ns)
{
    return (struct timespec){(time_t)(ns / GP_NS_PER_S), (long)(ns % GP_NS_PER_S)};
}
