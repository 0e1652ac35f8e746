/*
 * free_mode=ordered, across the process. A fence (sync/fence.h) orders only its own context's work.
 * So before another context or process can reach memory, the host waits for every fence recorded so
 * far. Call these with no lock held; without free_mode=ordered they do nothing.
 */
#pragma once

#include "driver/abi.h"

/* Waits for every fence. */
CUresult gp_ordered_frees_drain(void);
/* Waits for them, and makes every later free wait. The user is told `reason`. */
CUresult gp_ordered_frees_stop(const char *reason);
/* Call before `context` gets memory, on any route. A second context stops ordered frees. */
CUresult gp_ordered_frees_note_context(CUcontext context);
/* The context is gone. This may be called under a GPU's lock. */
void gp_ordered_frees_forget(CUcontext context);
/* A capture has been counted and is about to begin. During it, no context can be made to wait. */
CUresult gp_ordered_frees_prepare_capture(void);
