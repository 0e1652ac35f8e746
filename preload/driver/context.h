/* Questions about contexts, and making one current for a while. */
#pragma once

#include "driver/driver.h"

/* Makes `context` current, unless it is NULL. Afterwards, pass `*pushed` to gp_context_leave(). */
CUresult gp_context_enter(CUcontext context, bool *pushed);
void gp_context_leave(bool pushed);

/* The device is -1 if the context is not valid, or its device is beyond GP_MAX_DEVICES. */
CUresult gp_context_get_device(CUcontext context, CUdevice *device);
/* The same, for a caller that has no use for the error. */
CUdevice gp_context_device(CUcontext context);

/*
 * The device's primary context, or NULL if that is not active. This retains and releases it, so
 * hold the GPU's lock: otherwise our release could be the last, and destroy it unnoticed.
 */
CUresult gp_context_primary(CUdevice device, CUcontext *context);
/*
 * The context that owns what is allocated in the current one. For a green context that is the
 * primary one, which the green context keeps alive.
 */
CUcontext gp_context_owner(CUcontext current, CUdevice device);
