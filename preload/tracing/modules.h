/* The loaded programs and libraries, as a trace names them. Call with no lock held. */
#pragma once

#include "trace/event.h"
#include "tracing/functions.h"

/* It lasts until the process ends. */
struct gp_loaded_module {
    struct gp_definition *definition;
    struct gp_functions *functions; /* NULL if its file cannot be used */
    bool is_interpreter;
};

/* The module that contains `addr`, and the offset in it. NULL for none, and for the shim itself. */
const struct gp_loaded_module *gp_module_at(uintptr_t addr, uint64_t *offset);
/*
 * A counter, from 1, that rises when a module seen by gp_module_at() is unloaded: its addresses may
 * then belong to another. Without `ask_loader`, returns the last known value.
 */
uint64_t gp_modules_generation(bool ask_loader);
/* Call when a stack bypassed gp_module_at(). Any unload then starts a new generation. */
void gp_modules_mark_untracked(void);
