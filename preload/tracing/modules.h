/* The loaded programs and libraries, as a trace names them. Call with no lock held. */
#pragma once

#include "trace/event.h"

/* The module with `addr` in it, and that address as its file has it. NULL if there is none, or it
 * is the shim. */
struct gp_definition *gp_module_at(uintptr_t addr, uint64_t *offset);
/*
 * From 1. A new era begins when a module that gp_module_at() has been asked about is unloaded,
 * since its addresses may then be another's. Unless the loader is asked, the answer is the last
 * one.
 */
uint64_t gp_modules_generation(bool ask_loader);
/* There has been a stack that it was not asked about, so that any unloading must begin an era. */
void gp_modules_mark_untracked(void);
