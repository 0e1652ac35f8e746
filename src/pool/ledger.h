/*
 * One device's account: what its pools hold and have handed out, and what the job has from the
 * driver directly, against the limit. The ledger and all its pools are guarded by one lock, which
 * is the caller's. Events are reported under it, so their order is the order in which things
 * happened.
 */
#pragma once

#include "base/map.h"
#include "base/slab.h"
#include "trace/event.h"

#include <stdatomic.h>
#include <sys/queue.h>

struct gp_gauge {
    uint64_t now, peak;
};

struct gp_usage {
    struct gp_gauge requested;  /* live blocks, as asked for */
    struct gp_gauge allocated;  /* live blocks, rounded */
    struct gp_gauge reserved;   /* chunks, and what is charged for direct blocks */
    struct gp_gauge host_pages; /* of --spill; they are not reserved bytes */
    uint64_t allocations, frees;
    uint64_t failures;                         /* attempts, of which a request may make several */
    uint64_t refusals;                         /* requests */
    uint64_t chunks_obtained, chunks_released; /* a stitched pool's pages are its chunks */
    uint64_t pages_aliased;                    /* mapped again, in views */
};

/* The job's call. Only `lane` and `may_spill` matter to placement, and only in a stitched pool. */
struct gp_call {
    enum gp_api api;
    uint16_t lane;  /* opened by gp_pool_open_lane() */
    bool may_spill; /* what the device lacks for it may come from the host */
    uint64_t stream;
};

struct gp_ledger {
    int device;
    bool has_changed; /* `admitted` has, since the shim last cleared this */
    uint64_t capacity;
    uint64_t limit;    /* the budget; GP_UNLIMITED if none */
    uint64_t admitted; /* by budget.h; equals usage.reserved, except while the driver is asked */
    struct gp_usage usage;
    uint64_t reserved_peak_before_reset; /* the job may reset the peaks of `usage` */
    LIST_HEAD(, gp_pool) pools;
    gp_event_watcher *watch;        /* may be NULL */
    gp_event_watcher *watch_spills; /* the same, for only those that trace/spills.h needs */

    /* See direct.h. */
    struct {
        struct gp_map blocks;
        uint64_t live, charged;
    } direct[GP_ROUTES];
    struct gp_slab direct_records;

    /* See tensors.h. The atomic fields are used without the lock. */
    struct {
        _Atomic uint64_t now, peak, reported_peak;
        atomic_bool follows_refusal; /* no tensor has been made since the latest */
        uint64_t segments;           /* of the live bytes, those that are the framework's cache */
    } tensors;

    /* Set, with no lock, by work that makes no allocation. The shim clears it, to find lulls. */
    atomic_bool is_active;

    /* The latest refusal, if there was one, and how many allocations came before it. */
    struct gp_event refusal;
    struct gp_oom_state oom_state;
    uint64_t allocations_at_refusal, refusals_in_a_row;
};

static inline void gp_gauge_add(struct gp_gauge *gauge, uint64_t bytes)
{
    gauge->now += bytes;
    gauge->peak = gp_max(gauge->peak, gauge->now);
}

void gp_ledger_open(struct gp_ledger *ledger, int device, uint64_t capacity, uint64_t limit,
                    gp_event_watcher *watch);
/* Close its pools first. */
void gp_ledger_close(struct gp_ledger *ledger);

void gp_ledger_report_spill(const struct gp_ledger *ledger, struct gp_event event);

static inline uint64_t gp_ledger_reserved_peak_ever(const struct gp_ledger *ledger)
{
    return gp_max(ledger->usage.reserved.peak, ledger->reserved_peak_before_reset);
}

/* The requests that have been refused since the last one that was served. */
static inline uint64_t gp_ledger_unrecovered(const struct gp_ledger *ledger)
{
    return ledger->allocations_at_refusal == ledger->usage.allocations ? ledger->refusals_in_a_row
                                                                       : 0;
}

/* Builds no event unless someone watches. */
#define GP_LEDGER_REPORT(ledger, ...)                                                              \
    do {                                                                                           \
        if ((ledger)->watch)                                                                       \
            (ledger)->watch(&(struct gp_event){.device = (ledger)->device, __VA_ARGS__});          \
    } while (0)
