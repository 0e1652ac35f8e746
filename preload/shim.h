/*
 * The process's share of the shim: its flags and its trace, from the first allocation to exit.
 *
 * Locks, outermost first: the pin on context lifetimes, the context registry's, a GPU's, then any
 * one of the rest (captures, peers, exports, imports, the trace writer). No lock is held while
 * waiting for the GPU, except to make room for a request or to destroy a context.
 */
#pragma once

#include "flags/flags.h"
#include "trace/event.h"

enum gp_shim_state {
    GP_SHIM_DORMANT,
    GP_SHIM_ACTIVE,
    GP_SHIM_OFF, /* disabled, or in a child forked after CUDA began, where CUDA cannot work */
};

extern _Atomic enum gp_shim_state gp_shim_state;
/* Constant once the shim is active. */
extern struct gp_flags gp_shim_flags;

/* Until it is, there is no pool, and hooks only forward. */
static inline bool gp_shim_active(void)
{
    return atomic_load_explicit(&gp_shim_state, memory_order_acquire) == GP_SHIM_ACTIVE;
}

/* Reads the flags and opens the trace, once; a bad flag ends the process. Whether it is active. */
bool gp_shim_start(void);
/* A ledger's watcher, or NULL if there is no trace. */
void (*gp_shim_watcher(void))(struct gp_event *event);
/* Whether a framework's cache, loaded after the start, calls for max_idle_mb=0. Takes no lock. */
bool gp_shim_should_keep_nothing_idle(void);
