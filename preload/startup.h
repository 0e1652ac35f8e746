/*
 * The process's share of the shim: its flags and its trace, from the first allocation to exit.
 *
 * Locks, outermost first: the pin on context lifetimes, the context registry's, a GPU's, then any
 * one of the rest (captures, peers, exports, imports, virtual handles, stacks, the trace writer).
 * The lock of the dump files is taken with no other held, and comes before a GPU's. No lock is held
 * while waiting for the GPU, except to make room for a request or to destroy a context.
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
/*
 * The members that describe this process in a trace or a dump, and the time since they were made.
 */
const char *gp_shim_process(void);
uint64_t gp_shim_now_ns(void);

/* The device's budget. Before the first allocation it goes by the environment as that is now. */
uint64_t gp_shim_budget(int device, uint64_t capacity);

/*
 * A job may load its framework after its first allocation, so we look again when it takes more
 * memory, with no lock held. True if one has come that calls for max_idle_mb=0.
 */
bool gp_shim_look_again(void);
/* As last seen. */
enum gp_cache gp_shim_cache(void);
