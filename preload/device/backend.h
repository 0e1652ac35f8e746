/* The pool's device, on the CUDA driver. Callers hold the GPU's lock. */
#pragma once

#include "device/gpu.h"
#include "device/vmm.h"
#include "pool/pool.h"

struct gp_backend {
    struct gp_device device; /* first */
    struct gp_gpu *gpu;
    CUcontext context; /* NULL for the stream-ordered pool */
    const struct gp_pool *pool;
    CUresult error;                   /* behind the last GP_DEVICE_ERROR */
    CUstream stream;                  /* ours, made when first needed; it dies with the context */
    CUmemoryPool async_pool;          /* for use_cuda_malloc_async_allocator, likewise */
    struct gp_virtual virtual_memory; /* for a stitched pool */
};

void gp_backend_init(struct gp_backend *backend, struct gp_gpu *gpu, CUcontext context,
                     const struct gp_pool *pool);
/* The context is gone. Frees what of the pool outlived it. */
void gp_backend_close(struct gp_backend *backend);

/* A stream that no work of the job's is on, or waits for. The context must be current. */
CUresult gp_backend_stream(struct gp_backend *backend, CUstream *stream);
/* Gives another device the access that peer access would give to a plain allocation. */
CUresult gp_backend_share(struct gp_backend *backend, CUdevice peer);
/* Gives up what the driver keeps on our behalf. */
void gp_backend_trim(const struct gp_backend *backend);

/* The code that the job gets for a pool's status. */
CUresult gp_backend_result(const struct gp_backend *backend, enum gp_status status);
