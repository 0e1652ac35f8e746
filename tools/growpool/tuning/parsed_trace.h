/* A trace that is read once, to be replayed many times. */
#pragma once

#include "input/traces.h"

#include "analysis/event_log.h"

struct cli_parsed_trace {
    const struct gp_reader *reader;
    uint64_t live, most_live; /* blocks and tensors */
    struct gp_event_log log;
};

struct cli_parsed_trace *cli_parsed_trace_new(const struct gp_reader *reader);
/* Takes the reader's latest event. */
void cli_parsed_trace_add(struct cli_parsed_trace *trace, const struct gp_event *event);
/* Call it after the last event. Exits if they could not all be kept. */
void cli_parsed_trace_finish(struct cli_parsed_trace *trace);
void cli_parsed_trace_delete(struct cli_parsed_trace *trace);

/* All of the above, for a reader that is at its end. Prints any error and returns NULL. */
struct cli_parsed_trace *cli_parse_again(struct gp_reader *reader);
