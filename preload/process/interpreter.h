/*
 * Empties the cache of PyTorch, Paddle or CuPy, for which none of them has a C function. Only a
 * thread of the shim's may call this, with no lock held: a hook that took the GIL could deadlock.
 */
#pragma once

#include <stdbool.h>

/*
 * Waits until no other thread has entered, and then for the GIL. False if the process has no
 * Python, or that is starting or ending.
 */
bool gp_interpreter_enter(int *state);
/* Does nothing for a framework that is not imported, or has not begun to use the GPU. */
void gp_interpreter_empty_caches(void);
void gp_interpreter_leave(int state);
