/* The shim's files under test refer to these, but no input should lead to one. */
#include "fuzz.h"

#define UNREACHED(name)                                                                            \
    void name(void);                                                                               \
    void name(void)                                                                                \
    {                                                                                              \
        abort();                                                                                   \
    }

UNREACHED(gp_caller)
UNREACHED(gp_driver_bind)
UNREACHED(gp_page_imports_find)
UNREACHED(gp_page_imports_forget)
UNREACHED(gp_page_imports_set_sync_memops)
UNREACHED(gp_pytorch_spill_keep_jobs_fraction)
UNREACHED(gp_pytorch_spill_prepare)
UNREACHED(gp_pytorch_spill_set_fraction)
