/* The group of a job that has job_limit_mb, and no `growpool run` to name one for it. */
#pragma once

#include "flags/flags.h"

/*
 * Sets `group` if it is empty and there is a job limit. The job is then taken to be the furthest
 * ancestor that was started with that flag in its environment, and all its descendants.
 */
void gp_job_name_group(struct gp_flags *flags);
