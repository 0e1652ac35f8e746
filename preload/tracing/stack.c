#include "tracing/stack.h"

#include "base/cancel.h"
#include "base/emit.h"
#include "base/lock.h"
#include "base/map.h"
#include "process/fork_gate.h"
#include "process/state.h"
#include "tracing/modules.h"
#include "tracing/python.h"
#include "tracing/unwind.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

/* Free stack space that a thread needs for us to unwind it. */
#define ROOM_NEEDED (32 * GP_KIB)
/* For all stack descriptions, so that a job with ever new stacks cannot exhaust host memory. */
#define MAX_BYTES (256 * GP_MIB)

bool gp_stacks_wanted;
_Thread_local struct gp_definition *gp_stack_noted;

static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
static struct gp_map known; /* by a hash of the frames, which is too long to collide */
static atomic_size_t bytes_known;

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

static struct gp_definition *describe(void *const *frames, int count, bool with_python)
{
    struct gp_definition *stack = calloc(1, sizeof *stack + count * sizeof(struct gp_definition *));
    struct gp_text members = {0};
    if (!stack)
        return NULL;

    gp_emit_array(&members, "native");
    for (int i = 0; i < count; i++) {
        uint64_t offset;
        /* The byte before a return address is in the call. */
        struct gp_definition *module = gp_module_at((uintptr_t)frames[i] - 1, &offset);
        if (!module)
            continue;
        stack->needs[stack->need_count++] = module;
        gp_emit_array(&members, NULL);
        gp_emit_number(&members, NULL, module->id);
        gp_emit_address(&members, NULL, offset);
        gp_emit_array_end(&members);
    }
    gp_emit_array_end(&members);
    if (with_python)
        gp_python_describe(&members);

    stack->op = GP_OP_STACK;
    stack->members = members.failed ? NULL : strdup(gp_text_string(&members));
    bytes_known += members.length + count * sizeof(struct gp_definition *);
    gp_text_destroy(&members);
    if (stack->members)
        return stack;
    free(stack);
    return NULL;
}

/* Returns the known stack with that hash, else adds `fresh` (may be NULL). Frees it if unused. */
static struct gp_definition *intern(uint64_t hash, struct gp_definition *fresh)
{
    gp_lock(&lock);
    struct gp_definition *stack = gp_map_get(&known, hash);
    if (!stack && fresh && gp_map_reserve(&known)) {
        gp_map_add(&known, hash, stack = fresh);
        stack->id = known.count;
    }
    gp_unlock(&lock);
    if (fresh && fresh != stack) {
        free(fresh->members);
        free(fresh);
    }
    return stack;
}

/* Not inlined: its large frame must not be pushed until has_room() has passed. */
__attribute__((noinline)) static struct gp_definition *capture(bool with_python)
{
    struct gp_unwound native;

    gp_unwind(&native);
    uint64_t hash = gp_hash_combine(native.generation, with_python ? gp_python_hash() : 0);
    for (int i = 0; i < native.count; i++)
        hash = gp_hash_combine(hash, (uintptr_t)native.frames[i]);

    struct gp_definition *stack = intern(hash, NULL);
    if (!stack && bytes_known < MAX_BYTES)
        return intern(hash, describe(native.frames, native.count, with_python));
    if (!stack) {
        GP_SAY_ONCE("the job's distinct stacks take %s; new ones are left out",
                    GP_HUMAN(MAX_BYTES));
        gp_modules_mark_untracked();
    }
    return stack;
}

void gp_stack_capture(void)
{
    GP_CANCEL_GUARD();

    gp_fork_gate_enter();
    gp_stack_noted = has_room() ? capture(gp_shim_flags->stacks == GP_STACKS_PYTHON) : NULL;
    gp_fork_gate_leave();
}
