/*
 * Who made the driver call that the thread is in. Under --compact, a framework's cache gets weaker
 * guarantees from cudaFree than any other caller, so the answer is GP_CALLER_OTHER unless it is
 * sure.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum gp_caller {
    GP_CALLER_OTHER,
    GP_CALLER_PADDLE,
    GP_CALLER_CUPY,
    /* The rest are all PyTorch's native allocator. */
    GP_CALLER_PYTORCH,
    GP_CALLER_PYTORCH_ALLOCATE,    /* while it makes a tensor on the current stream */
    GP_CALLER_PYTORCH_ALLOCATE_ON, /* the same for a given stream, which we cannot see */
    GP_CALLER_PYTORCH_SET_FRACTION,
};

/* Whether a free is PyTorch's cache giving up an idle segment at a miss. */
static inline bool gp_caller_is_collecting(enum gp_caller caller)
{
    return caller == GP_CALLER_PYTORCH_ALLOCATE || caller == GP_CALLER_PYTORCH_ALLOCATE_ON;
}

/* Where that allocator's methods begin; 0 for one that was not found. */
struct gp_pytorch_methods {
    uintptr_t allocate, raw_alloc, raw_alloc_with_stream, set_fraction;
};

/* These call the loader. Until one of them has been called, every caller is GP_CALLER_OTHER. */
void gp_callers_prepare(void);
void gp_callers_prepare_pytorch(struct gp_pytorch_methods methods);

/* Call with no lock held. It takes a few loads, unless the thread has not come this way lately. */
enum gp_caller gp_caller(void);
/* With no lock held. Whether the function that begins at that address is among the callers. */
bool gp_callers_include(uintptr_t function);
