#include "launch/gpu.h"

#include <dlfcn.h>
#include <stdlib.h>

static void *call(void *library, const char *symbol)
{
    void *function = dlsym(library, symbol);
    if (!function)
        cli_die("%s", dlerror());
    return function;
}

enum gp_status cli_driver_open(struct cli_driver *driver, const char *folder,
                               struct gp_error *error)
{
    char *path = cli_format("%s%slibcuda.so.1", folder ? folder : "", folder ? "/" : "");
    void *library = dlopen(path, RTLD_NOW);
    free(path);
    if (!library)
        return gp_fail(error, "no CUDA driver (%s); --simulate needs none", dlerror());

    int (*init)(unsigned) = call(library, "cuInit");
    int (*get_version)(int *) = call(library, "cuDriverGetVersion");
    int (*get_count)(int *) = call(library, "cuDeviceGetCount");
    struct cli_driver opened = {.library = library};
    int result = init(0);
    if (result != 0 || (result = get_count(&opened.devices)) != 0 || opened.devices == 0)
        return gp_fail(error, "the CUDA driver finds no GPU (error %d); --simulate needs none",
                       result);
    get_version(&opened.version);
    *driver = opened;
    return GP_OK;
}

void cli_device_name(const struct cli_driver *driver, int device,
                     char name[static CLI_DEVICE_NAME_MAX])
{
    int (*get_name)(char *, int, int) = call(driver->library, "cuDeviceGetName");
    name[0] = '\0';
    get_name(name, CLI_DEVICE_NAME_MAX, device);
}

uint64_t cli_device_memory(const struct cli_driver *driver, int device)
{
    int (*get_total)(size_t *, int) = call(driver->library, "cuDeviceTotalMem_v2");
    size_t bytes = 0;
    get_total(&bytes, device);
    return bytes;
}

int cli_device_attribute(const struct cli_driver *driver, int device, int attribute)
{
    int (*get_attribute)(int *, int, int) = call(driver->library, "cuDeviceGetAttribute");
    int value = 0;
    get_attribute(&value, attribute, device);
    return value;
}

static bool use_runtime(struct cli_allocator *allocator, const char *folder, const char *major)
{
    char *path = cli_format("%slibcudart.so.%s", folder, major);
    void *runtime = dlopen(path, RTLD_NOW);
    free(path);
    if (!runtime)
        return false;
    *allocator = (struct cli_allocator){call(runtime, "cudaMalloc"), call(runtime, "cudaFree"),
                                        "cudaMalloc"};
    return allocator->release(NULL) == 0; /* fails if the runtime is newer than the driver */
}

struct cli_allocator cli_allocator_open(const struct cli_driver *driver)
{
    static const char *const folders[] = {"", "/usr/local/cuda/lib64/"};
    static const char *const majors[] = {"13", "12", "11.0"};
    struct cli_allocator allocator;

    for (size_t i = 0; i < GP_COUNT(folders); i++)
        for (size_t j = 0; j < GP_COUNT(majors); j++)
            if (use_runtime(&allocator, folders[i], majors[j]))
                return allocator;

    int (*retain)(void **, int) = call(driver->library, "cuDevicePrimaryCtxRetain");
    int (*set_current)(void *) = call(driver->library, "cuCtxSetCurrent");
    void *context;
    int result = retain(&context, 0);
    if (result != 0 || (result = set_current(context)) != 0)
        cli_die("cannot create a CUDA context (error %d)", result);
    return (struct cli_allocator){call(driver->library, "cuMemAlloc_v2"),
                                  call(driver->library, "cuMemFree_v2"), "cuMemAlloc"};
}

/* NULL if there is none, or it does not start. */
static void *open_nvml(void)
{
    static void *nvml;
    static bool has_tried;

    if (!has_tried && (nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW))) {
        int (*init)(void) = call(nvml, "nvmlInit_v2");
        nvml = init() == 0 ? nvml : NULL;
    }
    has_tried = true;
    return nvml;
}

struct cli_card_memory cli_card_memory(const char *uuid)
{
    /* nvmlMemory_v2_t, whose `used` leaves out what the driver reserves for itself. */
    struct {
        unsigned version;
        unsigned long long total, reserved, free, used;
    } memory = {.version = sizeof memory | 2 << 24};
    struct cli_card_memory unknown = {GP_UNLIMITED, GP_UNLIMITED};
    void *nvml = open_nvml(), *card;
    if (!nvml)
        return unknown;

    int (*get_card)(unsigned, void **) = call(nvml, "nvmlDeviceGetHandleByIndex_v2");
    int (*get_uuid)(void *, char *, unsigned) = call(nvml, "nvmlDeviceGetUUID");
    int (*get_memory)(void *, void *) = dlsym(nvml, "nvmlDeviceGetMemoryInfo_v2");
    char name[96];
    for (unsigned index = 0; get_memory && index < GP_MAX_DEVICES; index++)
        if (get_card(index, &card) == 0 && get_uuid(card, name, sizeof name) == 0 &&
            strstr(name, uuid) && get_memory(card, &memory) == 0)
            return (struct cli_card_memory){memory.total, memory.used};
    return unknown;
}
