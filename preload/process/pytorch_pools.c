#include "process/pytorch_pools.h"

#include "process/pytorch.h"

#include <stdatomic.h>

/* The two methods' parameters differ between releases, but always fit four integer registers. */
typedef void pool_method(void *allocator, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d);

static pool_method *_Atomic real_begin, *_Atomic real_end;
static atomic_bool is_watching;
static atomic_int in_use;

static void begin_pool(void *allocator, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d)
{
    in_use++;
    real_begin(allocator, a, b, c, d);
}

static void end_pool(void *allocator, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d)
{
    real_end(allocator, a, b, c, d);
    in_use--;
}

void gp_pytorch_pools_watch(void)
{
    static atomic_flag has_tried = ATOMIC_FLAG_INIT;

    if (atomic_flag_test_and_set(&has_tried))
        return;
    struct gp_pytorch_cache cache = gp_pytorch_find_cache();
    real_begin = (pool_method *)cache.begin_pool.original;
    real_end = (pool_method *)cache.end_pool.original;
    is_watching =
        gp_redirect_to(&cache.begin_pool, begin_pool) && gp_redirect_to(&cache.end_pool, end_pool);
}

enum gp_private_pools gp_pytorch_pools(void)
{
    if (!is_watching)
        return GP_PRIVATE_POOLS_UNKNOWN;
    return in_use == 0 ? GP_PRIVATE_POOLS_IDLE : GP_PRIVATE_POOLS_IN_USE;
}
