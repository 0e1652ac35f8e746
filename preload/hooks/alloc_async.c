/* cuMemAllocAsync, cuMemAllocFromPoolAsync and cuMemFreeAsync. */
#include "alloc/direct.h"
#include "alloc/free.h"
#include "alloc/graph.h"
#include "alloc/stream_ordered.h"
#include "device/driver_pools.h"
#include "driver/context.h"
#include "hooks/workspace_trial.h"
#include "startup.h"
#include "sync/capture.h"
#include "tracing/stack.h"

struct arguments {
    CUdeviceptr *out;
    size_t size;
    CUmemoryPool pool; /* NULL for the current one of the stream's device */
    CUstream stream;
    bool is_per_thread; /* the job made the _ptsz form of the call */
};

static CUresult forward(const void *arguments, uint64_t *id)
{
    const struct gp_driver *driver = gp_driver();
    const struct arguments *call = arguments;
    __typeof__(cuMemAllocAsync) *from_current =
        call->is_per_thread ? driver->cuMemAllocAsync_ptsz : driver->cuMemAllocAsync;
    __typeof__(cuMemAllocFromPoolAsync) *from_pool = call->is_per_thread
                                                         ? driver->cuMemAllocFromPoolAsync_ptsz
                                                         : driver->cuMemAllocFromPoolAsync;

    CUresult result = call->pool ? from_pool(call->out, call->size, call->pool, call->stream)
                                 : from_current(call->out, call->size, call->stream);
    *id = result == CUDA_SUCCESS && call->out ? *call->out : 0;
    return result;
}

/* `graph` is the one that the stream is captured into, or NULL. */
static CUresult allocate_in_driver(const struct arguments *call, CUstream handle, CUgraph graph)
{
    struct gp_driver_pool *pool = NULL;
    struct gp_stream stream;
    CUdevice device;

    CUresult result = gp_stream_identify(handle, &stream);
    if (gp_is_transient_error(result) ||
        gp_is_transient_error(result = gp_context_get_device(stream.context, &device)) ||
        gp_is_transient_error(result = gp_driver_pool_find(call->pool, device, &pool)))
        return result;

    struct gp_direct_request request = {
        .route = GP_STREAM_ORDERED,
        .call.api = call->pool ? GP_API_MEM_ALLOC_FROM_POOL : GP_API_MEM_ALLOC_ASYNC,
        .call.stream = (uintptr_t)handle,
        .size = call->size,
        .forward = forward,
        .arguments = call,
        .device = pool ? gp_gpu_device(pool->gpu) : -1,
        .context = gp_stream_is_green(handle) ? NULL : stream.context,
        .owner = pool,
    };
    if (pool && pool->is_managed) {
        request.route = GP_MANAGED;
        request.device = device;
        request.owner = NULL;
    }
    if (graph && request.route == GP_STREAM_ORDERED)
        return gp_graph_alloc(request, graph);
    return graph ? forward(call, &(uint64_t){0}) : gp_direct_alloc(&request, NULL);
}

static CUresult allocate_in_capture(const struct arguments *call, CUstream stream)
{
    CUgraph graph;
    CUresult result = gp_stream_graph(stream, &graph);

    if (graph)
        return allocate_in_driver(call, stream, graph);
    return gp_is_transient_error(result) ? result : forward(call, &(uint64_t){0});
}

static CUresult allocate(const struct arguments *call)
{
    CUstream stream = call->is_per_thread ? gp_per_thread(call->stream) : call->stream;
    bool is_capturing;
    uint64_t id;

    if (GP_UNLIKELY(!call->out || call->size == 0 || !gp_startup()))
        return forward(call, &id);
    CUresult result = gp_capture_query(stream, &is_capturing);
    if (GP_UNLIKELY(is_capturing))
        return gp_is_transient_error(result) ? result : allocate_in_capture(call, stream);
    if ((result = gp_capture_check()) != CUDA_SUCCESS)
        return result;
    if (gp_is_workspace_trial()) {
        *call->out = GP_WORKSPACE_TRIAL_ADDRESS;
        return CUDA_SUCCESS;
    }

    gp_stack_note();
    if (gp_shim_flags->stream_ordered &&
        gp_stream_ordered_alloc(call->out, call->size, call->pool, stream, &result))
        return result;
    return allocate_in_driver(call, stream, NULL);
}

CUresult cuMemAllocAsync(CUdeviceptr *out, size_t size, CUstream stream)
{
    return allocate(&(struct arguments){out, size, NULL, stream, false});
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *out, size_t size, CUstream stream)
{
    return allocate(&(struct arguments){out, size, NULL, stream, true});
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream stream)
{
    return pool ? allocate(&(struct arguments){out, size, pool, stream, false})
                : gp_driver()->cuMemAllocFromPoolAsync(out, size, pool, stream);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *out, size_t size, CUmemoryPool pool,
                                      CUstream stream)
{
    return pool ? allocate(&(struct arguments){out, size, pool, stream, true})
                : gp_driver()->cuMemAllocFromPoolAsync_ptsz(out, size, pool, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr addr, CUstream stream)
{
    if (GP_UNLIKELY(addr == GP_WORKSPACE_TRIAL_ADDRESS))
        return CUDA_SUCCESS;
    return gp_free_async(addr, stream, gp_driver()->cuMemFreeAsync, stream);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr addr, CUstream stream)
{
    if (GP_UNLIKELY(addr == GP_WORKSPACE_TRIAL_ADDRESS))
        return CUDA_SUCCESS;
    return gp_free_async(addr, gp_per_thread(stream), gp_driver()->cuMemFreeAsync_ptsz, stream);
}
