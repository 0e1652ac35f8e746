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
#include <errno.h>
#include <execinfo.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LIBRARY "libunwind.so.8"
#define PAGE    4096 /* the smallest that there is */

/* libunwind's symbols have the architecture in their names. */
#ifdef __aarch64__
#define ARCH "aarch64"
#else
#define ARCH "x86_64"
#endif

typedef int unwinder(void **frames, int most);
typedef void cache_flush_function(void *address_space, uintptr_t from, uintptr_t to);

/* The start of libunwind's unw_accessors_t. */
struct accessors {
    void *find_proc_info, *put_unwind_info, *get_dyn_info_list_addr;
    int (*_Atomic access_mem)(void *space, uintptr_t addr, uintptr_t *word, int writes,
                              void *cursor);
};
typedef struct accessors *accessors_function(void *address_space);

static unwinder *_Atomic fast;
static cache_flush_function *_Atomic flush_cache;
static void **_Atomic address_space;

/* What is known to be readable while this thread takes a stack. */
static _Thread_local struct readable {
    uintptr_t stack_top; /* the frame of gp_unwind(), and so all of the stack that is below it */
    uintptr_t pages[8];  /* by their number's remainder */
} readable;

static bool is_readable(uintptr_t addr)
{
    uintptr_t page = addr / PAGE, *known = &readable.pages[page % GP_COUNT(readable.pages)];

    if (page == 0)
        return false;
    if (*known == page ||
        (addr >= (uintptr_t)__builtin_frame_address(0) && addr < readable.stack_top))
        return true;

    /* The kernel reads the signal set before it rejects the operation, -1, with EINVAL. */
    int saved = errno;
    if (syscall(SYS_rt_sigprocmask, -1, page * PAGE, NULL, sizeof(uint64_t)) != 0 &&
        errno == EINVAL)
        *known = page;
    errno = saved;
    return *known == page;
}

/*
 * libunwind's own accessor tests an address by writing it to a pipe that it keeps. If the job had
 * closed that pipe, it would read, write and close whichever files have those numbers now.
 */
__attribute__((no_sanitize("address", "thread"))) static int
access_word(void *space, uintptr_t addr, uintptr_t *word, int writes, void *cursor)
{
    typedef uintptr_t __attribute__((aligned(1))) unaligned_word;
    unaligned_word *there = (unaligned_word *)addr; /* NOLINT(performance-no-int-to-ptr) */

    (void)space, (void)cursor;
    if (writes)
        *there = *word;
    else if (is_readable(addr) && is_readable(addr + sizeof *word - 1))
        *word = *there;
    else
        return -1;
    return 0;
}

/*
 * libunwind is opened with RTLD_LOCAL: it exports _Unwind_*, which in the global scope would
 * override libgcc's and break C++ exceptions.
 */
static void open_library(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL), *frame;
    unwinder *found = NULL;

    if (library) {
        flush_cache = (cache_flush_function *)gp_next_dlsym()(library, "_U" ARCH "_flush_cache");
        address_space = gp_next_dlsym()(library, "_UL" ARCH "_local_addr_space");
        accessors_function *accessors_of = gp_next_dlsym()(library, "_U" ARCH "_get_accessors");
        if (flush_cache && address_space && accessors_of) {
            accessors_of(*address_space)->access_mem = access_word;
            found = gp_next_dlsym()(library, "unw_backtrace");
        }
    }
    if (!found)
        GP_SAY_ONCE("there is no " LIBRARY ", so call stacks use glibc's slower unwinder");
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
    static atomic_flag is_opening = ATOMIC_FLAG_INIT;

    /* Until the first thread has set libunwind up, others use glibc's unwinder. */
    if (!fast && !atomic_flag_test_and_set(&is_opening))
        open_library();
    /* Whoever has the loader's lock may be waiting for the GIL, in a callback from ctypes. */
    bool may_ask_loader = !gp_python_holds_gil();
    out->generation = gp_modules_generation(may_ask_loader);
    readable.stack_top = (uintptr_t)__builtin_frame_address(0);
    out->count = (may_ask_loader && fast && may_be_fast(out->generation) ? fast : backtrace)(
        out->frames, GP_MAX_FRAMES);
    readable = (struct readable){0};
}
