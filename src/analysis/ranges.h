/* A set of disjoint address ranges, for the audit. */
#pragma once

#include "base/map.h"
#include "base/slab.h"
#include "base/span.h"

#include <sys/queue.h>

struct gp_range {
    _Alignas(64) struct gp_span span; /* first, and in one cache line */
    uint64_t line;                    /* of the event that added it */
    uint32_t pool;
    bool held;                   /* a block */
    struct gp_range *whole;      /* a piece: the block in a view that it is part of */
    struct gp_range *next_piece; /* such a block, or a piece */
    uint64_t of;                 /* an alias: the base address that it maps */
    uint64_t direct_size;        /* a direct block: its real size */
    LIST_ENTRY(gp_range) link;
};

/* A zeroed set is empty. */
struct gp_ranges {
    struct gp_span *tree;
    struct gp_map by_start;
    struct gp_slab records;
    LIST_HEAD(, gp_range) all; /* newest first */
};

/* Adds a copy of a range that overlaps none. NULL if the host has no memory. */
struct gp_range *gp_ranges_add(struct gp_ranges *ranges, const struct gp_range *range);
void gp_ranges_drop(struct gp_ranges *ranges, struct gp_range *range);
/* Returns the bytes dropped. */
uint64_t gp_ranges_drop_pool(struct gp_ranges *ranges, uint32_t pool);
void gp_ranges_destroy(struct gp_ranges *ranges);

struct gp_range *gp_ranges_overlapping(const struct gp_ranges *ranges, uint64_t addr,
                                       uint64_t size);
struct gp_range *gp_ranges_starting_at(const struct gp_ranges *ranges, uint64_t addr);
