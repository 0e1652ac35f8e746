#include "driver/driver.h"

#include "base/lock.h"
#include "base/message.h"
#include "base/pages.h"
#include "driver/lookup.h"

#include <dlfcn.h>
#include <errno.h>

const struct gp_driver *_Atomic gp_bound_driver;

static CUresult unsupported(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult uninitialized(void)
{
    return CUDA_ERROR_NOT_INITIALIZED;
}

static const struct gp_driver absent = {
#define ABSENT_CALL(symbol)      .symbol = (void *)uninitialized,
#define ABSENT_HOOK(symbol, ...) ABSENT_CALL(symbol)
    GP_HOOKS(ABSENT_HOOK) GP_DRIVER_CALLS(ABSENT_CALL)};

static void *find(void *scope, void *library, const char *symbol)
{
    void *function = gp_next_dlsym()(scope, symbol);
    function = function ? function : gp_next_dlsym()(library, symbol);
    return function ? function : (void *)unsupported;
}

static void fill(struct gp_driver *driver, void *library)
{
    /*
     * A job that links the driver would have reached a later preload's exports first, so we do too.
     * One that opens it privately would not have, and that library could not find the driver then.
     */
    const char *unhooked = "cuGetErrorName";
    bool global = gp_next_dlsym()(RTLD_NEXT, unhooked) == gp_next_dlsym()(library, unhooked);
    void *scope = global ? RTLD_NEXT : library;

#define BIND_CALL(symbol)      driver->symbol = find(scope, library, #symbol);
#define BIND_HOOK(symbol, ...) BIND_CALL(symbol)
    GP_HOOKS(BIND_HOOK)
    GP_DRIVER_CALLS(BIND_CALL)
}

/*
 * Call with no lock held. This takes the loader's lock, and a library constructor that already
 * holds that one may be making its first CUDA call.
 */
const struct gp_driver *gp_driver_bind(void)
{
    assert(gp_lock_may_take(GP_RANK_STARTUP));
    int saved_errno = errno;
    void *library = dlopen(GP_DRIVER_LIBRARY, RTLD_LAZY | RTLD_LOCAL);
    struct gp_driver *mine = library ? gp_pages_get(sizeof *mine) : NULL;
    const struct gp_driver *bound = NULL;

    if (mine) {
        fill(mine, library);
        if (atomic_compare_exchange_strong(&gp_bound_driver, &bound, mine))
            bound = mine;
        else
            gp_pages_put(mine, sizeof *mine);
    }
    dlerror();
    errno = saved_errno;
    return bound ? bound : &absent;
}

CUstreamCaptureMode gp_driver_relax(void)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    gp_driver()->cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

void gp_driver_restore_mode(CUstreamCaptureMode mode)
{
    gp_driver()->cuThreadExchangeStreamCaptureMode(&mode);
}

bool gp_driver_check_free(CUresult result, uint64_t size)
{
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_DEINITIALIZED)
        GP_SAY_ONCE("the driver did not take back %s (CUDA error %d), so the job may hold more "
                    "than is counted",
                    GP_HUMAN(size), result);
    return result == CUDA_SUCCESS;
}
