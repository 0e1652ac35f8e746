/*
 * The best-fit index: free spans in bins by size, each bin a tree by size and address, under two
 * levels of bitmap. Most bins hold one span or none, so a search is a few bit operations; a crowded
 * bin costs the logarithm of its own count. A zeroed index is empty.
 */
#pragma once

#include "base/span.h"

#define GP_FIT_STEPS 32 /* bins for each power of two */
#define GP_FIT_BINS  (56 * GP_FIT_STEPS)

struct gp_fit {
    uint64_t words; /* which of `occupied` are not 0 */
    uint64_t occupied[GP_FIT_BINS / 64];
    struct gp_span *bins[GP_FIT_BINS];
};

/* Sizes run from GP_FIT_STEPS to twice GP_SIZE_MAX, and do not change while in the index. */
void gp_fit_insert(struct gp_fit *fit, struct gp_span *span);
void gp_fit_remove(struct gp_fit *fit, struct gp_span *span);
/* The smallest span of at least `size`, the lowest on a tie; or NULL. */
struct gp_span *gp_fit_find(const struct gp_fit *fit, uint64_t size);
/* The span after this one in that same order, or NULL. */
struct gp_span *gp_fit_next(const struct gp_fit *fit, const struct gp_span *span);
/* The size of the largest span, or 0. */
uint64_t gp_fit_largest(const struct gp_fit *fit);
