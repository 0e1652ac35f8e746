/* What the verbs that read traces share: streaming them, and gathering the results. */
#pragma once

#include "input/progress.h"
#include "input/sources.h"

struct cli_trace {
    const struct cli_request *request;
    struct gp_reader *reader;
    json_t *result; /* with --json the handler fills this, and prints nothing; else it is NULL */
    size_t source_count;
    const struct cli_left_out *left_out;
    void *context;
};

/* Returns an exit status. */
typedef int cli_trace_handler(const struct cli_trace *trace);

/* Handles each trace that the operands name. Returns the worst status. */
int cli_each_trace(const struct cli_request *request, cli_trace_handler *handle, void *context);

/*
 * Feeds every event to `take`, with a progress bar on a terminal. Prints an error and returns false
 * if the input is malformed or `take` runs out of memory.
 */
bool cli_stream(struct gp_reader *reader, bool (*take)(void *context, const struct gp_event *event),
                void *context);
/* The same from the start again, for a verb that `rereads`. */
bool cli_stream_again(struct gp_reader *reader,
                      bool (*take)(void *context, const struct gp_event *event), void *context);

/* What a printed note starts with; NULL sends it to stderr, for a verb whose output is a file. */
extern const char *cli_note_prefix;
/* A remark that is no finding: printed, or added to the result's "notes". */
void cli_note(const struct gp_reader *reader, json_t *result, const char *format, ...)
    GP_PRINTF(3, 4);
/*
 * Call after reading. The first notes gaps and torn records; the second adds rotation and no end.
 */
void cli_note_damage(const struct gp_reader *reader, json_t *result);
void cli_note_extent(const struct gp_reader *reader, json_t *result);
/* For figures from a replay, if the trace's start is gone. */
void cli_note_fresh_start(const struct gp_reader *reader, json_t *result);
