/*
 * libunwind is fast because each thread caches the layout of the frames it has seen. That cache is
 * never invalidated, so after a dlclose it could read wild memory. We use libunwind only while no
 * module has been unloaded under the cache, and glibc's unwinder otherwise.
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
 * libunwind is opened with RTLD_LOCAL: it exports _Unwind_*, which in the global scope would
 * override libgcc's and break C++ exceptions.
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
        atomic_load (&flush_cache)(*address_space, 0, 0); /* the process-wide cache */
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
