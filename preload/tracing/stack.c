#include "tracing/stack.h"

#include "base/cancel.h"
#include "process/fork_gate.h"
#include "process/state.h"
#include "tracing/python.h"

#include <pthread.h>

/* Free stack space that a thread needs for us to unwind it. */
#define ROOM_NEEDED (32 * GP_KIB)

bool gp_stacks_wanted;
_Thread_local const struct gp_known_stack *gp_stack_noted;
_Thread_local bool gp_thread_has_allocated;
_Thread_local struct gp_backward gp_thread_backward;

/* A fiber's stack has bounds that we cannot know, and is taken to have room. */
static bool has_room(void)
{
    static _Thread_local void *bottom;
    static _Thread_local bool asked;
    pthread_attr_t attributes;
    size_t size;

    if (!asked && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &bottom, &size);
        pthread_attr_destroy(&attributes);
    }
    asked = true;
    return (uintptr_t)__builtin_frame_address(0) - (uintptr_t)bottom >= ROOM_NEEDED;
}

/*
 * On the thread that called backward, Python's frames have that call already. They are the caller's
 * own while a node runs, so other frames are a Python hook's, or come after a node threw an
 * exception.
 */
static void add_backward(struct gp_raw_stack *raw)
{
    struct gp_backward backward = gp_thread_backward;

    if (!backward.caller || (backward.is_callers_thread && raw->python != backward.callers_python))
        return;
    raw->node = backward.node;
    raw->caller = backward.caller;
    raw->python = backward.is_callers_thread ? 0 : raw->python;
}

/* Not inlined: its large frame must not be pushed until has_room() has passed. */
__attribute__((noinline)) static const struct gp_known_stack *capture(bool needs_native)
{
    struct gp_unwound native;
    struct gp_raw_stack raw = {
        .python = gp_shim_flags->stacks != GP_STACKS_NATIVE ? gp_python_hash() : 0,
    };

    add_backward(&raw);
    if (needs_native || (!raw.python && !raw.caller)) {
        gp_unwind(&native);
        raw.native = &native;
    }
    return gp_stack_table_find(&raw);
}

const struct gp_known_stack *gp_stack_capture(bool needs_native)
{
    GP_CANCEL_GUARD();

    gp_fork_gate_enter();
    const struct gp_known_stack *stack = has_room() ? capture(needs_native) : NULL;
    gp_fork_gate_leave();
    return stack;
}
