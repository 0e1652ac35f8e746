#include "base/lock.h"

#include "base/cancel.h"
#include "base/clock.h"

#define BACKOFF_TRIES 8
#define SPIN_NS       2000  /* of a lone waiter */
#define SLEEP_NS      10000 /* for each of several */

/*
 * Most holds last 0.1 us. Passing the lock on costs ten times that, in a wake-up call and in cache
 * misses on the pool. So waiters back off, and a thread makes many calls in each turn.
 */
void gp_lock_contended(struct gp_lock *lock)
{
    GP_CANCEL_GUARD();
    bool is_taken = false;

    lock->waiters++;
    for (int i = 0; i < BACKOFF_TRIES && !is_taken; i++) {
        uint64_t waiters = lock->waiters, deadline = gp_now_ns() + SPIN_NS;
        struct timespec pause = gp_timespec(gp_min(waiters, 32) * SLEEP_NS);
        if (waiters > 1)
            nanosleep(&pause, NULL);
        while (gp_now_ns() < deadline)
            continue;
        is_taken = pthread_mutex_trylock(&lock->mutex) == 0;
    }
    if (!is_taken)
        pthread_mutex_lock(&lock->mutex);
    lock->waiters--;
}

bool gp_lock_within(struct gp_lock *lock, unsigned seconds)
{
    struct timespec deadline = gp_timespec(gp_clock_ns(CLOCK_REALTIME) + seconds * GP_NS_PER_S);
    if (pthread_mutex_timedlock(&lock->mutex, &deadline) != 0)
        return false;
    gp_lock_note_taken(lock);
    return true;
}

#ifndef NDEBUG
/* The calling thread's locks, in the order in which it took them. */
static _Thread_local const struct gp_lock *held[8];
static _Thread_local size_t held_count;

void gp_lock_note_taken(const struct gp_lock *lock)
{
    assert(held_count < GP_COUNT(held));
    held[held_count++] = lock;
}

void gp_lock_note_released(const struct gp_lock *lock)
{
    assert(held_count > 0 && held[held_count - 1] == lock);
    held_count--;
}

bool gp_lock_is_held(const struct gp_lock *lock)
{
    for (size_t i = 0; i < held_count; i++)
        if (held[i] == lock)
            return true;
    return false;
}

bool gp_lock_may_take(enum gp_lock_rank rank)
{
    return held_count == 0 || held[held_count - 1]->rank < rank;
}
#endif
