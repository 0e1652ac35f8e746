/*
 * Call stacks for trace_stacks. A hook records its stack before it takes any lock, since unwinding
 * takes the loader's lock and must not block other threads. Each distinct stack is described once,
 * and kept until the process ends.
 */
#pragma once

#include "trace/event.h"

extern bool gp_stacks_wanted;
/* Of the thread's latest request, or NULL. */
extern _Thread_local struct gp_definition *gp_stack_noted;

void gp_stack_capture(void);

/* Call only while the shim is active. */
static inline void gp_stack_note(void)
{
    if (GP_UNLIKELY(gp_stacks_wanted))
        gp_stack_capture();
}
