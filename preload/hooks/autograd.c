/*
 * PyTorch runs backward on threads of its own, which have no Python frames. Two of its engine's
 * calls tie their tensors to the job's code: the first is made once for each backward, by the
 * thread that called it, and the second for each node. Both name the same GraphTask.
 */
#include "base/lock.h"
#include "process/interposed.h"
#include "process/pytorch.h"
#include "process/state.h"
#include "tracing/python.h"
#include "tracing/stack.h"

#define ENGINE               "_ZN5torch8autograd6Engine"
#define COMPUTE_DEPENDENCIES ENGINE "20compute_dependenciesEPNS0_4NodeERNS0_9GraphTaskEm"
#define EVALUATE_FUNCTION                                                                          \
    ENGINE                                                                                         \
    "17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBufferERKS2_"      \
    "INS0_10ReadyQueueEE"

#define MAX_TASKS 64

/* A shared_ptr starts with its pointer. */
typedef void dependencies_function(void *engine, void *root, void *task, uint64_t least_number);
typedef void evaluate_function(void *engine, void **task, void *node, void *inputs, void *queue);

dependencies_function gp_autograd_compute_dependencies __asm__(COMPUTE_DEPENDENCIES);
evaluate_function gp_autograd_evaluate __asm__(EVALUATE_FUNCTION);

/* No call tells us that a backward is over, so the least recently used entry makes way. */
static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
static struct entry {
    const void *task;
    pthread_t thread;
    struct gp_backward backward;
    uint64_t last_use;
} entries[MAX_TASKS];
static uint64_t uses;

static bool is_wanted(void)
{
    return gp_shim_active() && gp_stacks_wanted && gp_shim_flags->stacks == GP_STACKS_PYTHON;
}

/* With the lock held: the task's entry, or else the one to replace. */
static struct entry *entry_for(const void *task)
{
    struct entry *oldest = entries;

    for (struct entry *entry = entries; entry < entries + MAX_TASKS; entry++) {
        if (entry->task == task)
            return entry;
        oldest = entry->last_use < oldest->last_use ? entry : oldest;
    }
    return oldest;
}

static void remember_caller(const void *task)
{
    /* A node that threw under this same line would be put on top of its stack, at every retry. */
    if (gp_thread_backward.is_callers_thread && gp_thread_backward.caller &&
        gp_thread_backward.callers_python == gp_python_hash())
        gp_thread_backward = (struct gp_backward){0};

    const struct gp_known_stack *stack = gp_stack_capture(false);
    struct gp_backward backward = {0};

    /* Without Python, a node's native frames name it. */
    if (stack && stack->python_count > 0)
        backward = (struct gp_backward){.caller = stack, .callers_python = gp_python_hash()};
    gp_lock(&lock);
    *entry_for(task) = (struct entry){task, pthread_self(), backward, ++uses};
    gp_unlock(&lock);
}

static struct gp_backward recall_caller(const void *task, const void *node)
{
    struct gp_backward backward = {0};

    gp_lock(&lock);
    struct entry *entry = entry_for(task);
    if (entry->task == task) {
        entry->last_use = ++uses;
        backward = entry->backward;
        backward.is_callers_thread = pthread_equal(entry->thread, pthread_self());
    }
    gp_unlock(&lock);
    backward.node = gp_class_name(node);
    return backward;
}

void gp_autograd_compute_dependencies(void *engine, void *root, void *task, uint64_t least_number)
{
    static struct gp_interposed hook = {.symbol = COMPUTE_DEPENDENCIES};
    dependencies_function *forward = gp_interposed_find(&hook, __builtin_return_address(0));

    if (is_wanted())
        remember_caller(task);
    forward(engine, root, task, least_number);
}

void gp_autograd_evaluate(void *engine, void **task, void *node, void *inputs, void *queue)
{
    static struct gp_interposed hook = {.symbol = EVALUATE_FUNCTION};
    evaluate_function *forward = gp_interposed_find(&hook, __builtin_return_address(0));

    if (!is_wanted()) {
        forward(engine, task, node, inputs, queue);
        return;
    }
    /* An exception skips the last line. tracing/stack.c allows for that. */
    struct gp_backward outer = gp_thread_backward;
    gp_thread_backward = recall_caller(*task, node);
    forward(engine, task, node, inputs, queue);
    gp_thread_backward = outer;
}
