/* The job's distinct stacks. Each is described once, and kept until the process ends. */
#pragma once

#include "trace/event.h"
#include "trace/owner.h"
#include "tracing/unwind.h"

/* Whether stacks need their definitions. It is set before the shim is active. */
extern bool gp_stacks_are_traced;

struct gp_known_stack {
    struct gp_definition *definition; /* for the trace, if there is one */
    const struct gp_owner *owner;     /* for the summary, under track_tensors */
    struct gp_place *python;          /* from the innermost */
    size_t python_count;
};

/* The calling thread's stack, as it is quick to take. Each part may be 0; they go from the
 * innermost. */
struct gp_raw_stack {
    struct gp_unwound *native;
    uint64_t python;                     /* gp_python_hash() */
    const char *node;                    /* the mangled name of an autograd node's class */
    const struct gp_known_stack *caller; /* of the backward that the node runs for */
};

/* NULL if there is no room for another. Call with no lock held. It may overwrite `raw->native`. */
const struct gp_known_stack *gp_stack_table_find(const struct gp_raw_stack *raw);
