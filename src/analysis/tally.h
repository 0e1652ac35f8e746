/* Adds up one device's events into the figures that its ledger showed when they were recorded. */
#pragma once

#include "base/map.h"
#include "flags/flags.h"
#include "pool/ledger.h"

/* Zero-initialise before use. */
struct gp_tally {
    struct gp_usage usage;
    struct {
        struct gp_gauge bytes; /* by the tensors' own events */
        uint64_t allocations, frees;
        uint64_t peak; /* of the whole run, which a trace has even without those events */
    } tensors;
    struct gp_map shares; /* what each open pool holds, by id, since closing takes it all away */
};

/* False if the host has no memory. */
bool gp_tally_feed(struct gp_tally *tally, const struct gp_flags *recorded,
                   const struct gp_event *event);
void gp_tally_destroy(struct gp_tally *tally);

static inline bool gp_tally_has_tensor_events(const struct gp_tally *tally)
{
    return tally->tensors.allocations > 0;
}

/* Over the whole run, given the peaks among the events that a trace no longer has. */
static inline struct gp_level gp_tally_peaks(const struct gp_tally *tally, struct gp_level earlier)
{
    return (struct gp_level){gp_max(tally->usage.requested.peak, earlier.requested),
                             gp_max(tally->usage.reserved.peak, earlier.reserved)};
}
