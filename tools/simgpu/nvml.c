/* simgpu's libnvidia-ml.so.1: enough to find a card, and ask who holds its memory. */
#include "driver/sim.h"

#include <stdio.h>

/* nvml.h comes only with the whole toolkit. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

/* As on a real card, NVML's total includes some that CUDA's does not. */
#define RESERVED (480 * SIM_MIB)

enum {
    SUCCESS,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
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

int nvmlSystemGetCudaDriverVersion_v2(int *version)
{
    return cuDriverGetVersion(version) == CUDA_SUCCESS ? SUCCESS : INVALID_ARGUMENT;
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

/* The id is domain:bus:device.function, in hexadecimal. */
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, const char **device)
{
    const char *colon = id ? strchr(id, ':') : NULL;
    if (!colon || !device)
        return INVALID_ARGUMENT;
    unsigned index = strtoul(colon + 1, NULL, 16) - SIM_FIRST_BUS;
    return nvmlDeviceGetHandleByIndex_v2(index, device) == SUCCESS ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetIndex(const char *device, unsigned *index)
{
    *index = device - devices;
    return SUCCESS;
}

int nvmlDeviceGetUUID(const char *device, char *uuid, unsigned length)
{
    snprintf(uuid, length, SIM_UUID_FORMAT, (int)(device - devices));
    return SUCCESS;
}

/* NVML has no figures for a card that shares the host's memory, such as DGX Spark's. */
static bool knows_memory(void)
{
    const char *setting = getenv("SIMGPU_NVML_MEMORY");
    return !setting || strcmp(setting, "0") != 0;
}

int nvmlDeviceGetMemoryInfo(const char *device, struct memory *memory)
{
    uint64_t total, free_bytes;
    if (!knows_memory())
        return NOT_SUPPORTED;
    if (!device || !memory || !simgpu_memory((int)(device - devices), &total, &free_bytes))
        return INVALID_ARGUMENT;
    *memory = (struct memory){total + RESERVED, free_bytes, total + RESERVED - free_bytes};
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(const char *device, struct memory_v2 *memory)
{
    struct memory plain;
    int result = memory ? nvmlDeviceGetMemoryInfo(device, &plain) : INVALID_ARGUMENT;
    if (result != SUCCESS)
        return result;
    if (memory->version != (sizeof *memory | 2 << 24))
        return VERSION_MISMATCH;
    *memory = (struct memory_v2){memory->version, plain.total, RESERVED, plain.free,
                                 plain.used - RESERVED};
    return SUCCESS;
}

/* In this first version of the call, NVML's record is laid out as ours is. */
int nvmlDeviceGetComputeRunningProcesses(const char *device, unsigned *count,
                                         struct simgpu_process *out)
{
    struct simgpu_process list[SIMGPU_MAX_PROCESSES];
    if (!device || !count || (*count > 0 && !out))
        return INVALID_ARGUMENT;

    unsigned room = *count;
    *count = simgpu_processes((int)(device - devices), list);
    if (*count > room)
        return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++)
        out[i] = list[i];
    return SUCCESS;
}

/* These answer as for a card with no NVLink. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

int nvmlDeviceGetNvLinkRemoteDeviceType(const char *device, unsigned link, int *type)
{
    return NOT_SUPPORTED;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(const char *device, unsigned link, void *info)
{
    return NOT_SUPPORTED;
}
