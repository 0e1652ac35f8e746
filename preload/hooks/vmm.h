/* What the job has mapped of its own cuMemCreate memory. */
#pragma once

#include "alloc/direct.h"

/* Whether the shim has reserved any of the addresses, for a stitched pool or an imported block. */
bool gp_vmm_is_ours(uint64_t addr, uint64_t size);

/*
 * The block of the first mapping that overlaps the addresses from `*addr` to `end`, and moves
 * `*addr` past that mapping. Its `gpu` is NULL if there is none. Call with no lock held.
 */
struct gp_direct_key gp_vmm_next_mapped(uint64_t *addr, uint64_t end);
