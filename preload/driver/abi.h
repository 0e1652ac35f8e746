/*
 * The driver's functions under their exact symbol names. Left to itself, cuda.h turns a plain name
 * into its newest ABI; this switch makes it declare each old and per-thread form instead.
 */
#pragma once

#define __CUDA_API_VERSION_INTERNAL /* NOLINT(bugprone-reserved-identifier) */
#include <cuda.h>

/* What older headers lack. A shim built with any of them serves every driver. */
#if CUDA_VERSION < 11070
typedef int CUmemRangeHandleType;
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr dptr, size_t size,
                                       CUmemRangeHandleType handleType, unsigned long long flags);
#endif

#if CUDA_VERSION < 12000
#define CU_POINTER_ATTRIBUTE_MAPPING_SIZE      18
#define CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR 19
#define CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID   20
typedef int CUdriverProcAddressQueryResult;
CUresult cuGetProcAddress_v2(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *symbolStatus);
CUresult cuCtxGetId(CUcontext ctx, unsigned long long *ctxId);

#define CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD 2
#define CUDA_GRAPH_INSTANTIATE_ERROR       1
typedef struct {
    cuuint64_t flags;
    CUstream hUploadStream;
    CUgraphNode hErrNode_out;
    int result_out;
} CUDA_GRAPH_INSTANTIATE_PARAMS;
typedef struct CUgraphExecUpdateResultInfo_st CUgraphExecUpdateResultInfo;
CUresult cuGraphInstantiateWithParams(CUgraphExec *phGraphExec, CUgraph hGraph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS *instantiateParams);
__typeof__(cuGraphInstantiateWithParams) cuGraphInstantiateWithParams_ptsz;
CUresult cuGraphExecUpdate_v2(CUgraphExec hGraphExec, CUgraph hGraph,
                              CUgraphExecUpdateResultInfo *resultInfo);
#endif

#if CUDA_VERSION < 12020
#define CU_MEM_LOCATION_TYPE_HOST        ((CUmemLocationType)2)
#define CU_MEM_LOCATION_TYPE_HOST_NUMA   ((CUmemLocationType)3)
#define CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID ((CUdevice_attribute)134)
typedef struct {
    CUgraphNodeType type;
    int reserved0[3];
    union {
        CUDA_MEM_ALLOC_NODE_PARAMS alloc;
        struct {
            CUdeviceptr dptr;
        } free;
    };
} CUgraphNodeParams;
CUresult cuGraphAddNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                        size_t numDependencies, CUgraphNodeParams *nodeParams);
#endif

#if CUDA_VERSION < 12010
#define CU_CTX_SYNC_MEMOPS 0x80
CUresult cuCtxSetFlags(unsigned flags);
CUresult cuMulticastBindAddr(CUmemGenericAllocationHandle mcHandle, size_t mcOffset,
                             CUdeviceptr memptr, size_t size, unsigned long long flags);
#endif

#if CUDA_VERSION < 12030
typedef struct CUgraphEdgeData_st CUgraphEdgeData;
CUresult cuStreamBeginCaptureToGraph(CUstream hStream, CUgraph hGraph,
                                     const CUgraphNode *dependencies,
                                     const CUgraphEdgeData *dependencyData, size_t numDependencies,
                                     CUstreamCaptureMode mode);
__typeof__(cuStreamBeginCaptureToGraph) cuStreamBeginCaptureToGraph_ptsz;
CUresult cuGraphAddNode_v2(CUgraphNode *phGraphNode, CUgraph hGraph,
                           const CUgraphNode *dependencies, const CUgraphEdgeData *dependencyData,
                           size_t numDependencies, CUgraphNodeParams *nodeParams);
#endif

#if CUDA_VERSION < 12040
typedef struct CUgreenCtx_st *CUgreenCtx;
CUresult cuStreamGetGreenCtx(CUstream hStream, CUgreenCtx *phCtx);
CUresult cuCtxFromGreenCtx(CUcontext *pContext, CUgreenCtx hCtx);
CUresult cuGreenCtxDestroy(CUgreenCtx hCtx);
#endif

#if CUDA_VERSION < 12050
CUresult cuCtxRecordEvent(CUcontext hCtx, CUevent hEvent);
CUresult cuCtxWaitEvent(CUcontext hCtx, CUevent hEvent);
#endif

#if CUDA_VERSION < 13000
CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool_out, CUmemLocation *location,
                                CUmemAllocationType type);
__typeof__(cuMemGetDefaultMemPool) cuMemGetMemPool;
CUresult cuMemSetMemPool(CUmemLocation *location, CUmemAllocationType type, CUmemoryPool pool);
#define CU_MEM_ALLOCATION_TYPE_MANAGED ((CUmemAllocationType)2)
#endif

#if CUDA_VERSION < 13010
CUresult cuMulticastBindAddr_v2(CUmemGenericAllocationHandle mcHandle, CUdevice dev,
                                size_t mcOffset, CUdeviceptr memptr, size_t size,
                                unsigned long long flags);
#endif

#if CUDA_VERSION < 13020
typedef struct CUstreamCigCaptureParams_st CUstreamCigCaptureParams;
CUresult cuStreamBeginCaptureToCig(CUstream hStream, CUstreamCigCaptureParams *params);
CUresult cuStreamEndCaptureToCig(CUstream hStream);
__typeof__(cuStreamBeginCaptureToCig) cuStreamBeginCaptureToCig_ptsz;
__typeof__(cuStreamEndCaptureToCig) cuStreamEndCaptureToCig_ptsz;
#endif

#if CUDA_VERSION < 13030
typedef cuuint32_t CUlogicalEndpointId;
CUresult cuLogicalEndpointBindAddr(CUlogicalEndpointId leId, CUdevice dev, cuuint64_t offset,
                                   void *ptr, cuuint64_t size, unsigned long long flags);
typedef void (*CUgraphRecaptureCallback)(void);
CUresult cuStreamBeginRecaptureToGraph(CUstream hStream, CUstreamCaptureMode mode, CUgraph hGraph,
                                       CUgraphRecaptureCallback callbackFunc, void *userData);
__typeof__(cuStreamBeginRecaptureToGraph) cuStreamBeginRecaptureToGraph_ptsz;
#endif

#if CUDA_VERSION < 13040
__typeof__(cuGraphAddNode_v2) cuGraphAddNode_v3;
#endif

/* NVML's header comes only with the whole toolkit. Its results are 0 for success. */
struct gp_nvml_memory {
    unsigned long long total, free, used;
};

struct gp_nvml_memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

int nvmlDeviceGetMemoryInfo(void *device, struct gp_nvml_memory *memory);
int nvmlDeviceGetMemoryInfo_v2(void *device, struct gp_nvml_memory_v2 *memory);

/* In a per-thread (_ptsz) call, stream 0 is the thread's own. This names it for any other call. */
static inline CUstream gp_per_thread(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD;
}

/* The device whose memory a location names, or -1. */
static inline CUdevice gp_location_device(const CUmemLocation *location)
{
    const CUmemLocationType locality_domain = 6; /* its id is two bytes: the device, the domain */

    if (location->type == locality_domain)
        return *(const unsigned char *)&location->id;
    return location->type == CU_MEM_LOCATION_TYPE_DEVICE ? location->id : -1;
}
