/*
 * What --spill needs of PyTorch's native allocator, for pytorch_settings.c and its callers. Without
 * the option, nothing here acts.
 *
 * PyTorch refuses a tensor past its fraction of the device's total without calling cudaMalloc, and
 * takes no fraction above 1. --compact needs a fraction, so the total that the allocator learns is
 * made to include the host's share. Up to 2.9 it asks cudaMemGetInfo as it sets a fraction. Later
 * it keeps the answer of cudaGetDeviceProperties, which the runtime gives without the driver.
 */
#pragma once

#include "process/pytorch.h"

/* Once, before PyTorch initialises its allocator. `cache` must last, and `spill` is not 0. */
void gp_pytorch_spill_prepare(const struct gp_pytorch_cache *cache, uint64_t spill);

/* Sets a fraction of the device and the host's share together. Call under PyTorch's lock. */
void gp_pytorch_spill_set_fraction(const struct gp_pytorch_cache *cache, int device,
                                   double fraction);
/* What to add to the total that cuMemGetInfo gives: 0, except inside that call. */
uint64_t gp_pytorch_spill_extra_total(void);
/* Under the same lock. Makes a fraction that the job has set one of the device alone again. */
void gp_pytorch_spill_keep_jobs_fraction(int device);
