/* Devices, and the primary contexts that the runtime makes current behind the program's back. */
#include "runtime.h"

#include <pthread.h>
#include <string.h>

#define MAX_DEVICES 16

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUcontext primaries[MAX_DEVICES]; /* that the runtime has retained */
static _Thread_local int chosen_device;

/* Retains the device's primary context once, and brings it back to life after a reset. */
static CUresult primary_of(int device, CUcontext *context)
{
    unsigned flags;
    int active;
    CUresult result = sim_legacy.cuDevicePrimaryCtxGetState(device, &flags, &active);
    if (result != CUDA_SUCCESS)
        return result;

    pthread_mutex_lock(&lock);
    bool retained = primaries[device] != NULL;
    if (!retained || !active)
        result = sim_legacy.cuDevicePrimaryCtxRetain(&primaries[device], device);
    *context = primaries[device];
    pthread_mutex_unlock(&lock);
    if (retained && !active && result == CUDA_SUCCESS)
        result = sim_legacy.cuDevicePrimaryCtxRelease(device);
    return result;
}

static CUresult choose(int device)
{
    CUcontext context;
    CUresult result = primary_of(device, &context);
    if (result != CUDA_SUCCESS)
        return result;
    chosen_device = device;
    return sim_legacy.cuCtxSetCurrent(context);
}

CUresult sim_ready(void)
{
    CUdevice device;
    CUresult result = sim_load();
    if (result != CUDA_SUCCESS)
        return result;
    result = sim_legacy.cuCtxGetDevice(&device);
    bool lacks_context =
        result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_CONTEXT_IS_DESTROYED;
    return lacks_context ? choose(chosen_device) : result;
}

/* For the calls that need no context. */
#define RUN_WITHOUT_CONTEXT(call) sim_report(sim_load() == CUDA_SUCCESS ? (call) : sim_load())

cudaError_t cudaSetDevice(int device)
{
    return RUN_WITHOUT_CONTEXT(choose(device));
}

cudaError_t cudaGetDevice(int *device)
{
    if (sim_load() != CUDA_SUCCESS || !device)
        return RUN_WITHOUT_CONTEXT(CUDA_ERROR_INVALID_VALUE);
    if (sim_legacy.cuCtxGetDevice(device) != CUDA_SUCCESS)
        *device = chosen_device;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    return RUN_WITHOUT_CONTEXT(sim_legacy.cuDeviceGetCount(count));
}

cudaError_t cudaDeviceReset(void)
{
    int device = 0;
    cudaGetDevice(&device);
    return RUN_WITHOUT_CONTEXT(sim_legacy.cuDevicePrimaryCtxReset(device));
}

cudaError_t cudaDeviceSynchronize(void)
{
    return SIM_RUN(sim_legacy.cuCtxSynchronize());
}

cudaError_t cudaDriverGetVersion(int *version)
{
    return RUN_WITHOUT_CONTEXT(sim_legacy.cuDriverGetVersion(version));
}

cudaError_t cudaRuntimeGetVersion(int *version)
{
    *version = SIM_RUNTIME_VERSION;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    return RUN_WITHOUT_CONTEXT(
        sim_legacy.cuDeviceGetAttribute(value, (CUdevice_attribute)attribute, device));
}

/*
 * Where cudaDeviceProp keeps the attributes that we fill. One set of headers builds every runtime,
 * but CUDA 13 removed members from the middle of the structure, and CUDA 12 added some at its end.
 */
#define OFFSET(before_13, since_13) (SIM_RUNTIME_VERSION < 13000 ? (before_13) : (since_13))
#define PROPERTIES_SIZE             (SIM_RUNTIME_VERSION < 12000 ? 728 : OFFSET(1032, 1008))

static const struct member {
    enum cudaDeviceAttr attribute;
    size_t offset;
} members[] = {
    {cudaDevAttrWarpSize, 308},
    {cudaDevAttrMaxThreadsPerBlock, 320},
    {cudaDevAttrComputeCapabilityMajor, 360},
    {cudaDevAttrMultiProcessorCount, OFFSET(388, 384)},
    {cudaDevAttrPciBusId, OFFSET(584, 568)},
    {cudaDevAttrUnifiedAddressing, OFFSET(604, 588)},
};

static CUresult describe(struct cudaDeviceProp *properties, int device)
{
    if (!properties)
        return CUDA_ERROR_INVALID_VALUE;
    memset(properties, 0, PROPERTIES_SIZE);

    CUresult result = sim_legacy.cuDeviceTotalMem(&properties->totalGlobalMem, device);
    sim_legacy.cuDeviceGetName(properties->name, sizeof properties->name, device);
    sim_legacy.cuDeviceGetUuid((CUuuid *)&properties->uuid, device);
    for (size_t i = 0; i < sizeof members / sizeof *members; i++)
        cudaDeviceGetAttribute((int *)((char *)properties + members[i].offset),
                               members[i].attribute, device);
    return result;
}

/* CUDA 12 alone has the suffix. */
#undef cudaGetDeviceProperties
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    return RUN_WITHOUT_CONTEXT(describe(properties, device));
}

cudaError_t cudaGetDeviceProperties_v2(struct cudaDeviceProp *properties, int device)
{
    return RUN_WITHOUT_CONTEXT(describe(properties, device));
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer)
{
    return RUN_WITHOUT_CONTEXT(sim_legacy.cuDeviceCanAccessPeer(can, device, peer));
}

static CUresult set_peer_access(int peer, bool enabled, unsigned flags)
{
    CUcontext context;
    CUresult result = primary_of(peer, &context);
    if (result != CUDA_SUCCESS)
        return result;
    return enabled ? sim_legacy.cuCtxEnablePeerAccess(context, flags)
                   : sim_legacy.cuCtxDisablePeerAccess(context);
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags)
{
    return SIM_RUN(set_peer_access(peer, true, flags));
}

cudaError_t cudaDeviceDisablePeerAccess(int peer)
{
    return SIM_RUN(set_peer_access(peer, false, 0));
}

/* Scheduling flags, limits and priorities tune a GPU. Here they are taken, and change nothing. */
static _Atomic unsigned device_flags;

cudaError_t cudaSetDeviceFlags(unsigned flags)
{
    device_flags = flags;
    return RUN_WITHOUT_CONTEXT(CUDA_SUCCESS);
}

cudaError_t cudaGetDeviceFlags(unsigned *flags)
{
    *flags = device_flags | cudaDeviceMapHost;
    return RUN_WITHOUT_CONTEXT(CUDA_SUCCESS);
}

cudaError_t cudaDeviceSetLimit(enum cudaLimit limit, size_t value)
{
    (void)limit, (void)value;
    return SIM_RUN(CUDA_SUCCESS);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    if (least)
        *least = 0;
    if (greatest)
        *greatest = 0;
    return SIM_RUN(CUDA_SUCCESS);
}

cudaError_t cudaInitDevice(int device, unsigned scheduling, unsigned flags)
{
    CUcontext context;
    (void)scheduling, (void)flags;
    return RUN_WITHOUT_CONTEXT(primary_of(device, &context));
}
