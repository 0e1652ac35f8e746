/*
 * The real driver, or whichever preloaded library comes between us and it. Every pointer can be
 * called: one that the driver lacks returns CUDA_ERROR_NOT_SUPPORTED, and with no driver at all,
 * each returns CUDA_ERROR_NOT_INITIALIZED.
 */
#pragma once

#include "hooks.h"

#include <stdatomic.h>

#define GP_DRIVER_LIBRARY "libcuda.so.1"

/* What the shim calls but does not hook. */
#define GP_DRIVER_CALLS(X)                                                                         \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxGetDevice)                                                                              \
    X(cuCtxGetId)                                                                                  \
    X(cuCtxPopCurrent_v2)                                                                          \
    X(cuCtxPushCurrent_v2)                                                                         \
    X(cuCtxSynchronize)                                                                            \
    X(cuDevicePrimaryCtxGetState)                                                                  \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuEventCreate)                                                                               \
    X(cuEventQuery)                                                                                \
    X(cuEventRecord)                                                                               \
    X(cuMemAllocFromPoolAsync)                                                                     \
    X(cuMemGetInfo_v2)                                                                             \
    X(cuMemPoolCreate)                                                                             \
    X(cuMemPoolDestroy)                                                                            \
    X(cuMemPoolSetAccess)                                                                          \
    X(cuMemPoolSetAttribute)                                                                       \
    X(cuMemPoolTrimTo)                                                                             \
    X(cuMemsetD8Async)                                                                             \
    X(cuStreamCreate)                                                                              \
    X(cuStreamGetCtx)                                                                              \
    X(cuStreamGetGreenCtx)                                                                         \
    X(cuStreamIsCapturing)                                                                         \
    X(cuStreamSynchronize)                                                                         \
    X(cuThreadExchangeStreamCaptureMode)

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

/* Makes `context` current. On success, pass `*pushed` to gp_driver_leave(). */
CUresult gp_driver_enter(CUcontext context, bool *pushed);
void gp_driver_leave(bool pushed);

/*
 * Calls that the job did not make must neither fail for a graph capture nor invalidate it, so they
 * run in relaxed mode. Pass the result to gp_driver_restore_mode().
 */
CUstreamCaptureMode gp_driver_relax(void);
void gp_driver_restore_mode(CUstreamCaptureMode mode);
