/* Adds up one device's events into the figures that its ledger showed when they were recorded. */
#pragma once

#include "base/map.h"
#include "flags/flags.h"
#include "pool/ledger.h"

/* Zero it. */
struct gp_tally {
    struct gp_usage usage;
    struct gp_map shares; /* what each open pool holds, by id, since closing takes it all away */
};

/* False if the host has no memory. */
bool gp_tally_feed(struct gp_tally *tally, const struct gp_flags *recorded,
                   const struct gp_event *event);
void gp_tally_destroy(struct gp_tally *tally);
