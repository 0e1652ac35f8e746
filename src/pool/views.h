/* A stitched pool's views, and the cache of those that are idle. For stitch.c and spill.c. */
#pragma once

#include "pool/types.h"

struct gp_view {
    struct gp_chunk chunk;   /* first; in the arena's tree, so that its address is known as ours */
    struct gp_block block;   /* at the view's start; free while the view is idle */
    struct gp_block *pieces; /* the base range's blocks that are lent to it */
    TAILQ_ENTRY(gp_view) by_age;
    LIST_ENTRY(gp_view) by_size;
    uint64_t on_host; /* the bytes of its last pages that are the host's */
    size_t run_count;
    struct gp_run runs[]; /* its pages, by base address */
};

/* Serves `size` from `free_runs`, which must have enough pages for it, `on_host` bytes of them the
 * host's. */
enum gp_status gp_views_take(struct gp_pool *pool, uint64_t size, uint64_t on_host,
                             struct gp_block **block);
void gp_views_put(struct gp_pool *pool, struct gp_view *view, uint16_t lane, uint64_t freed_at);
/* Unmaps the views that hold any of these clean pages. The GPU is past every use of those views. */
void gp_views_drop_over(struct gp_pool *pool, struct gp_run pages);
