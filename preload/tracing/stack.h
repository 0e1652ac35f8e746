/*
 * The calling thread's stack, for trace_stacks and track_tensors. A hook records it before it takes
 * any lock, since unwinding takes the loader's lock and must not block other threads.
 */
#pragma once

#include "tracing/stack_table.h"

extern bool gp_stacks_wanted;
/* Of the thread's latest request, or NULL. */
extern _Thread_local const struct gp_known_stack *gp_stack_noted;
/* The thread has asked for a block. Whoever reads this clears it. */
extern _Thread_local bool gp_thread_has_allocated;

/* The autograd node that the thread is running, unless `caller` is NULL; see hooks/autograd.c. */
struct gp_backward {
    const char *node;                    /* its class's mangled name */
    const struct gp_known_stack *caller; /* of backward */
    uint64_t callers_python;             /* gp_python_hash() at that call */
    bool is_callers_thread;
};

extern _Thread_local struct gp_backward gp_thread_backward;

/* With Python's frames, the native ones are left out unless `needs_native`. May give NULL. */
const struct gp_known_stack *gp_stack_capture(bool needs_native);

/* For a request of a block. Call only while the shim is active. */
static inline void gp_stack_note(void)
{
    gp_thread_has_allocated = true;
    if (GP_UNLIKELY(gp_stacks_wanted))
        gp_stack_noted = gp_stack_capture(gp_stacks_are_traced);
}
