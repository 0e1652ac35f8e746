#include "process/cupy.h"

#include "base/cancel.h"
#include "base/text.h"
#include "process/callers.h"
#include "process/fork_gate.h"
#include "process/symtab.h"

#include <stdatomic.h>

/* The method of the pool that catches the error, as Cython and then the C++ compiler name it. */
#define TRY_MALLOC "_ZL*SingleDeviceMemoryPool__try_mallocP*m"

static int find_method(struct dl_phdr_info *library, size_t size, void *method)
{
    (void)size;
    if (!gp_glob_matches(GP_CUPY_LIBRARY, library->dlpi_name))
        return 0;
    gp_symtab_find(library, method, 1);
    return 1;
}

bool gp_cupy_would_retry(void)
{
    static _Atomic uintptr_t try_malloc;
    static atomic_bool has_searched;
    GP_CANCEL_GUARD();

    if (!has_searched) {
        struct gp_symbol method = {.glob = TRY_MALLOC};
        gp_fork_gate_enter();
        dl_iterate_phdr(find_method, &method);
        gp_fork_gate_leave();
        try_malloc = method.addr;
        has_searched = true;
    }
    return !try_malloc || gp_callers_include(try_malloc);
}
