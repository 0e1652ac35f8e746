/*
 * The calling thread's Python frames, read from the interpreter's memory. The GIL must not be
 * taken: PyTorch holds its allocator's lock in a hook, and that would deadlock. Nor is it needed,
 * since only this thread changes its own frames. With an interpreter that we do not know, there are
 * none.
 */
#pragma once

#include "trace/owner.h"

bool gp_python_holds_gil(void);
/* Differs between stacks of frames; 0 if there are none. */
uint64_t gp_python_hash(void);
/* From the innermost. The place's strings last only for the call. */
typedef void gp_python_visitor(void *context, struct gp_place place);
void gp_python_each_frame(gp_python_visitor *visit, void *context);
/* An address in the interpreter, once gp_python_hash() has found one that we know; else 0. */
uintptr_t gp_python_address(void);
