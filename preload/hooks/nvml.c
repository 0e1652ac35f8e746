/*
 * NVML's memory queries, which some frameworks use to size their pools. They ask NVML because a
 * process cannot use CUDA in a child forked after cuInit, so nothing here may initialise CUDA.
 */
#include "device/gpu.h"
#include "driver/driver.h"
#include "driver/lookup.h"
#include "hooks/mem_info.h"
#include "process/framework.h"
#include "process/state.h"

#include <errno.h>
#include <stdlib.h>

#define NVML_UNINITIALIZED 1
#define MEMORY_V2          (sizeof(struct gp_nvml_memory_v2) | 2 << 24)
#define UUID_MAX           96

static void *nvml(const char *symbol)
{
    return gp_loaded_symbol(GP_NVML_LIBRARY, symbol);
}

/* 0 until the job has called cuInit. */
static int cuda_devices(void)
{
    __typeof__(cuDeviceGetCount) *get_count =
        gp_loaded_symbol(GP_DRIVER_LIBRARY, "cuDeviceGetCount");
    int count;
    return get_count && get_count(&count) == CUDA_SUCCESS ? count : 0;
}

/*
 * Children inherit the job's limit. One that does not use CUDA is taken for a monitoring tool, and
 * sees the real figures.
 */
static bool is_monitor(void)
{
    return strcmp(program_invocation_short_name, "nvidia-smi") == 0 ||
           (cuda_devices() == 0 && !gp_frameworks_find().runtime);
}

static bool has_uuid(CUdevice device, const char *uuid)
{
    char own[GP_UUID_MAX];
    return gp_device_uuid(device, own) == CUDA_SUCCESS && strstr(uuid, own);
}

/* The ordinal that CUDA will give the device. May be wrong on a host with mixed GPU models. */
static CUdevice predict_ordinal(void *handle, const char *uuid)
{
    int (*get_index)(void *, unsigned *) = nvml("nvmlDeviceGetIndex");
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    unsigned index = UINT_MAX;

    if (get_index)
        get_index(handle, &index);
    if (!visible)
        return index < GP_MAX_DEVICES ? (CUdevice)index : -1;
    for (CUdevice ordinal = 0; *visible; ordinal++) {
        visible += strspn(visible, " ");
        size_t length = strcspn(visible, ", ");
        char *end;
        unsigned long named = strtoul(visible, &end, 10);
        if (length > 0 &&
            (end == visible + length ? named == index : strncmp(visible, uuid, length) == 0))
            return ordinal;
        visible += strcspn(visible, ",");
        visible += *visible == ',';
    }
    return -1;
}

/* -1 if this process cannot use the device. Also gives its UUID. */
static CUdevice ordinal_of(void *handle, int count, char uuid[static UUID_MAX])
{
    int (*get_uuid)(void *, char *, unsigned) = nvml("nvmlDeviceGetUUID");

    if (get_uuid)
        get_uuid(handle, uuid, UUID_MAX);
    if (count == 0 || !uuid[0])
        return predict_ordinal(handle, uuid);
    for (CUdevice device = 0; device < count; device++)
        if (has_uuid(device, uuid))
            return device;
    return -1;
}

/*
 * `reserved` is the part of NVML's total that CUDA's leaves out. True if the limit cut the total.
 */
static bool adjust(void *handle, unsigned long long *total, uint64_t reserved,
                   unsigned long long *free_bytes, unsigned long long *used)
{
    char uuid[UUID_MAX] = "";
    int count = cuda_devices();
    CUdevice device =
        gp_shim_state == GP_SHIM_OFF || is_monitor() ? -1 : ordinal_of(handle, count, uuid);
    size_t capacity = *total - reserved;
    if (device < 0)
        return false;

    if (count > 0)
        gp_driver()->cuDeviceTotalMem_v2(&capacity, device);
    struct gp_memory_view view =
        gp_mem_info(device, uuid + strlen("GPU-"), (struct gp_memory_view){capacity, *free_bytes});
    bool is_cut = view.total < capacity;
    *used = is_cut ? view.total - view.free : gp_excess(*used + *free_bytes, view.free);
    *total = is_cut ? view.total : *total;
    *free_bytes = view.free;
    return is_cut;
}

int nvmlDeviceGetMemoryInfo(void *device, struct gp_nvml_memory *memory)
{
    __typeof__(nvmlDeviceGetMemoryInfo) *real = nvml("nvmlDeviceGetMemoryInfo");
    __typeof__(nvmlDeviceGetMemoryInfo_v2) *real_v2 = nvml("nvmlDeviceGetMemoryInfo_v2");
    struct gp_nvml_memory_v2 detail = {.version = MEMORY_V2};

    int result = real ? real(device, memory) : NVML_UNINITIALIZED;
    if (result == 0 && real_v2)
        real_v2(device, &detail);
    if (result == 0)
        adjust(device, &memory->total, detail.reserved, &memory->free, &memory->used);
    return result;
}

int nvmlDeviceGetMemoryInfo_v2(void *device, struct gp_nvml_memory_v2 *memory)
{
    __typeof__(nvmlDeviceGetMemoryInfo_v2) *real = nvml("nvmlDeviceGetMemoryInfo_v2");

    int result = real ? real(device, memory) : NVML_UNINITIALIZED;
    if (result == 0 &&
        adjust(device, &memory->total, memory->reserved, &memory->free, &memory->used))
        memory->reserved = 0;
    return result;
}
