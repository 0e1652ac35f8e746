/* The one guard against thread cancellation. */
#pragma once

#include <errno.h>
#include <pthread.h>

struct gp_cancel_guard {
    int state, error;
};

static inline struct gp_cancel_guard gp_cancel_guard_begin(void)
{
    struct gp_cancel_guard guard = {.error = errno};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &guard.state);
    return guard;
}

static inline void gp_cancel_guard_end(const struct gp_cancel_guard *guard)
{
    pthread_setcancelstate(guard->state, NULL);
    errno = guard->error;
}

/*
 * Turns cancellation off until the end of the enclosing block, and then restores errno. A thread
 * that was cancelled inside the shim would keep its locks for ever. So code that can block or do
 * I/O under a lock, or with a context reference, runs under this guard.
 */
#define GP_CANCEL_GUARD()                                                                          \
    __attribute__((cleanup(gp_cancel_guard_end), unused))                                          \
    const struct gp_cancel_guard cancel_guard = gp_cancel_guard_begin()
