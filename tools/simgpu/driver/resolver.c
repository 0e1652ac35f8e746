/* cuGetProcAddress: from a name, a version and a stream flag to one of this library's symbols. */
#include "sim.h"

#include <dlfcn.h>
#include <stdio.h>

enum {
    FOUND,
    NOT_FOUND,
    TOO_OLD
};

/* Each ABI that is not its name's first, and when it came; then calls younger than CUDA 11.3. */
static const struct abi {
    const char *name;
    int since;
    const char *suffix;
} abis[] = {
    {"cuCtxCreate", 12050, "_v4"},
    {"cuCtxCreate", 11040, "_v3"},
    {"cuCtxDestroy", 4000, "_v2"},
    {"cuCtxSynchronize", 13000, "_v2"},
    {"cuDevicePrimaryCtxRelease", 11000, "_v2"},
    {"cuDevicePrimaryCtxReset", 11000, "_v2"},
    {"cuEventElapsedTime", 12080, "_v2"},
    {"cuGetProcAddress", 12000, "_v2"},
    {"cuGraphAddNode", 12030, "_v2"},
    {"cuGraphExecUpdate", 12000, "_v2"},
    {"cuIpcOpenMemHandle", 11000, "_v2"},
    {"cuMemAlloc", 3020, "_v2"},
    {"cuStreamBeginCapture", 10010, "_v2"},
    {"cuStreamDestroy", 4000, "_v2"},
    {"cuCtxGetId", 12000, ""},
    {"cuCtxRecordEvent", 12050, ""},
    {"cuCtxSetFlags", 12010, ""},
    {"cuCtxWaitEvent", 12050, ""},
    {"cuMemAllocAsync", 11020, ""},
    {"cuMemFreeAsync", 11020, ""},
    {"cuMemGetHandleForAddressRange", 11070, ""},
    {"cuMemGetDefaultMemPool", 13000, ""},
    {"cuMemGetMemPool", 13000, ""},
    {"cuMemSetMemPool", 13000, ""},
    {"cuStreamBeginCaptureToCig", 13010, ""},
    {"cuStreamBeginCaptureToGraph", 12030, ""},
    {"cuStreamEndCaptureToCig", 13010, ""},
};

/* dlvsym, unlike dlsym, is not one that a preloaded library answers. */
static void *own_symbol(const char *name, const char *suffix, const char *stream_suffix)
{
    char symbol[128];
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *(*look_up)(void *, const char *) = dlvsym(RTLD_DEFAULT, "dlsym", GP_DLSYM_VERSION);

    snprintf(symbol, sizeof symbol, "%s%s%s", name, suffix, stream_suffix);
    void *function = look_up(self, symbol);
    dlclose(self);
    dlerror();
    return function;
}

static int resolve(const char *name, int version, bool per_thread, void **function)
{
    const char *suffix = "";

    *function = NULL;
    if (strncmp(name, "cu", 2) != 0 || strchr(name, '_'))
        return NOT_FOUND;
    for (const struct abi *abi = abis; abi < abis + sizeof abis / sizeof *abis; abi++) {
        if (strcmp(abi->name, name) != 0)
            continue;
        if (abi->since <= version) {
            suffix = abi->suffix;
            break;
        }
        if (!*abi->suffix)
            return TOO_OLD;
    }
    if (per_thread)
        *function = own_symbol(name, suffix, "_ptsz");
    if (!*function)
        *function = own_symbol(name, suffix, "");
    if (!*function && version >= 3020) /* of most calls from before 3.2, only _v2 is simulated */
        *function = own_symbol(name, "_v2", "");
    return *function ? FOUND : NOT_FOUND;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status)
{
    if (!name || !function || version > sim_driver_version() ||
        flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
        return CUDA_ERROR_INVALID_VALUE;
    int outcome =
        resolve(name, version, flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, function);
    if (status)
        *status = outcome;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags)
{
    CUresult result = cuGetProcAddress_v2(name, function, version, flags, NULL);
    return result == CUDA_SUCCESS && !*function ? CUDA_ERROR_NOT_FOUND : result;
}
