/*
 * The shim's mutexes. Each is released by the function that took it. Debug builds assert that a
 * thread takes them in the order of their ranks, and never holds two of one rank.
 *
 * They are futexes, taken inline. A cudaMalloc and its cudaFree take three, and libc's mutexes
 * would be a sixth of their instructions.
 */
#pragma once

#include "base/base.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>

enum gp_lock_rank {
    GP_RANK_STARTUP = -2,
    GP_RANK_DUMP,
    GP_RANK_GPU,  /* 0, so that a zeroed struct gp_gpu has a valid lock */
    GP_RANK_LEAF, /* all the others; no lock is taken under one of them */
};

enum {
    GP_UNLOCKED,
    GP_LOCKED,
    GP_LOCKED_WITH_SLEEPERS
};

struct gp_lock {
    atomic_uint state;
    enum gp_lock_rank rank;
    atomic_uint waiters;
};

// clang-format off
#define GP_LOCK_INITIALIZER(rank) {GP_UNLOCKED, rank, 0}
// clang-format on

#ifdef NDEBUG
#define gp_lock_note_taken(lock)    ((void)0)
#define gp_lock_note_released(lock) ((void)0)
#else
void gp_lock_note_taken(const struct gp_lock *lock);
void gp_lock_note_released(const struct gp_lock *lock);
/* For assertions about the calling thread. */
bool gp_lock_is_held(const struct gp_lock *lock);
bool gp_lock_may_take(enum gp_lock_rank rank);
#endif

/* For the functions below. */
void gp_lock_contended(struct gp_lock *lock);
void gp_lock_wake(struct gp_lock *lock);

static inline bool gp_lock_if_free(struct gp_lock *lock)
{
    unsigned expected = GP_UNLOCKED;
    return atomic_compare_exchange_strong_explicit(&lock->state, &expected, GP_LOCKED,
                                                   memory_order_acquire, memory_order_relaxed);
}

static inline void gp_lock(struct gp_lock *lock)
{
    assert(gp_lock_may_take(lock->rank));
    if (GP_UNLIKELY(!gp_lock_if_free(lock)))
        gp_lock_contended(lock);
    gp_lock_note_taken(lock);
}

static inline void gp_unlock(struct gp_lock *lock)
{
    gp_lock_note_released(lock);
    if (GP_UNLIKELY(atomic_exchange_explicit(&lock->state, GP_UNLOCKED, memory_order_release) !=
                    GP_LOCKED))
        gp_lock_wake(lock);
}

/*
 * False if the lock cannot be had in time. For code that runs at exit: a signal handler may have
 * called exit() on the very thread that holds the lock.
 */
bool gp_lock_within(struct gp_lock *lock, unsigned seconds);
