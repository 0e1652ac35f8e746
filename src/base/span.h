/*
 * Address ranges, and search trees of them. A tree is a pointer to its root, kept in one of two
 * orders. It is a treap whose priorities are a hash of the address, so a span's address must not
 * change while it is in a tree. Nothing here allocates.
 */
#pragma once

#include "base/base.h"

struct gp_span {
    uint64_t addr, size;
    struct gp_span *child[2], *parent;
};

static inline uint64_t gp_span_end(const struct gp_span *span)
{
    return span->addr + span->size;
}

void gp_spans_remove(struct gp_span **root, struct gp_span *span);
struct gp_span *gp_spans_first(struct gp_span *root);
struct gp_span *gp_spans_next(const struct gp_span *span);

/* Ordered by size, then address. */
void gp_spans_insert_by_size(struct gp_span **root, struct gp_span *span);
struct gp_span *gp_spans_smallest_fit(struct gp_span *root, uint64_t size);

/* Ordered by address; the spans do not overlap. */
void gp_spans_insert_by_address(struct gp_span **root, struct gp_span *span);
struct gp_span *gp_spans_containing(struct gp_span *root, uint64_t addr);
/* Any one span that overlaps the range, or NULL. */
struct gp_span *gp_spans_overlapping(struct gp_span *root, uint64_t addr, uint64_t size);
/* The first span that starts at or after `addr`, or NULL. */
struct gp_span *gp_spans_from(struct gp_span *root, uint64_t addr);
