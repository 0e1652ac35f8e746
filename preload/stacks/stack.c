#include "stack.h"

#include "base/map.h"
#include "loader.h"
#include "modules.h"
#include "python.h"
#include "shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdlib.h>

#define UNWINDER "libunwind.so.8"

#define MOST_FRAMES 256
/* Of all descriptions. Code that makes up new stacks for ever must not take the host's memory. */
#define MOST_BYTES (256 * GP_MIB)

bool gp_stacks_wanted;
_Thread_local struct gp_definition *gp_stack_noted;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct gp_map known; /* by a hash of the frames, which is too long to collide */
static atomic_size_t bytes_known;

typedef int unwinder(void **frames, int most);

/*
 * libunwind is opened privately. It also exports _Unwind_*, and in the global scope those would
 * come before libgcc's, and break C++ exceptions.
 */
static unwinder *find_unwinder(void)
{
    static unwinder *_Atomic found;

    if (found)
        return found;
    void *library = dlopen(UNWINDER, RTLD_NOW | RTLD_LOCAL);
    unwinder *unwind = library ? gp_next_dlsym()(library, "unw_backtrace") : NULL;
    if (!unwind)
        GP_SAY_ONCE("there is no " UNWINDER ", so trace_stacks uses glibc's slower unwinder");
    dlerror();
    found = unwind ? unwind : backtrace;
    return found;
}

static struct gp_definition *describe(void *const *frames, int count, bool with_python)
{
    struct gp_definition *stack = calloc(1, sizeof *stack + count * sizeof(struct gp_definition *));
    struct gp_text members = {0};
    const char *separator = "";
    if (!stack)
        return NULL;

    gp_text_put(&members, ",\"native\":[");
    for (int i = 0; i < count; i++) {
        uint64_t offset;
        /* The byte before a return address is in the call. */
        struct gp_definition *module = gp_module_at((uintptr_t)frames[i] - 1, &offset);
        if (!module)
            continue;
        stack->needs[stack->need_count++] = module;
        gp_text_put(&members, separator);
        gp_text_number(&members, "[", module->id);
        gp_text_address(&members, ",", offset);
        gp_text_put(&members, "]");
        separator = ",";
    }
    gp_text_put(&members, "]");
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

/* Returns the stack with that hash. Unless it is `fresh`, which may be NULL, that is freed. */
static struct gp_definition *intern(uint64_t hash, struct gp_definition *fresh)
{
    pthread_mutex_lock(&lock);
    struct gp_definition *stack = gp_map_get(&known, hash);
    if (!stack && fresh && gp_map_reserve(&known)) {
        gp_map_add(&known, hash, stack = fresh);
        stack->id = known.count;
    }
    pthread_mutex_unlock(&lock);
    if (fresh && fresh != stack) {
        free(fresh->members);
        free(fresh);
    }
    return stack;
}

void gp_stack_capture(void)
{
    bool with_python = gp_shim_flags.stacks == GP_STACKS_PYTHON;
    void *frames[MOST_FRAMES];
    int saved_errno = errno, cancellable;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
    int count = find_unwinder()(frames, MOST_FRAMES);
    /* Once a library is unloaded, its addresses may be another's. */
    uint64_t hash = gp_hash_on(gp_modules_unloaded(), with_python ? gp_python_hash() : 0);
    for (int i = 0; i < count; i++)
        hash = gp_hash_on(hash, (uintptr_t)frames[i]);

    gp_stack_noted = intern(hash, NULL);
    if (!gp_stack_noted && bytes_known < MOST_BYTES)
        gp_stack_noted = intern(hash, describe(frames, count, with_python));
    else if (!gp_stack_noted)
        GP_SAY_ONCE("the job's distinct stacks take %s; new ones are left out",
                    GP_HUMAN(MOST_BYTES));
    pthread_setcancelstate(cancellable, NULL);
    errno = saved_errno;
}
