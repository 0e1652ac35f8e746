/* The records of traces and dumps as JSON, each on one line. `key` is as in base/emit.h. */
#pragma once

#include "base/emit.h"
#include "flags/flags.h"
#include "trace/event.h"
#include "trace/owner.h"

/* Starts a trace's header or a dump, and leaves the object open. */
void gp_format_opening(struct gp_text *out, const char *format);
/* The members that describe this process. Events count time from `origin_ns`, which is now. */
void gp_format_process(struct gp_text *out, const struct gp_flags *flags, uint64_t origin_ns);
void gp_format_event(struct gp_text *out, const char *key, const struct gp_event *event);
void gp_format_routes(struct gp_text *out, const char *key, const uint64_t bytes[static GP_ROUTES]);
/* One frame of a stack, given by its place in the source. */
void gp_format_source_line(struct gp_text *out, const char *file, uint64_t line,
                           const char *function);
/* The members that name a call site. */
void gp_format_owner(struct gp_text *out, const struct gp_owner *owner);
