/* Sleeping on a word until another thread of the process wakes us. Neither call can be cancelled.
 */
#pragma once

#include "base/clock.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Sleeps if the word is `expected`, and may end early. False once the deadline has passed; 0 is
 * none. */
static inline bool gp_futex_wait(atomic_uint *word, unsigned expected, uint64_t deadline_ns)
{
    struct timespec deadline = gp_timespec(deadline_ns);
    int saved = errno;
    bool is_late = syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected,
                           deadline_ns ? &deadline : NULL, NULL, FUTEX_BITSET_MATCH_ANY) != 0 &&
                   errno == ETIMEDOUT;

    errno = saved;
    return !is_late;
}

static inline void gp_futex_wake(atomic_uint *word, int threads)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, threads);
}
