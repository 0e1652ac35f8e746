/*
 * References that keep a context from being destroyed. The shim sometimes uses a context that is
 * not the caller's, with no lock held: to wait for its work. Every call that can destroy a context
 * takes its GPU's lock, and then waits for its references.
 *
 * So a thread must not take any GPU's lock while it has a reference: the destroyer that holds that
 * lock may be waiting for the reference.
 */
#pragma once

#include "base/base.h"
#include "driver/abi.h"

#include <sys/queue.h>

struct gp_context_ref {
    LIST_ENTRY(gp_context_ref) link;
    CUcontext context;
};

/* The caller holds the lock of the context's GPU, and has seen under it that the context lives. */
void gp_context_ref(struct gp_context_ref *ref, CUcontext context);
/* On the thread that took the reference. */
void gp_context_unref(struct gp_context_ref *ref);
bool gp_context_is_referenced(CUcontext context);
/* For assertions. */
bool gp_thread_has_context_refs(void);
