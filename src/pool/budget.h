/*
 * Admission to a device's memory limit. Every byte is reserved here before the driver is asked for
 * it, and released here when the driver refuses it or gets it back. Callers hold the ledger's lock.
 */
#pragma once

#include "pool/ledger.h"

#include <assert.h>

/* What the limit still allows. It is for sizing and reports, and admits nothing. */
static inline uint64_t gp_budget_room(const struct gp_ledger *ledger)
{
    return gp_excess(ledger->limit, ledger->admitted);
}

/*
 * False if `size` more would pass the limit by more than `tolerance`. That is 0 except for the
 * driver's own pools, whose growth is known only afterwards.
 */
static inline bool gp_budget_reserve(struct gp_ledger *ledger, uint64_t size, uint64_t tolerance)
{
    if (size > 0 && gp_excess(ledger->admitted + size, ledger->limit) > tolerance)
        return false;
    ledger->admitted += size;
    ledger->has_changed = true;
    return true;
}

static inline void gp_budget_release(struct gp_ledger *ledger, uint64_t size)
{
    assert(size <= ledger->admitted);
    ledger->admitted -= size;
    ledger->has_changed = true;
}
