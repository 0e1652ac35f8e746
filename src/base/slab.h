/*
 * A store of equal records. Taking one cannot fail: callers reserve what an operation needs before
 * they change anything. Not thread-safe.
 */
#pragma once

#include "base/base.h"

#include <assert.h>

struct gp_slab {
    size_t record_size; /* the only field to set; a multiple of sizeof(void *) */
    size_t spare;       /* records that can be taken */
    void **returned;    /* linked through their first word */
    char *fresh;        /* the newest run's first record that was never used */
    struct gp_slab_run *runs;
};

bool gp_slab_grow(struct gp_slab *slab, size_t count);
void gp_slab_destroy(struct gp_slab *slab);

static inline bool gp_slab_reserve(struct gp_slab *slab, size_t count)
{
    return slab->spare >= count || gp_slab_grow(slab, count);
}

/* The record's contents are undefined. */
static inline void *gp_slab_take(struct gp_slab *slab)
{
    assert(slab->spare > 0);
    slab->spare--;
    void **record = slab->returned;
    if (record) {
        slab->returned = *record;
        return record;
    }
    slab->fresh += slab->record_size;
    return slab->fresh - slab->record_size;
}

static inline void gp_slab_give(struct gp_slab *slab, void *record)
{
    *(void **)record = slab->returned;
    slab->returned = record;
    slab->spare++;
}
