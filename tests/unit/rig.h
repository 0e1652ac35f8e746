/* A pool over a fake device, which is validated after every step. */
#pragma once

#include "analysis/fake_device.h"
#include "pool/pool.h"

#define MIB GP_MIB

struct rig {
    struct gp_flags flags;
    struct gp_fake_device fake;
    struct gp_ledger ledger;
    struct gp_pool pool;
};

/* `settings` are NAME=VALUE words, separated by spaces. */
void rig_set(struct gp_flags *flags, const char *settings);
struct rig *rig_open(const char *settings, uint64_t capacity);
void rig_close(struct rig *rig);

/* The block's address, or 0 if it was refused. */
uint64_t rig_alloc(struct rig *rig, uint64_t size);
void rig_free(struct rig *rig, uint64_t addr);
void rig_validate(const struct rig *rig);

static inline uint64_t rig_reserved(const struct rig *rig)
{
    return rig->ledger.usage.reserved.now;
}

/* A seeded sequence, below `bound`. */
static inline uint64_t rig_random(uint64_t *state, uint64_t bound)
{
    return (gp_hash(++*state) >> 11) % bound;
}
