/*
 * libunwind is fast, because each thread remembers the layout of the frames that it has seen. It
 * never forgets one, and would read wild memory if other code came to that address; so it is used
 * only while the loader says that none has. Otherwise glibc's unwinder does the work.
 */
#include "tracing/unwind.h"

#include "base/message.h"
#include "driver/lookup.h"
#include "tracing/modules.h"
#include "tracing/python.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <stdatomic.h>

#define LIBRARY "libunwind.so.8"

typedef int unwinder(void **frames, int most);
typedef void cache_flush_function(void *address_space, uintptr_t from, uintptr_t to);

static unwinder *_Atomic fast;
static cache_flush_function *_Atomic flush_cache;
static void **_Atomic address_space;

/*
 * It is opened privately. It also exports _Unwind_*, and in the global scope those would come
 * before libgcc's, and break C++ exceptions.
 */
static void open_library(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL), *frame;
    unwinder *found = NULL;

    if (library) {
        flush_cache = (cache_flush_function *)gp_next_dlsym()(library, "_Ux86_64_flush_cache");
        address_space = gp_next_dlsym()(library, "_ULx86_64_local_addr_space");
        found = flush_cache && address_space ? gp_next_dlsym()(library, "unw_backtrace") : NULL;
    }
    if (!found)
        GP_SAY_ONCE("there is no " LIBRARY ", so trace_stacks uses glibc's slower unwinder");
    dlerror();
    backtrace(&frame, 1); /* its first use opens a library too */
    fast = found ? found : backtrace;
}

static bool may_be_fast(uint64_t generation)
{
    static _Thread_local uint64_t remembered;

    if (!remembered && generation > 1 && fast != backtrace)
        atomic_load (&flush_cache)(*address_space, 0, 0); /* what all threads share */
    remembered = remembered ? remembered : generation;
    return remembered == generation;
}

void gp_unwind(struct gp_unwound *out)
{
    if (!fast)
        open_library();
    /* Whoever has the loader's lock may be waiting for the GIL, in a callback from ctypes. */
    bool may_ask_loader = !gp_python_holds_gil();
    out->generation = gp_modules_generation(may_ask_loader);
    out->count = (may_ask_loader && may_be_fast(out->generation) ? fast : backtrace)(out->frames,
                                                                                     GP_MAX_FRAMES);
}
