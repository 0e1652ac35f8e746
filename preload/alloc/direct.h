/*
 * Requests that the driver serves itself, and the ledger only counts (pool/direct.h). The driver is
 * called only when the limit has room. After a refusal, ours or the driver's, room is made and the
 * call is tried again. Callers hold no lock, except where noted.
 */
#pragma once

#include "device/gpu.h"
#include "pool/direct.h"

struct gp_direct_request {
    enum gp_route route;
    struct gp_call call;
    uint64_t size; /* with 0 the call is only forwarded: the driver knows what to say of it */
    /* Makes the job's call, and on success sets the new block's address or handle. */
    CUresult (*forward)(const void *arguments, uint64_t *id);
    const void *arguments;

    CUdevice device;   /* with -1 the call is only forwarded */
    CUcontext context; /* that the request is made in; may be NULL */
    void *owner;       /* the context that the block dies with, or its struct gp_driver_pool */
    CUgraph graph;     /* that the block is a node of, on that route */
};

/* Names one block for good. Its id alone could come back, as another block's. */
struct gp_direct_key {
    struct gp_gpu *gpu; /* NULL if the block is not counted */
    enum gp_route route;
    uint64_t id, serial;
};

/* `key` may be NULL. */
CUresult gp_direct_alloc(const struct gp_direct_request *request, struct gp_direct_key *key);
/* Takes the device, the context and the owner from the current context. */
CUresult gp_direct_alloc_in_context(struct gp_direct_request request);

/*
 * The driver's free may wait for the GPU, so it is made between these two, with no lock held. The
 * first looks for an address, or with `is_array` for an array. The second returns the driver's
 * `result`.
 */
struct gp_direct_key gp_direct_begin_free(uint64_t id, bool is_array);
CUresult gp_direct_end_free(struct gp_direct_key key, struct gp_call call, CUresult result);

/* With the GPU's lock held: removes a block that is gone. */
void gp_direct_drop(struct gp_gpu *gpu, struct gp_direct *block, struct gp_call call);
/* With the GPU's lock held: the context is gone, and its direct blocks with it. */
void gp_direct_forget(struct gp_gpu *gpu, CUcontext context);
