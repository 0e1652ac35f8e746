#include "hooks/table.h"

#include "driver/driver.h"

#include <dlfcn.h>

const struct gp_hook gp_hooks[] = {
#define ROW(symbol, name, since, per_thread)                                                       \
    {#symbol,                                                                                      \
     GP_DRIVER_LIBRARY,                                                                            \
     name,                                                                                         \
     since,                                                                                        \
     per_thread,                                                                                   \
     (void *)(symbol),                                                                             \
     offsetof(struct gp_driver, symbol)},
#define NVML_ROW(symbol) {#symbol, GP_NVML_LIBRARY, .function = (void *)(symbol)},
    GP_HOOKS(ROW) GP_NVML_HOOKS(NVML_ROW)};

const size_t gp_hook_count = GP_COUNT(gp_hooks);

bool gp_hook_forwards_to(const struct gp_hook *hook, const void *caller)
{
    if (!hook->name)
        return false; /* those go straight to NVML */
    void *const *target = (void *const *)((const char *)gp_driver() + hook->slot);
    Dl_info from, to;
    return dladdr(caller, &from) && dladdr(*target, &to) && from.dli_fbase == to.dli_fbase;
}
