#include "trace/event.h"

#define POOL   (GP_KEY_DEVICE | GP_KEY_POOL)
#define BLOCK  (POOL | GP_KEY_ADDR | GP_KEY_SIZE)
#define CALL   (GP_KEY_STREAM | GP_KEY_API)
#define TENSOR (GP_KEY_DEVICE | GP_KEY_ADDR | GP_KEY_SIZE)

const struct gp_op_form gp_op_forms[GP_OPS] = {
    [GP_OP_UNKNOWN] = {"", 0},
    [GP_OP_ALLOC] = {"alloc", BLOCK | CALL},
    [GP_OP_ALLOC_FAILED] = {"alloc_failed", POOL | GP_KEY_SIZE | CALL | GP_KEY_REASON},
    [GP_OP_FREE] = {"free", BLOCK | CALL},
    [GP_OP_FREE_REFUSED] = {"free_refused", POOL | GP_KEY_ADDR | CALL},
    [GP_OP_REUSABLE] = {"reusable", BLOCK},
    [GP_OP_EXPORT] = {"export", BLOCK},
    [GP_OP_TRIM] = {"trim", POOL},
    [GP_OP_TRIM_TO] = {"trim_to", POOL | GP_KEY_SIZE},
    [GP_OP_TRIM_HOST] = {"trim_host", POOL | GP_KEY_SIZE},
    [GP_OP_EVICT] = {"evict", POOL | GP_KEY_SIZE},
    [GP_OP_PASSED] = {"passed", POOL},
    [GP_OP_HAND_OVER] = {"hand_over", POOL},
    [GP_OP_WARMUP_END] = {"warmup_end", POOL},
    [GP_OP_MAX_IDLE] = {"max_idle", POOL | GP_KEY_SIZE},
    [GP_OP_POOL_OPEN] = {"pool_open", POOL | GP_KEY_SIZE},
    [GP_OP_POOL_CLOSE] = {"pool_close", POOL},
    [GP_OP_DEVICE_OPEN] = {"device_open", GP_KEY_DEVICE | GP_KEY_SIZE},
    [GP_OP_DRIVER_POOLS] = {"driver_pools", GP_KEY_DEVICE | GP_KEY_SIZE},
    [GP_OP_GRAPH_POOL] = {"graph_pool", GP_KEY_DEVICE | GP_KEY_SIZE},
    [GP_OP_MAKE_ROOM] = {"make_room", GP_KEY_DEVICE | GP_KEY_SIZE},
    [GP_OP_REFUSAL] = {"refusal", GP_KEY_DEVICE | GP_KEY_SIZE | CALL | GP_KEY_REASON},
    [GP_OP_SEGMENT] = {"segment", BLOCK},
    [GP_OP_TENSOR_ALLOC] = {"tensor_alloc", TENSOR | GP_KEY_STREAM},
    [GP_OP_TENSOR_FREE] = {"tensor_free", TENSOR},
    [GP_OP_TENSOR_PEAK] = {"tensor_peak", GP_KEY_DEVICE | GP_KEY_SIZE},
    [GP_OP_RECOVERED] = {"recovered", GP_KEY_DEVICE},
    [GP_OP_CHUNK_ALLOC] = {"chunk_alloc", BLOCK},
    [GP_OP_CHUNK_REFUSED] = {"chunk_refused", POOL | GP_KEY_SIZE | GP_KEY_REASON},
    [GP_OP_CHUNK_FREE] = {"chunk_free", BLOCK},
    [GP_OP_AVAILABLE] = {"available", POOL | GP_KEY_SIZE},
    [GP_OP_HOST_ALLOC] = {"host_alloc", BLOCK},
    [GP_OP_HOST_FREE] = {"host_free", BLOCK},
    [GP_OP_HOST_AVAILABLE] = {"host_available", POOL | GP_KEY_SIZE},
    [GP_OP_RANGE_ALLOC] = {"range_alloc", BLOCK},
    [GP_OP_RANGE_FREE] = {"range_free", BLOCK},
    [GP_OP_ALIAS] = {"alias", BLOCK},
    [GP_OP_MODULE] = {"module", 0},
    [GP_OP_STACK] = {"stack", 0},
    [GP_OP_END] = {"end", 0},
};

const char *const gp_api_names[GP_APIS] = {
    [GP_API_NONE] = "",
    [GP_API_MEM_ALLOC] = "cuMemAlloc",
    [GP_API_MEM_FREE] = "cuMemFree",
    [GP_API_MEM_FREE_ASYNC] = "cuMemFreeAsync",
    [GP_API_MEM_ALLOC_ASYNC] = "cuMemAllocAsync",
    [GP_API_MEM_ALLOC_FROM_POOL] = "cuMemAllocFromPoolAsync",
    [GP_API_MEM_ALLOC_PITCH] = "cuMemAllocPitch",
    [GP_API_MEM_ALLOC_MANAGED] = "cuMemAllocManaged",
    [GP_API_MEM_CREATE] = "cuMemCreate",
    [GP_API_MEM_RELEASE] = "cuMemRelease",
    [GP_API_MEM_UNMAP] = "cuMemUnmap",
    [GP_API_ARRAY_CREATE] = "cuArrayCreate",
    [GP_API_ARRAY_3D_CREATE] = "cuArray3DCreate",
    [GP_API_ARRAY_DESTROY] = "cuArrayDestroy",
    [GP_API_MIPMAP_CREATE] = "cuMipmappedArrayCreate",
    [GP_API_MIPMAP_DESTROY] = "cuMipmappedArrayDestroy",
    [GP_API_GRAPH_ADD_NODE] = "cuGraphAddNode",
    [GP_API_GRAPH_UPLOAD] = "cuGraphUpload",
    [GP_API_GRAPH_LAUNCH] = "cuGraphLaunch",
    [GP_API_GRAPH_DESTROY] = "cuGraphDestroy",
    [GP_API_TENSOR] = "tensor",
};

const char *const gp_route_names[GP_ROUTES] = {
    [GP_PLAIN] = "plain",     [GP_STREAM_ORDERED] = "stream_ordered",
    [GP_GRAPH] = "graph",     [GP_PITCHED] = "pitched",
    [GP_VIRTUAL] = "virtual", [GP_ARRAY] = "array",
    [GP_MANAGED] = "managed",
};

const char *const gp_cache_names[GP_CACHES] = {
    [GP_NO_CACHE] = "",     [GP_CACHE_PYTORCH] = "PyTorch", [GP_CACHE_PADDLE] = "Paddle",
    [GP_CACHE_JAX] = "JAX", [GP_CACHE_CUPY] = "CuPy",
};

const char *const gp_reason_names[] = {
    [GP_OK] = "",
    [GP_OVER_LIMIT] = "limit",
    [GP_DEVICE_FULL] = "device_full",
    [GP_DEVICE_ERROR] = "device_error",
    [GP_INJECTED] = "injected",
    [GP_NO_HOST_MEMORY] = "host_memory",
    [GP_POSTPONED] = "postponed",
};
