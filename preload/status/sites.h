/* What track_tensors tells of the job's call sites. Callers hold the GPU's lock, except where
 * noted. */
#pragma once

#include "base/text.h"
#include "device/gpu.h"
#include "process/framework.h"
#include "trace/summary.h"

/* Each does nothing without track_tensors. */

/* Adds the member "sites". */
void gp_sites_describe(struct gp_text *out, const struct gp_gpu *gpu);
/* Prints who asked, and who held the most, at the latest refusal. */
void gp_sites_say_refusal(const struct gp_gpu *gpu);
/* At exit. `was_refused` leaves out the largest holders, which the refusal's message has. */
void gp_sites_say_at_exit(const struct gp_gpu *gpu, bool was_refused);
/* At start-up, with no lock held: says what cannot be seen in this job, if anything. */
void gp_sites_say_coverage(struct gp_frameworks frameworks);
