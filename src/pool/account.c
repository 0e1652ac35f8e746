#include "pool/account.h"

void gp_account_obtained(struct gp_pool *pool, uint64_t addr, uint64_t size)
{
    gp_gauge_add(&pool->ledger->usage.reserved, size);
    pool->ledger->usage.chunks_obtained++;
    GP_REPORT(pool, .op = GP_OP_CHUNK_ALLOC, .addr = addr, .size = size);
}

void gp_account_released(struct gp_pool *pool, uint64_t addr, uint64_t size)
{
    gp_budget_release(pool->ledger, size);
    pool->ledger->usage.reserved.now -= size;
    pool->ledger->usage.chunks_released++;
    GP_REPORT(pool, .op = GP_OP_CHUNK_FREE, .addr = addr, .size = size);
}

uint64_t gp_account_available(struct gp_pool *pool)
{
    uint64_t bytes = gp_min(pool->device->ops->available(pool->device), GP_SIZE_MAX);
    GP_REPORT(pool, .op = GP_OP_AVAILABLE, .size = bytes);
    return bytes;
}
