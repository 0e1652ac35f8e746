/* The operations of pool/device.h, on the CUDA driver. Callers hold the GPU's lock. */
#pragma once

#include "base/host_memory.h"
#include "device/gpu.h"
#include "device/vmm.h"
#include "pool/pool.h"

struct gp_backend {
    struct gp_device device; /* first */
    struct gp_gpu *gpu;
    const struct gp_pool *pool;
    CUcontext context; /* that owns the memory; NULL for the stream-ordered pool */
    /* Through which to ask for free memory. The stream-ordered pool sets it at each request. */
    CUcontext query_context;
    bool may_postpone;       /* for gp_gpu_take(); set during a request that can be tried again */
    CUresult error;          /* the cause of the last GP_DEVICE_ERROR */
    CUstream stream;         /* ours, made when first needed; it dies with the context */
    CUmemoryPool async_pool; /* for use_cuda_malloc_async_allocator, made when first needed */
    struct gp_vmm vmm;       /* for a stitched pool */
};

void gp_backend_init(struct gp_backend *backend, struct gp_gpu *gpu, CUcontext context,
                     const struct gp_pool *pool);
/* The context is gone. Frees the pool's virtual and stream-ordered memory, which outlive it. */
void gp_backend_close(struct gp_backend *backend);

/* A stream that no work of the job's is on, or waits for. The context must be current. */
CUresult gp_backend_stream(struct gp_backend *backend, CUstream *stream);
/* Gives another device the access that peer access would give to a plain allocation. */
CUresult gp_backend_share(struct gp_backend *backend, CUdevice peer);
/* Makes `async_pool` release what it keeps. */
void gp_backend_trim(const struct gp_backend *backend);
/* What the host can pin, beyond the pages of all this process's pools. It reads several files. */
struct gp_host_room gp_backend_host_room(void);

/* The code that the job gets for a pool's status. */
CUresult gp_backend_result(const struct gp_backend *backend, enum gp_status status);
