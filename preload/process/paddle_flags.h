/* Naming the flags that the job's Paddle misreads or lacks. It has read them before we start. */
#pragma once

#include "process/framework.h"

/*
 * The pool flags that are set for Paddle and that it lacks, a bit for each place in the flag table.
 * This calls the loader, so hold no lock.
 */
uint64_t gp_paddle_find_missing_flags(struct gp_frameworks frameworks);
void gp_paddle_warn(struct gp_frameworks frameworks, uint64_t missing);
