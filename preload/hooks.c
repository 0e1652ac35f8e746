#include "hooks.h"

#include "driver.h"

#include <dlfcn.h>

const struct gp_hook gp_hooks[] = {
#define ROW(symbol, name, since, per_thread)                                                       \
    {#symbol, name, since, per_thread, (void *)(symbol), offsetof(struct gp_driver, symbol)},
    GP_HOOKS(ROW)};

const size_t gp_hook_count = GP_COUNT(gp_hooks);

bool gp_hook_forwards_to(const struct gp_hook *hook, const void *caller)
{
    void *const *target = (void *const *)((const char *)gp_driver() + hook->slot);
    Dl_info from, to;
    return dladdr(caller, &from) && dladdr(*target, &to) && from.dli_fbase == to.dli_fbase;
}
