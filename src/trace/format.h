/* The records of traces and dumps as JSON text, each on one line and without its newline. */
#pragma once

#include "flags/flags.h"
#include "trace/event.h"

/*
 * The members that describe this process. Events count their time from `origin_ns`, which is now.
 */
void gp_format_process(struct gp_text *out, const struct gp_flags *flags, uint64_t origin_ns);
/* Starts a header or a dump with those members, and leaves the object open. */
void gp_format_opening(struct gp_text *out, const char *format, const char *process);
void gp_format_event(struct gp_text *out, const struct gp_event *event);

/* Members, as in base/text.h. GP_UNLIMITED is null. */
void gp_format_bound(struct gp_text *out, const char *key, uint64_t bytes);
void gp_format_routes(struct gp_text *out, const char *key, const uint64_t bytes[static GP_ROUTES]);
/* A frame that is known by name. */
void gp_format_source_line(struct gp_text *out, const char *file, uint64_t line,
                           const char *function);
