/*
 * The real driver, or whichever preloaded library comes between us and it. Every pointer can be
 * called: one that the driver lacks returns CUDA_ERROR_NOT_SUPPORTED, and with no driver at all,
 * each returns CUDA_ERROR_NOT_INITIALIZED.
 */
#pragma once

#include "base/base.h"
#include "driver/symbols.h"

#include <stdatomic.h>

struct gp_driver {
#define GP_DECLARE_CALL(symbol)      __typeof__(symbol) *(symbol);
#define GP_DECLARE_HOOK(symbol, ...) GP_DECLARE_CALL(symbol)
    GP_HOOKS(GP_DECLARE_HOOK)
    GP_DRIVER_CALLS(GP_DECLARE_CALL)
};

extern const struct gp_driver *_Atomic gp_bound_driver;
const struct gp_driver *gp_driver_bind(void);

static inline const struct gp_driver *gp_driver(void)
{
    const struct gp_driver *driver = atomic_load_explicit(&gp_bound_driver, memory_order_acquire);
    return GP_UNLIKELY(!driver) ? gp_driver_bind() : driver;
}

/*
 * If a query of our own fails with one of these, the job's call returns that error. Forwarding the
 * call could allocate memory that the limit never counts. Any other error is the fault of the job's
 * arguments, and the call is forwarded, since the driver knows which error comes first.
 */
static inline bool gp_is_transient_error(CUresult result)
{
    return result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_UNKNOWN;
}

/*
 * Calls that the job did not make must neither fail because of a graph capture nor invalidate it,
 * so they run in relaxed capture mode. Pass the result to gp_driver_restore_mode().
 */
CUstreamCaptureMode gp_driver_relax(void);
void gp_driver_restore_mode(CUstreamCaptureMode mode);

/*
 * Whether a call that frees `size` bytes succeeded; if not, the user is told once. Never repeat a
 * failed free: the error may come from earlier work, and the address may have a new owner.
 */
bool gp_driver_check_free(CUresult result, uint64_t size);
