/* The loaded programs and libraries, as a trace names them. Call with no lock held. */
#pragma once

#include "trace/event.h"

/* The module with `addr` in it, and that address as its file has it. NULL if there is none, or it
 * is the shim. */
struct gp_definition *gp_module_at(uintptr_t addr, uint64_t *offset);
/* How many have ever been unloaded. */
uint64_t gp_modules_unloaded(void);
