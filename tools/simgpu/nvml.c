/* simgpu's libnvidia-ml.so.1: enough to find a device and ask for its memory. */
#include "driver/sim.h"

#include <stdio.h>

/* nvml.h comes only with the whole toolkit. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

/* As on a real card, NVML's total includes some that CUDA's does not. */
#define RESERVED (480 * SIM_MIB)

enum {
    SUCCESS,
    INVALID_ARGUMENT = 2,
    VERSION_MISMATCH = 25,
};

struct memory {
    unsigned long long total, free, used;
};

struct memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

static const char devices[SIM_MAX_DEVICES];

int nvmlInit_v2(void)
{
    return SUCCESS;
}

int nvmlInitWithFlags(unsigned flags)
{
    (void)flags;
    return SUCCESS;
}

int nvmlShutdown(void)
{
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    uint64_t total, free_bytes;
    for (*count = 0; simgpu_memory((int)*count, &total, &free_bytes);)
        ++*count;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const char **device)
{
    unsigned count;
    nvmlDeviceGetCount_v2(&count);
    if (index >= count)
        return INVALID_ARGUMENT;
    *device = &devices[index];
    return SUCCESS;
}

int nvmlDeviceGetIndex(const char *device, unsigned *index)
{
    *index = device - devices;
    return SUCCESS;
}

int nvmlDeviceGetUUID(const char *device, char *uuid, unsigned length)
{
    snprintf(uuid, length, "GPU-51000000-0000-0000-0000-%012tx", device - devices);
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(const char *device, struct memory *memory)
{
    uint64_t total, free_bytes;
    if (!device || !memory || !simgpu_memory((int)(device - devices), &total, &free_bytes))
        return INVALID_ARGUMENT;
    *memory = (struct memory){total + RESERVED, free_bytes, total + RESERVED - free_bytes};
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(const char *device, struct memory_v2 *memory)
{
    struct memory plain;
    if (!memory || nvmlDeviceGetMemoryInfo(device, &plain) != SUCCESS)
        return INVALID_ARGUMENT;
    if (memory->version != (sizeof *memory | 2 << 24))
        return VERSION_MISMATCH;
    *memory = (struct memory_v2){memory->version, plain.total, RESERVED, plain.free,
                                 plain.used - RESERVED};
    return SUCCESS;
}
