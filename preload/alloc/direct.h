/*
 * A request that the driver serves itself (pool/direct.h). A hook makes its call in this loop:
 *
 *     struct gp_claim claim = gp_claim_here(route, api, size);
 *     while (gp_claim_attempt(&claim))
 *         claim.result = gp_driver()->cuSomething(...);
 *     return gp_claim_settle(&claim, claim.result ? 0 : id);
 *
 * An attempt is made only when the limit has room, and the GPU's lock keeps that room until the
 * claim is settled. After a refusal, ours or the driver's, the loop makes room and goes round
 * again.
 */
#pragma once

#include "device/gpu.h"
#include "pool/direct.h"

struct gp_claim {
    struct gp_gpu *gpu; /* locked; or NULL if the call is only forwarded */
    enum gp_route route;
    struct gp_call call;
    uint64_t size;
    void *owner;     /* the context that the block dies with, or its struct gp_driver_pool */
    CUresult result; /* of the last attempt, or the mishap that rules one out */

    enum gp_status status;
    unsigned attempts, remedies;
    uint64_t deadline_ns, started;
};

/* A `size` of 0 or a `device` of -1 is left to the driver, which knows what to say of it. */
struct gp_claim gp_claim_on(CUdevice device, enum gp_route route, struct gp_call call,
                            uint64_t size);
/* In the current context. */
struct gp_claim gp_claim_here(enum gp_route route, enum gp_api api, uint64_t size);
bool gp_claim_attempt(struct gp_claim *claim);
/* `id` is the new block's address or handle. Unlocks the GPU. */
CUresult gp_claim_settle(struct gp_claim *claim, uint64_t id);

/*
 * The driver's free may wait, so it is made with no lock held, between these two. By then the block
 * may be gone, and its address another's, on any device.
 */
struct gp_parting {
    struct gp_gpu *gpu; /* NULL if the block is unknown */
    enum gp_route route;
    uint64_t id, serial;
};

/* Looks for a block with an address, or with `is_array`, for an array. */
struct gp_parting gp_parting_of(uint64_t id, bool is_array);
/* Returns `result`, which is the driver's. */
CUresult gp_parting_end(struct gp_parting parting, struct gp_call call, CUresult result);

/* The context is gone, and its direct blocks with it. The caller holds the GPU's lock. */
void gp_claims_forget(struct gp_gpu *gpu, CUcontext context);
