/* What the job is told of a device's memory. Every query goes through here, so that they agree. */
#pragma once

#include "driver/abi.h"

#include <stdint.h>

struct gp_memory_view {
    uint64_t total, free;
};

/*
 * Turns the driver's figures into the job's. `uuid` is the device's, or NULL to have CUDA asked for
 * it. Call with no lock held.
 */
struct gp_memory_view gp_mem_info(CUdevice device, const char *uuid, struct gp_memory_view real);
