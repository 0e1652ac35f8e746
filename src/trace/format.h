/* The trace's records as JSON text, each on one line and without its newline. */
#pragma once

#include "flags/flags.h"
#include "trace/event.h"

/* Describes this process. `origin_ns` is the monotonic time that events count from. */
void gp_format_header(struct gp_text *out, const struct gp_flags *flags, uint64_t origin_ns);
void gp_format_event(struct gp_text *out, const struct gp_event *event);
