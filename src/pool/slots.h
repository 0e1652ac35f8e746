/* The addresses with no pages, of the device's range or the host's. For stitch.c and spill.c. */
#pragma once

#include "pool/holes.h"

/* Adds a range with no pages, to be listed in `absent`. Needs a spare chunk record. */
struct gp_chunk *gp_slots_add_range(struct gp_pool *pool, struct gp_span **absent,
                                    struct gp_run range);
/* The lowest `bytes` have got pages, and become clean holes. Needs 1 spare record. */
void gp_slots_fill(struct gp_pool *pool, struct gp_span **absent, uint64_t bytes);
/* These pages of a hole have been released. Needs 2 spare records. */
void gp_slots_vacate(struct gp_pool *pool, struct gp_span **absent, struct gp_block *hole,
                     struct gp_run pages);
