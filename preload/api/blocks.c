/* The public fixed-block allocator: a set of ids over one allocation, made as the job's own are. */
#include "base/lock.h"
#include "driver/abi.h"
#include "pool/ids.h"

#include <growpool/growpool.h>
#include <stdlib.h>

struct growpool_blocks {
    struct gp_lock lock;
    struct gp_ids ids;
    CUdeviceptr base;
    unsigned long long buffer_id;
};

static enum growpool_status status_of(CUresult result)
{
    if (result == CUDA_SUCCESS)
        return GROWPOOL_OK;
    return result == CUDA_ERROR_OUT_OF_MEMORY ? GROWPOOL_OUT_OF_MEMORY : GROWPOOL_CUDA_ERROR;
}

/* 0 if nothing is allocated there. */
static unsigned long long buffer_at(CUdeviceptr addr)
{
    unsigned long long id = 0;
    cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, addr);
    return id;
}

enum growpool_status growpool_blocks_create(int64_t count, size_t block_size,
                                            struct growpool_blocks **blocks)
{
    size_t bytes;
    if (!blocks || count <= 0 || count > INT32_MAX || block_size == 0 ||
        __builtin_mul_overflow(count, block_size, &bytes))
        return GROWPOOL_INVALID;

    CUdeviceptr base;
    CUresult result = cuMemAlloc_v2(&base, bytes);
    if (result != CUDA_SUCCESS)
        return status_of(result);

    struct growpool_blocks *made = malloc(sizeof *made);
    if (!made || gp_ids_init(&made->ids, count) != GP_OK) {
        free(made);
        cuMemFree_v2(base);
        return GROWPOOL_OUT_OF_MEMORY;
    }
    made->lock = (struct gp_lock)GP_LOCK_INITIALIZER(GP_RANK_LEAF);
    made->base = base;
    made->buffer_id = buffer_at(base);
    *blocks = made;
    return GROWPOOL_OK;
}

enum growpool_status growpool_blocks_destroy(struct growpool_blocks *blocks)
{
    if (!blocks)
        return GROWPOOL_OK;
    /* After a reset, the same address may be someone else's. */
    if (buffer_at(blocks->base) == blocks->buffer_id) {
        CUresult result = cuMemFree_v2(blocks->base);
        if (result != CUDA_SUCCESS)
            return status_of(result);
    }
    gp_ids_destroy(&blocks->ids);
    free(blocks);
    return GROWPOOL_OK;
}

enum growpool_status growpool_blocks_take(struct growpool_blocks *blocks, size_t count,
                                          int32_t *ids)
{
    if (!blocks || (count && !ids))
        return GROWPOOL_INVALID;
    gp_lock(&blocks->lock);
    bool taken = gp_ids_take(&blocks->ids, count, ids);
    gp_unlock(&blocks->lock);
    return taken ? GROWPOOL_OK : GROWPOOL_OUT_OF_MEMORY;
}

enum growpool_status growpool_blocks_give(struct growpool_blocks *blocks, size_t count,
                                          const int32_t *ids)
{
    if (!blocks || (count && !ids))
        return GROWPOOL_INVALID;
    gp_lock(&blocks->lock);
    bool given = gp_ids_give(&blocks->ids, count, ids);
    gp_unlock(&blocks->lock);
    return given ? GROWPOOL_OK : GROWPOOL_INVALID;
}

size_t growpool_blocks_free_count(struct growpool_blocks *blocks)
{
    if (!blocks)
        return 0;
    gp_lock(&blocks->lock);
    size_t count = blocks->ids.free_count;
    gp_unlock(&blocks->lock);
    return count;
}

uint64_t growpool_blocks_base(const struct growpool_blocks *blocks)
{
    return blocks ? blocks->base : 0;
}
