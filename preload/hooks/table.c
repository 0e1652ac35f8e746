/* The table of hooks, and cuGetProcAddress, which answers from the table and is itself in it. */
#include "hooks/table.h"

#include "driver/driver.h"

#include <dlfcn.h>
#include <string.h>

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

struct request {
    const char *name;
    int version;
    bool old_resolver; /* ask through the form that the job used: a driver may have no other */
};

static void *driver_answer(const struct request *request, const struct gp_hook *hook)
{
    cuuint64_t flags = hook->per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
                                        : CU_GET_PROC_ADDRESS_LEGACY_STREAM;
    void *function = NULL;
    if (request->old_resolver)
        gp_driver()->cuGetProcAddress(hook->name, &function, hook->since, flags);
    else
        gp_driver()->cuGetProcAddress_v2(hook->name, &function, hook->since, flags, NULL);
    return function;
}

/*
 * A hook replaces the driver's answer only if the driver gives that same function for the version
 * and stream flag that the hook was written for. So an ABI that we do not know passes through.
 */
static void substitute(const struct request *request, void **function, const void *caller)
{
    if (!request->name || !function || !*function)
        return;
    for (const struct gp_hook *hook = gp_hooks; hook < gp_hooks + gp_hook_count; hook++) {
        if (hook->name && hook->since <= request->version &&
            strcmp(hook->name, request->name) == 0 && driver_answer(request, hook) == *function) {
            if (!gp_hook_forwards_to(hook, caller))
                *function = hook->function;
            return;
        }
    }
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags)
{
    CUresult result = gp_driver()->cuGetProcAddress(name, function, version, flags);
    if (result == CUDA_SUCCESS)
        substitute(&(struct request){name, version, true}, function, __builtin_return_address(0));
    return result;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status)
{
    CUresult result = gp_driver()->cuGetProcAddress_v2(name, function, version, flags, status);
    if (result == CUDA_SUCCESS)
        substitute(&(struct request){name, version, false}, function, __builtin_return_address(0));
    return result;
}
