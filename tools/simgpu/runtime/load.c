/* Finding the driver. */
#include "runtime.h"

#include <dlfcn.h>
#include <pthread.h>

typedef CUresult resolver(const char *name, void **function, int version, uint64_t flags,
                          void *status);

struct sim_calls sim_legacy, sim_per_thread;

static resolver *resolve; /* the form of CUDA 11 ignores the last argument */
static CUresult loaded = CUDA_ERROR_NO_DEVICE;

static bool resolve_all(struct sim_calls *calls, uint64_t flags)
{
    bool found = true;
#define RESOLVE(name, version)                                                                     \
    found &= resolve(#name, (void **)&calls->name, version, flags, NULL) == 0 && calls->name;
    SIM_DRIVER_CALLS(RESOLVE)
    return found;
}

static void load(void)
{
    bool modern = SIM_RUNTIME_VERSION >= 12000;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *unused;

    resolve = driver ? dlsym(driver, modern ? "cuGetProcAddress_v2" : "cuGetProcAddress") : NULL;
    if (!resolve)
        return;
    resolve("", &unused, 0, 0, NULL);
    resolve("cuGetProcAddress", &unused, 11030, 0, NULL);
    if (resolve("cuGetProcAddress", &unused, modern ? 12000 : 11030, 0, NULL) != CUDA_SUCCESS)
        return;
    resolve = unused;
    if (resolve_all(&sim_legacy, 0) &&
        resolve_all(&sim_per_thread, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM))
        loaded = sim_legacy.cuInit(0);
}

CUresult sim_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return loaded;
}

static CUresult look_up(const char *name, void **function, int version, uint64_t flags,
                        void *status)
{
    CUresult result = sim_load();
    return result == CUDA_SUCCESS ? resolve(name, function, version, flags, status) : result;
}

/* Its last argument came with CUDA 12. */
#if CUDART_VERSION >= 12000 && CUDART_VERSION < 14000
cudaError_t cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *status)
{
    bool modern = SIM_RUNTIME_VERSION >= 12000;
    return sim_report(look_up(name, function, SIM_RUNTIME_VERSION, flags, modern ? status : NULL));
}
#endif

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status)
{
    return sim_report(look_up(name, function, (int)version, flags, status));
}
#endif
