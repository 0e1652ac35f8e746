/* What the verbs that read traces share: finding them, streaming them, and gathering the results.
 */
#pragma once

#include "cli.h"

#include "trace/reader.h"

/* Returns an exit status. With --json it fills `result` and prints nothing; else that is NULL. */
typedef int cli_trace_handler(const struct cli_request *request, struct gp_reader *reader,
                              json_t *result);

/* Opens each trace that the operands name, folders too. Returns the worst status. */
int cli_each_trace(const struct cli_request *request, cli_trace_handler *handle);

/*
 * Feeds every event to `take`, with a progress bar on a terminal. False, having said why, if the
 * input is malformed or `take` runs out of memory.
 */
bool cli_stream(struct gp_reader *reader, bool (*take)(void *context, const struct gp_event *event),
                void *context);
/* The same from the start again, for a verb that `rereads`. */
bool cli_stream_again(struct gp_reader *reader,
                      bool (*take)(void *context, const struct gp_event *event), void *context);
/* Takes the bar off the terminal, before other output. */
void cli_clear_progress(void);

/* A remark that is no finding: printed, or added to the result's "notes". */
void cli_note(const struct gp_reader *reader, json_t *result, const char *format, ...)
    GP_PRINTF(3, 4);
