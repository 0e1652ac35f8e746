/* Every way to get device memory and give it back, behind one interface. */
#pragma once

#include "harness.h"

struct route {
    const char *name;
    /* `size` is a multiple of 2 MiB. The result is CUDA's. */
    int (*take)(size_t size, void **block);
    int (*give)(void *block, size_t size);
};

extern const struct route routes[];
extern const size_t route_count;

extern const CUmemAllocationProp on_device;
/* Maps the whole of a handle at a new address. */
CUdeviceptr map_handle(CUmemGenericAllocationHandle handle, size_t size);
