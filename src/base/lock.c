#include "base/lock.h"

#include "base/cancel.h"
#include "base/futex.h"

#define BACKOFF_TRIES 8
#define SPIN_NS       2000  /* of a lone waiter */
#define SLEEP_NS      10000 /* for each of several */

static bool sleep_until_taken(struct gp_lock *lock, uint64_t deadline_ns)
{
    while (atomic_exchange(&lock->state, GP_LOCKED_WITH_SLEEPERS) != GP_UNLOCKED)
        if (!gp_futex_wait(&lock->state, GP_LOCKED_WITH_SLEEPERS, deadline_ns))
            return false;
    return true;
}

void gp_lock_wake(struct gp_lock *lock)
{
    gp_futex_wake(&lock->state, 1);
}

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
        is_taken = gp_lock_if_free(lock);
    }
    if (!is_taken)
        sleep_until_taken(lock, 0);
    lock->waiters--;
}

bool gp_lock_within(struct gp_lock *lock, unsigned seconds)
{
    if (!sleep_until_taken(lock, gp_now_ns() + seconds * GP_NS_PER_S))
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
