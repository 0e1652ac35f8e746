/* The driver symbols that the shim uses. Exports, look-ups and bindings come from these lists. */
#pragma once

#include "driver/abi.h"

#define GP_DRIVER_LIBRARY "libcuda.so.1"

/*
 * The hooks. A row has the symbol that the shim exports, its name in cuGetProcAddress, the CUDA
 * version that introduced that ABI, and whether it is the per-thread-stream form.
 */
// clang-format off
#define GP_HOOKS(X) \
    X(cuGetProcAddress,                   "cuGetProcAddress",              11030, false) \
    X(cuGetProcAddress_v2,                "cuGetProcAddress",              12000, false) \
    X(cuMemAlloc_v2,                      "cuMemAlloc",                     3020, false) \
    X(cuMemFree_v2,                       "cuMemFree",                      3020, false) \
    X(cuMemFreeAsync,                     "cuMemFreeAsync",                11020, false) \
    X(cuMemFreeAsync_ptsz,                "cuMemFreeAsync",                11020, true)  \
    X(cuMemAllocAsync,                    "cuMemAllocAsync",               11020, false) \
    X(cuMemAllocAsync_ptsz,               "cuMemAllocAsync",               11020, true)  \
    X(cuMemAllocFromPoolAsync,            "cuMemAllocFromPoolAsync",       11020, false) \
    X(cuMemAllocFromPoolAsync_ptsz,       "cuMemAllocFromPoolAsync",       11020, true)  \
    X(cuMemAllocPitch_v2,                 "cuMemAllocPitch",                3020, false) \
    X(cuMemAllocManaged,                  "cuMemAllocManaged",              6000, false) \
    X(cuArrayCreate_v2,                   "cuArrayCreate",                  3020, false) \
    X(cuArray3DCreate_v2,                 "cuArray3DCreate",                3020, false) \
    X(cuArrayDestroy,                     "cuArrayDestroy",                 2000, false) \
    X(cuMipmappedArrayCreate,             "cuMipmappedArrayCreate",         5000, false) \
    X(cuMipmappedArrayDestroy,            "cuMipmappedArrayDestroy",        5000, false) \
    X(cuMemCreate,                        "cuMemCreate",                   10020, false) \
    X(cuMemRetainAllocationHandle,        "cuMemRetainAllocationHandle",   11000, false) \
    X(cuMemRelease,                       "cuMemRelease",                  10020, false) \
    X(cuMemMap,                           "cuMemMap",                      10020, false) \
    X(cuMemUnmap,                         "cuMemUnmap",                    10020, false) \
    X(cuMemAddressFree,                   "cuMemAddressFree",              10020, false) \
    X(cuMemSetAccess,                     "cuMemSetAccess",                10020, false) \
    X(cuMemGetAccess,                     "cuMemGetAccess",                10020, false) \
    X(cuMemGetInfo_v2,                    "cuMemGetInfo",                   3020, false) \
    X(cuDeviceTotalMem_v2,                "cuDeviceTotalMem",               3020, false) \
    X(cuMemPoolCreate,                    "cuMemPoolCreate",               11020, false) \
    X(cuMemPoolGetAttribute,              "cuMemPoolGetAttribute",         11020, false) \
    X(cuMemPoolSetAttribute,              "cuMemPoolSetAttribute",         11020, false) \
    X(cuMemPoolTrimTo,                    "cuMemPoolTrimTo",               11020, false) \
    X(cuMemPoolSetAccess,                 "cuMemPoolSetAccess",            11020, false) \
    X(cuMemPoolDestroy,                   "cuMemPoolDestroy",              11020, false) \
    X(cuDeviceSetMemPool,                 "cuDeviceSetMemPool",            11020, false) \
    X(cuMemSetMemPool,                    "cuMemSetMemPool",               13000, false) \
    X(cuMemGetMemPool,                    "cuMemGetMemPool",               13000, false) \
    X(cuMemGetDefaultMemPool,             "cuMemGetDefaultMemPool",        13000, false) \
    X(cuGraphAddMemAllocNode,             "cuGraphAddMemAllocNode",        11040, false) \
    X(cuGraphAddMemFreeNode,              "cuGraphAddMemFreeNode",         11040, false) \
    X(cuGraphAddNode,                     "cuGraphAddNode",                12020, false) \
    X(cuGraphAddNode_v2,                  "cuGraphAddNode",                12030, false) \
    X(cuGraphAddNode_v3,                  "cuGraphAddNode",                13040, false) \
    X(cuGraphDestroy,                     "cuGraphDestroy",                10000, false) \
    X(cuGraphInstantiate,                 "cuGraphInstantiate",            10000, false) \
    X(cuGraphInstantiate_v2,              "cuGraphInstantiate",            11000, false) \
    X(cuGraphInstantiateWithFlags,        "cuGraphInstantiateWithFlags",   11040, false) \
    X(cuGraphInstantiateWithParams,       "cuGraphInstantiateWithParams",  12000, false) \
    X(cuGraphInstantiateWithParams_ptsz,  "cuGraphInstantiateWithParams",  12000, true)  \
    X(cuGraphExecUpdate,                  "cuGraphExecUpdate",             10020, false) \
    X(cuGraphExecUpdate_v2,               "cuGraphExecUpdate",             12000, false) \
    X(cuGraphExecDestroy,                 "cuGraphExecDestroy",            10000, false) \
    X(cuGraphUpload,                      "cuGraphUpload",                 11010, false) \
    X(cuGraphUpload_ptsz,                 "cuGraphUpload",                 11010, true)  \
    X(cuGraphLaunch,                      "cuGraphLaunch",                 10000, false) \
    X(cuGraphLaunch_ptsz,                 "cuGraphLaunch",                 10000, true)  \
    X(cuDeviceGraphMemTrim,               "cuDeviceGraphMemTrim",          11040, false) \
    X(cuMemGetAddressRange_v2,            "cuMemGetAddressRange",           3020, false) \
    X(cuPointerGetAttribute,              "cuPointerGetAttribute",          4000, false) \
    X(cuPointerGetAttributes,             "cuPointerGetAttributes",         7000, false) \
    X(cuPointerSetAttribute,              "cuPointerSetAttribute",          6000, false) \
    X(cuMemHostGetDevicePointer_v2,       "cuMemHostGetDevicePointer",      3020, false) \
    X(cuMemHostGetFlags,                  "cuMemHostGetFlags",              2030, false) \
    X(cuMemGetHandleForAddressRange,      "cuMemGetHandleForAddressRange", 11070, false) \
    X(cuMulticastBindAddr,                "cuMulticastBindAddr",           12010, false) \
    X(cuMulticastBindAddr_v2,             "cuMulticastBindAddr",           13010, false) \
    X(cuLogicalEndpointBindAddr,          "cuLogicalEndpointBindAddr",     13030, false) \
    X(cuIpcGetMemHandle,                  "cuIpcGetMemHandle",              4010, false) \
    X(cuIpcOpenMemHandle,                 "cuIpcOpenMemHandle",             4010, false) \
    X(cuIpcOpenMemHandle_v2,              "cuIpcOpenMemHandle",            11000, false) \
    X(cuIpcCloseMemHandle,                "cuIpcCloseMemHandle",            4010, false) \
    X(cuCtxDestroy,                       "cuCtxDestroy",                   2000, false) \
    X(cuCtxDestroy_v2,                    "cuCtxDestroy",                   4000, false) \
    X(cuCtxDetach,                        "cuCtxDetach",                    2000, false) \
    X(cuGreenCtxDestroy,                  "cuGreenCtxDestroy",             12040, false) \
    X(cuDevicePrimaryCtxRetain,           "cuDevicePrimaryCtxRetain",       7000, false) \
    X(cuDevicePrimaryCtxRelease,          "cuDevicePrimaryCtxRelease",      7000, false) \
    X(cuDevicePrimaryCtxRelease_v2,       "cuDevicePrimaryCtxRelease",     11000, false) \
    X(cuDevicePrimaryCtxReset,            "cuDevicePrimaryCtxReset",        7000, false) \
    X(cuDevicePrimaryCtxReset_v2,         "cuDevicePrimaryCtxReset",       11000, false) \
    X(cuCtxEnablePeerAccess,              "cuCtxEnablePeerAccess",          4000, false) \
    X(cuCtxDisablePeerAccess,             "cuCtxDisablePeerAccess",         4000, false) \
    X(cuStreamBeginCapture,               "cuStreamBeginCapture",          10000, false) \
    X(cuStreamBeginCapture_ptsz,          "cuStreamBeginCapture",          10000, true)  \
    X(cuStreamBeginCapture_v2,            "cuStreamBeginCapture",          10010, false) \
    X(cuStreamBeginCapture_v2_ptsz,       "cuStreamBeginCapture",          10010, true)  \
    X(cuStreamBeginCaptureToGraph,        "cuStreamBeginCaptureToGraph",   12030, false) \
    X(cuStreamBeginCaptureToGraph_ptsz,   "cuStreamBeginCaptureToGraph",   12030, true)  \
    X(cuStreamBeginRecaptureToGraph,      "cuStreamBeginRecaptureToGraph", 13030, false) \
    X(cuStreamBeginRecaptureToGraph_ptsz, "cuStreamBeginRecaptureToGraph", 13030, true)  \
    X(cuStreamBeginCaptureToCig,          "cuStreamBeginCaptureToCig",     13010, false) \
    X(cuStreamBeginCaptureToCig_ptsz,     "cuStreamBeginCaptureToCig",     13010, true)  \
    X(cuStreamEndCaptureToCig,            "cuStreamEndCaptureToCig",       13010, false) \
    X(cuStreamEndCaptureToCig_ptsz,       "cuStreamEndCaptureToCig",       13010, true)  \
    X(cuStreamEndCapture,                 "cuStreamEndCapture",            10000, false) \
    X(cuStreamEndCapture_ptsz,            "cuStreamEndCapture",            10000, true)  \
    X(cuStreamDestroy,                    "cuStreamDestroy",                2000, false) \
    X(cuStreamDestroy_v2,                 "cuStreamDestroy",                4000, false)
// clang-format on

#define GP_NVML_LIBRARY "libnvidia-ml.so.1"
/* NVML has no resolver, so these are only exported and given out by dlsym. */
#define GP_NVML_HOOKS(X) X(nvmlDeviceGetMemoryInfo) X(nvmlDeviceGetMemoryInfo_v2)

/* What the shim calls but does not hook. */
#define GP_DRIVER_CALLS(X)                                                                         \
    X(cuCtxFromGreenCtx)                                                                           \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxGetDevice)                                                                              \
    X(cuCtxGetFlags)                                                                               \
    X(cuCtxGetId)                                                                                  \
    X(cuCtxPopCurrent_v2)                                                                          \
    X(cuCtxPushCurrent_v2)                                                                         \
    X(cuCtxRecordEvent)                                                                            \
    X(cuCtxSetFlags)                                                                               \
    X(cuCtxSynchronize)                                                                            \
    X(cuCtxWaitEvent)                                                                              \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetDefaultMemPool)                                                                   \
    X(cuDeviceGetGraphMemAttribute)                                                                \
    X(cuDeviceGetMemPool)                                                                          \
    X(cuDeviceGetUuid_v2)                                                                          \
    X(cuDevicePrimaryCtxGetState)                                                                  \
    X(cuDriverGetVersion)                                                                          \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy_v2)                                                                           \
    X(cuEventQuery)                                                                                \
    X(cuEventRecord)                                                                               \
    X(cuEventSynchronize)                                                                          \
    X(cuGraphChildGraphNodeGetGraph)                                                               \
    X(cuGraphGetNodes)                                                                             \
    X(cuGraphMemAllocNodeGetParams)                                                                \
    X(cuGraphMemFreeNodeGetParams)                                                                 \
    X(cuGraphNodeGetType)                                                                          \
    X(cuLaunchHostFunc)                                                                            \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemExportToShareableHandle)                                                                \
    X(cuMemImportFromShareableHandle)                                                              \
    X(cuMemPoolGetAccess)                                                                          \
    X(cuMemsetD8Async)                                                                             \
    X(cuStreamCreate)                                                                              \
    X(cuStreamGetCaptureInfo_v2)                                                                   \
    X(cuStreamGetCtx)                                                                              \
    X(cuStreamGetGreenCtx)                                                                         \
    X(cuStreamIsCapturing)                                                                         \
    X(cuStreamQuery)                                                                               \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamWaitEvent)                                                                           \
    X(cuThreadExchangeStreamCaptureMode)
