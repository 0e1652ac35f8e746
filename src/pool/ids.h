/* The ids 0 to N-1 of equal blocks, taken and given back in batches, all or nothing. No lock. */
#pragma once

#include "base/base.h"

struct gp_ids {
    uint32_t count, free_count;
    uint32_t *free; /* a stack */
    bool *taken;
};

enum gp_status gp_ids_init(struct gp_ids *ids, uint32_t count);
void gp_ids_destroy(struct gp_ids *ids);
/* False if fewer than `count` are free. */
bool gp_ids_take(struct gp_ids *ids, size_t count, int32_t *batch);
/* False if one is out of range, free already, or in the batch twice. */
bool gp_ids_give(struct gp_ids *ids, size_t count, const int32_t *batch);
