/*
 * The tensors that PyTorch or Paddle cuts from its cache, and the blocks that make up that cache,
 * its segments. A tensor is only counted: it is in no pool, and the limit has charged its segment
 * already.
 */
#pragma once

#include "pool/direct.h"
#include "pool/types.h"

/* These need no lock. A framework makes its calls for one device one at a time, or nearly. */

static inline bool gp_tensors_seen(const struct gp_ledger *ledger)
{
    return ledger->tensors.peak > 0;
}

static inline void gp_tensors_add(struct gp_ledger *ledger, uint64_t size)
{
    uint64_t now = atomic_fetch_add(&ledger->tensors.now, size) + size, peak = ledger->tensors.peak;

    atomic_store_explicit(&ledger->is_active, true, memory_order_relaxed);
    while (now > peak && !atomic_compare_exchange_weak(&ledger->tensors.peak, &peak, now))
        continue;
}

/* One that was made before the ledger was opened was never added. */
static inline void gp_tensors_subtract(struct gp_ledger *ledger, uint64_t size)
{
    uint64_t now = ledger->tensors.now;
    while (!atomic_compare_exchange_weak(&ledger->tensors.now, &now, gp_excess(now, size)))
        continue;
}

static inline bool gp_tensors_have_new_peak(const struct gp_ledger *ledger)
{
    return ledger->tensors.peak > ledger->tensors.reported_peak;
}

/* With the ledger's lock held: */

/* Reports the peak, if it has risen since it was last reported. */
void gp_tensors_report_peak(struct gp_ledger *ledger);
/* A tensor has been made, so the job has survived any refusal before it. */
void gp_tensors_note_recovery(struct gp_ledger *ledger);
/* Each takes a live block that the framework has put a tensor in. Repeats do nothing. */
void gp_tensors_mark_segment(struct gp_pool *pool, struct gp_block *block);
void gp_tensors_mark_direct_segment(struct gp_ledger *ledger, struct gp_direct *block);
