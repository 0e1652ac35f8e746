/*
 * The calls that can destroy a context. The driver reuses a dead context's handle and addresses at
 * once. So the GPU's lock is held from before the driver's call until we have forgotten all that we
 * knew of the context, and nothing may have a reference to it (device/context_refs.h).
 *
 * Each takes the driver's form of the job's call. Callers hold no lock.
 */
#pragma once

#include "driver/abi.h"

CUresult gp_teardown_destroy(CUresult (*destroy)(CUcontext), CUcontext context);
/* cuCtxDetach, which destroys the context only with its last attachment. */
CUresult gp_teardown_detach(CUcontext context);
CUresult gp_teardown_reset(CUresult (*reset)(CUdevice), CUdevice device);
/* The driver does not tell whether a release will be the last, so we count the retains. */
CUresult gp_teardown_retain(CUcontext *context, CUdevice device);
/* These two release the primary context. Only the last release waits. */
CUresult gp_teardown_release(CUresult (*release)(CUdevice), CUdevice device);
CUresult gp_teardown_destroy_green(CUgreenCtx green);
