/*
 * The driver's pool for the allocation nodes of graphs, of which each device has one. The driver
 * takes the memory at an upload or a launch, and keeps it until a trim. A node's block is live from
 * when the node is made, so that a job that cannot fit is refused there. The ledger is charged the
 * larger of the two: what the pool holds, and the live blocks.
 *
 * Callers hold the GPU's lock, except where noted.
 */
#pragma once

#include "device/gpu.h"
#include "pool/direct.h"

/* The memory behind a set of blocks: each step of the pool's that one of them touches. */
struct gp_footprint {
    uint64_t bytes, end;
};

/* Add the blocks in the order of their addresses. */
static inline void gp_footprint_add(struct gp_footprint *footprint, uint64_t addr, uint64_t size)
{
    uint64_t start = gp_max(addr - addr % GP_DRIVER_POOL_STEP, footprint->end);

    footprint->end = gp_max(gp_round_up(addr + size, GP_DRIVER_POOL_STEP), start);
    footprint->bytes += footprint->end - start;
}

/* What one launch or upload asks of the pool. */
struct gp_graph_demand {
    uint64_t exec; /* a number that no other executable graph has had */
    struct gp_stream stream;
    uint64_t missing;  /* its footprint, less that of its outputs that are still live */
    uint64_t new_live; /* its outputs that were freed, and will be live again */
    uint64_t growth;   /* of the pool, at most. gp_graph_pool_estimate() sets it */
};

/* Returns how much the ledger's charge would rise. */
uint64_t gp_graph_pool_estimate(struct gp_gpu *gpu, struct gp_graph_demand *demand);
/*
 * A launch may wait for the GPU, so it is made between these two with no lock held. Under a limit,
 * its growth is charged meanwhile. `has_pinned`: it has given memory to blocks that had none.
 */
void gp_graph_pool_begin_launch(struct gp_gpu *gpu, const struct gp_graph_demand *demand);
void gp_graph_pool_end_launch(struct gp_gpu *gpu, const struct gp_graph_demand *demand,
                              bool has_succeeded, bool has_pinned);
/* While a thread is between the two, the pool is not trimmed. */
bool gp_graph_pool_is_launching(const struct gp_gpu *gpu);
uint64_t gp_graph_pool_launches_begun(const struct gp_gpu *gpu);
/* With no lock held. */
void gp_graph_pool_await_launches(struct gp_gpu *gpu, uint64_t deadline_ns);

/* Call the first before the block is added to the ledger, and the second after it is removed. */
void gp_graph_pool_note_alloc(struct gp_gpu *gpu, uint64_t size);
void gp_graph_pool_note_free(struct gp_gpu *gpu, bool was_launched, struct gp_call call);
/* Whether `call` only made a free node, for a block that has its memory until that node runs. */
bool gp_graph_pool_frees_at_launch(const struct gp_direct *block, struct gp_call call);

void gp_graph_pool_refresh(struct gp_gpu *gpu);
/* Makes the pool release what no block and no queued launch needs. True if the charge fell. */
bool gp_graph_pool_trim(struct gp_gpu *gpu);
