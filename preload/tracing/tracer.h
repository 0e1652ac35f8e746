/*
 * Where the ledgers' events go: to the process's trace, and under track_tensors to a summary for
 * each device. It adds to each event what is known of the thread that caused it.
 */
#pragma once

#include "trace/spills.h"
#include "trace/summary.h"

/* Once, when the flags are known. */
void gp_tracer_open(void);
/* What a ledger should report its events to; NULL if nothing wants them. */
gp_event_watcher *gp_tracer_watcher(void);
/* NULL without track_tensors. Read it under the GPU's lock. */
const struct gp_summary *gp_tracer_summary(int device);
/* For a ledger's `watch_spills`. It tells the user of the first block that spills. */
gp_event_watcher gp_tracer_note_spill;
/* Read it under the GPU's lock. */
const struct gp_spills *gp_tracer_spills(int device);
/* At exit. */
void gp_tracer_end(void);
/* In a forked child, which must not write to its parent's trace. */
void gp_tracer_abandon(void);
