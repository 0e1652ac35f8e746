/* What every module shares: the status codes, units and a few small macros. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A function that fails has changed nothing, and has not written to its outputs. */
enum gp_status {
    GP_OK,
    GP_OVER_LIMIT,     /* the memory limit forbids it */
    GP_DEVICE_FULL,    /* the driver has no memory for it */
    GP_DEVICE_ERROR,   /* the driver failed for another reason */
    GP_INJECTED,       /* a failure that the flags asked for */
    GP_NO_HOST_MEMORY, /* no room for our own records */
    GP_POSTPONED,      /* the driver has yet to free chunks that we released; try again */
    GP_INVALID,        /* bad argument or input */
    GP_END,            /* a stream has no more items */
};

#define GP_KIB (UINT64_C(1) << 10)
#define GP_MIB (UINT64_C(1) << 20)
#define GP_GIB (UINT64_C(1) << 30)

/* Sizes stop at 8 PiB, so that sums cannot overflow and every JSON reader keeps them exact. */
#define GP_SIZE_MAX  (UINT64_C(1) << 53)
#define GP_UNLIMITED UINT64_MAX

#define GP_MAX_DEVICES 64

#define GP_COUNT(array)        (sizeof(array) / sizeof((array)[0]))
#define GP_PRINTF(spec, first) __attribute__((format(printf, spec, first)))
#define GP_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
/* Inlines all that a function calls: for the few that run at every allocation and free. */
#define GP_HOT __attribute__((flatten))

static inline uint64_t gp_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t gp_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* a - b, but not below 0. */
static inline uint64_t gp_excess(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

/* a * b, but not above GP_SIZE_MAX. */
static inline uint64_t gp_size_product(uint64_t a, uint64_t b)
{
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) ? GP_SIZE_MAX : gp_min(product, GP_SIZE_MAX);
}

/* `unit` is a power of two. */
static inline uint64_t gp_round_up(uint64_t size, uint64_t unit)
{
    return (size + unit - 1) & ~(unit - 1);
}

/* Whether more room would have helped. */
static inline bool gp_is_refusal(enum gp_status status)
{
    return status == GP_OVER_LIMIT || status == GP_DEVICE_FULL;
}
