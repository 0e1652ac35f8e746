/* The process's trace. It adds to each event what is known of the thread that caused it. */
#pragma once

#include "trace/event.h"

/* Once, when the flags are known. It does nothing without trace_file. */
void gp_tracer_open(void);
/* What a ledger should report its events to; NULL if there is no trace. */
gp_event_watcher *gp_tracer_watcher(void);
/* At exit. */
void gp_tracer_end(void);
/* In a forked child, which must not write to its parent's trace. */
void gp_tracer_abandon(void);
