#include "process/callers.h"

#include "base/base.h"
#include "base/cancel.h"
#include "base/text.h"
#include "driver/lookup.h"
#include "process/elf_file.h"
#include "process/fork_gate.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <unwind.h>

#define MAX_FRAMES 16
#define MAX_CHAINS 8

/* A call pushes its return address, so that lies just below the callee's canonical frame address.
 */
#ifdef __x86_64__
#define CALL_PUSHES true
#else
#define CALL_PUSHES false
#endif

/* libgcc's. Every framework loads it, and the shim must not need it. */
static __typeof__(_Unwind_Backtrace) *_Atomic unwind; /* set last */
static __typeof__(_Unwind_GetIP) *_Atomic return_address_of;
static __typeof__(_Unwind_GetCFA) *_Atomic frame_address_of;
static __typeof__(_Unwind_GetRegionStart) *_Atomic function_of;

static _Atomic uintptr_t allocate, raw_alloc, raw_alloc_with_stream, set_fraction;

/*
 * The return addresses that decided an answer, and where they lay on the stack. Each fixes the size
 * of the next frame, so if all are found there again, the call has come the same way.
 */
struct chain {
    int count;
    enum gp_caller caller;
    uint32_t offsets[MAX_FRAMES];
    uintptr_t returns[MAX_FRAMES];
};

static _Thread_local struct chain chains[MAX_CHAINS];
static _Thread_local unsigned chains_made;

void gp_callers_prepare(void)
{
    void *library = unwind ? NULL : dlopen("libgcc_s.so.1", RTLD_NOW);
    if (library) {
        return_address_of = gp_next_dlsym()(library, "_Unwind_GetIP");
        frame_address_of = gp_next_dlsym()(library, "_Unwind_GetCFA");
        function_of = gp_next_dlsym()(library, "_Unwind_GetRegionStart");
        unwind = gp_next_dlsym()(library, "_Unwind_Backtrace");
    }
    dlerror();
}

void gp_callers_prepare_pytorch(struct gp_pytorch_methods methods)
{
    allocate = methods.allocate;
    raw_alloc = methods.raw_alloc;
    raw_alloc_with_stream = methods.raw_alloc_with_stream;
    set_fraction = methods.set_fraction;
    gp_callers_prepare();
}

struct location {
    uintptr_t addr;
    bool only_forwards; /* the shim, or CUDA's runtime */
    enum gp_caller library;
};

static int locate(struct dl_phdr_info *library, size_t size, void *context)
{
    struct location *location = context;
    const char *name = library->dlpi_name;
    (void)size;

    if (!gp_elf_segment_around(library, location->addr))
        return 0;
    location->only_forwards = gp_elf_segment_around(library, (uintptr_t)locate) ||
                              gp_glob_matches("*/libcudart[.-]*", name);
    if (gp_glob_matches("*/libc10_cuda*.so", name))
        location->library = GP_CALLER_PYTORCH;
    else if (gp_glob_matches("*/lib@(paddle|phi)*.so", name))
        location->library = GP_CALLER_PADDLE;
    else if (gp_glob_matches("*/cupy_backends/*", name))
        location->library = GP_CALLER_CUPY;
    return 1;
}

struct search {
    const char *origin; /* of the offsets */
    struct chain chain;
    bool is_decided;
};

/* The direct caller names the library. In PyTorch's, the search goes on for the method. */
static bool decide(struct chain *chain, uintptr_t addr, uintptr_t function)
{
    struct location location = {.addr = addr};

    dl_iterate_phdr(locate, &location);
    if (chain->caller == GP_CALLER_OTHER && location.only_forwards)
        return false;
    if (chain->caller == GP_CALLER_OTHER)
        chain->caller = location.library;
    if (location.library != GP_CALLER_PYTORCH || !function)
        return true;
    if (function == allocate || function == raw_alloc)
        chain->caller = GP_CALLER_PYTORCH_ALLOCATE;
    else if (function == raw_alloc_with_stream)
        chain->caller = GP_CALLER_PYTORCH_ALLOCATE_ON;
    else if (function == set_fraction)
        chain->caller = GP_CALLER_PYTORCH_SET_FRACTION;
    return chain->caller != GP_CALLER_PYTORCH;
}

static _Unwind_Reason_Code visit_frame(struct _Unwind_Context *frame, void *context)
{
    struct search *search = context;
    struct chain *chain = &search->chain;
    const char *slot = (const char *)frame_address_of(frame) - sizeof(void *);
    uintptr_t addr = return_address_of(frame);

    if (slot < search->origin)
        return _URC_NO_REASON; /* a frame of the search itself */
    chain->offsets[chain->count] = slot - search->origin;
    chain->returns[chain->count++] = addr;
    search->is_decided = decide(chain, addr - 1, function_of(frame));
    return search->is_decided || chain->count == MAX_FRAMES ? _URC_NORMAL_STOP : _URC_NO_REASON;
}

__attribute__((cold, noinline)) static enum gp_caller search_stack(const char *origin)
{
    GP_CANCEL_GUARD();
    struct search search = {.origin = origin};

    gp_fork_gate_enter();
    unwind(visit_frame, &search);
    gp_fork_gate_leave();
    if (search.is_decided && CALL_PUSHES)
        chains[chains_made++ % MAX_CHAINS] = search.chain;
    return search.chain.caller;
}

__attribute__((no_sanitize("address"))) static bool is_on_stack(const struct chain *chain,
                                                                const char *origin)
{
    for (int i = 0; i < chain->count; i++)
        if (*(const uintptr_t *)(origin + chain->offsets[i]) != chain->returns[i])
            return false;
    return chain->count > 0;
}

__attribute__((noinline)) enum gp_caller gp_caller(void)
{
    const char *origin = __builtin_frame_address(0);

    for (const struct chain *chain = chains; chain < chains + MAX_CHAINS; chain++)
        if (is_on_stack(chain, origin))
            return chain->caller;
    return unwind ? search_stack(origin) : GP_CALLER_OTHER;
}

static _Unwind_Reason_Code look_for_function(struct _Unwind_Context *frame, void *context)
{
    uintptr_t *wanted = context;

    if (function_of(frame) != *wanted)
        return _URC_NO_REASON;
    *wanted = 0;
    return _URC_NORMAL_STOP;
}

bool gp_callers_include(uintptr_t function)
{
    uintptr_t wanted = function;

    gp_fork_gate_enter();
    if (unwind)
        unwind(look_for_function, &wanted);
    gp_fork_gate_leave();
    return wanted == 0;
}
