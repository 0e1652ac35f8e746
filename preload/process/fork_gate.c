#include "process/fork_gate.h"

#include "base/clock.h"

#include <pthread.h>
#include <stdbool.h>

#define OPEN_GATE PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP

/* Those who enter hold it for reading, and a fork for writing. */
static pthread_rwlock_t gate = OPEN_GATE;
/* This thread then passes freely: another library's fork handler may allocate. */
static _Thread_local bool has_shut_gate;

/* The wait is bounded, since whoever is inside may be waiting for the thread that forks. */
static void before_fork(void)
{
    struct timespec deadline = gp_timespec(gp_clock_ns(CLOCK_REALTIME) + GP_NS_PER_S);
    has_shut_gate = pthread_rwlock_timedwrlock(&gate, &deadline) == 0;
}

static void after_fork_in_parent(void)
{
    if (has_shut_gate)
        pthread_rwlock_unlock(&gate);
    has_shut_gate = false;
}

/* The lock knows its holders by thread ids that the child does not have. */
static void after_fork_in_child(void)
{
    gate = (pthread_rwlock_t)OPEN_GATE;
    has_shut_gate = false;
}

/* The last handler added runs first. So ours, added late, waits before malloc's locks are taken. */
static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

void gp_fork_gate_enter(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_forks);
    if (!has_shut_gate)
        pthread_rwlock_rdlock(&gate);
}

void gp_fork_gate_leave(void)
{
    if (!has_shut_gate)
        pthread_rwlock_unlock(&gate);
}
