/* cuMemAlloc and cuMemFree, where every cudaMalloc and cudaFree enters the driver. */
#include "alloc/free.h"
#include "alloc/malloc.h"
#include "startup.h"
#include "sync/capture.h"
#include "tracing/stack.h"

CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t size)
{
    CUcontext current = NULL;

    /* What is bound to fail goes to the driver, which knows which of its errors comes first. */
    if (GP_UNLIKELY(!out || size == 0))
        return gp_driver()->cuMemAlloc_v2(out, size);
    CUresult result = gp_capture_check();
    if (result != CUDA_SUCCESS ||
        gp_is_transient_error(result = gp_driver()->cuCtxGetCurrent(&current)))
        return result;
    if (GP_UNLIKELY(result != CUDA_SUCCESS || !current || !gp_startup()))
        return gp_driver()->cuMemAlloc_v2(out, size);

    gp_stack_note();
    return gp_malloc(current, size, out);
}

CUresult cuMemFree_v2(CUdeviceptr addr)
{
    bool is_compact = gp_shim_active() && gp_shim_flags->compact;
    enum gp_caller caller = GP_UNLIKELY(is_compact) ? gp_caller() : GP_CALLER_OTHER;

    /* Our settings make PyTorch collect garbage during a capture too, so that must not fail. */
    CUresult result = gp_caller_is_collecting(caller) ? CUDA_SUCCESS : gp_capture_check();
    return result == CUDA_SUCCESS ? gp_free(addr, caller) : result;
}
