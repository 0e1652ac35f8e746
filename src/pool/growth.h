/* Growing and shrinking a pool: obtaining chunks within the limit, and releasing them. */
#pragma once

#include "pool/types.h"

/* Adds an idle chunk of exactly `size`, or says why not. `chunk` may be NULL. */
enum gp_status gp_growth_obtain(struct gp_pool *pool, uint64_t size, enum gp_class size_class,
                                enum gp_purpose purpose, struct gp_chunk **chunk);
/* Adds a chunk that can serve `size`, making room for it if need be. */
enum gp_status gp_growth_grow(struct gp_pool *pool, uint64_t size, enum gp_class size_class,
                              struct gp_chunk **chunk);
/* Releases idle chunks of one purpose, the longest idle first, until at most `keep` bytes stay. */
void gp_growth_release_down_to(struct gp_pool *pool, enum gp_purpose purpose, uint64_t keep);
/* Releases every idle chunk but the reserve. */
void gp_growth_release_idle(struct gp_pool *pool);
void gp_growth_apply_idle_rules(struct gp_pool *pool, struct gp_chunk *freed_in);

/* Applies the idle rules, if there are any. `freed_in` is the chunk that a block was just freed in,
 * or NULL. */
static inline void gp_growth_trim_idle(struct gp_pool *pool, struct gp_chunk *freed_in)
{
    if (pool->policy.max_idle != GP_UNLIMITED || pool->policy.free_idle_chunk ||
        (freed_in && freed_in->single_use))
        gp_growth_apply_idle_rules(pool, freed_in);
}

/* Brings what the device's pools hold up to reserve_mb. */
enum gp_status gp_growth_keep_reserve(struct gp_pool *pool);
/* Gives up the idle part of the reserve, but only if `size` could be had then. */
bool gp_growth_yield_reserve(struct gp_pool *pool, uint64_t size);
/* Releases what is idle in the device's other pools. */
void gp_growth_release_others(struct gp_pool *pool);
