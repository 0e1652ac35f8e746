/*
 * The real driver, or whichever preloaded library comes between us and it. Every pointer can be
 * called: one that the driver lacks returns CUDA_ERROR_NOT_SUPPORTED, and with no driver at all,
 * each returns CUDA_ERROR_NOT_INITIALIZED.
 */
#pragma once

#include "hooks/table.h"

#include <stdatomic.h>

#define GP_DRIVER_LIBRARY "libcuda.so.1"

/* What the shim calls but does not hook. */
#define GP_DRIVER_CALLS(X)                                                                         \
    X(cuCtxFromGreenCtx)                                                                           \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxGetDevice)                                                                              \
    X(cuCtxGetId)                                                                                  \
    X(cuCtxPopCurrent_v2)                                                                          \
    X(cuCtxPushCurrent_v2)                                                                         \
    X(cuCtxRecordEvent)                                                                            \
    X(cuCtxSynchronize)                                                                            \
    X(cuCtxWaitEvent)                                                                              \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetDefaultMemPool)                                                                   \
    X(cuDeviceGetMemPool)                                                                          \
    X(cuDeviceGetUuid_v2)                                                                          \
    X(cuDevicePrimaryCtxGetState)                                                                  \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDriverGetVersion)                                                                          \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy_v2)                                                                           \
    X(cuEventQuery)                                                                                \
    X(cuEventRecord)                                                                               \
    X(cuEventSynchronize)                                                                          \
    X(cuLaunchHostFunc)                                                                            \
    X(cuMemAddressFree)                                                                            \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemPoolGetAccess)                                                                          \
    X(cuMemSetAccess)                                                                              \
    X(cuMemsetD8Async)                                                                             \
    X(cuStreamCreate)                                                                              \
    X(cuStreamGetCtx)                                                                              \
    X(cuStreamGetGreenCtx)                                                                         \
    X(cuStreamIsCapturing)                                                                         \
    X(cuStreamQuery)                                                                               \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamWaitEvent)                                                                           \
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

/*
 * When a question of ours fails for a fault in the job's call, that call is forwarded, since the
 * driver knows which error comes first. After a mishap it might succeed, uncounted; so it fails.
 */
static inline bool gp_is_transient_error(CUresult result)
{
    return result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_UNKNOWN;
}

/* The device is -1 if the context is not valid, or its device is beyond GP_MAX_DEVICES. */
CUresult gp_driver_ask_device(CUcontext context, CUdevice *device);
CUdevice gp_driver_device_of(CUcontext context);
/* The device's primary context, or NULL if that is not active. */
CUcontext gp_primary_context(CUdevice device);
/* Memory allocated in a green context belongs to the primary one, and outlives the green. */
CUcontext gp_driver_owner_of_memory(CUcontext current, CUdevice device);

/* False for a green context's stream: such a context dies without our knowing. */
bool gp_driver_is_ordinary(CUstream stream);

/* Makes `context` current, unless it is NULL. On success, pass `*pushed` to gp_driver_leave(). */
CUresult gp_driver_enter(CUcontext context, bool *pushed);
void gp_driver_leave(bool pushed);

/*
 * Calls that the job did not make must neither fail for a graph capture nor invalidate it, so they
 * run in relaxed mode. Pass the result to gp_driver_restore_mode().
 */
CUstreamCaptureMode gp_driver_relax(void);
void gp_driver_restore_mode(CUstreamCaptureMode mode);

/*
 * Whether a call that gives memory back did; the user is told once if not. Do not repeat a free:
 * the error may be of earlier work, and the address another's by now.
 */
bool gp_driver_took_back(CUresult result, uint64_t size);
