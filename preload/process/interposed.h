/*
 * Finds the function that one of our exports stands in front of, in a framework's library. Neither
 * dlsym(RTLD_NEXT), which misses what Python has loaded privately, nor dlopen would do: they take
 * the lock under which constructors run, and we are called under the framework's allocator's lock.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define GP_INTERPOSED_CALLERS 32

/* Set `symbol`, and zero the rest. */
struct gp_interposed {
    const char *symbol;
    atomic_uint used;
    /* A process may have two copies of a framework, so each calling library has its own answer. */
    struct {
        uintptr_t start;
        _Atomic uintptr_t size; /* set last */
        void *function;
    } callers[GP_INTERPOSED_CALLERS];
};

void *gp_interposed_search(struct gp_interposed *hook, uintptr_t caller);

/* What the code at `caller` would have called without us; NULL if no library has the symbol. */
static inline void *gp_interposed_find(struct gp_interposed *hook, const void *caller)
{
    for (int i = 0; i < GP_INTERPOSED_CALLERS; i++) {
        uintptr_t size = hook->callers[i].size;
        if (size > 0 && (uintptr_t)caller - hook->callers[i].start < size)
            return hook->callers[i].function;
    }
    return gp_interposed_search(hook, (uintptr_t)caller);
}
