#include "tuning/parsed_trace.h"

#include <stdlib.h>

struct cli_parsed_trace *cli_parsed_trace_new(const struct gp_reader *reader)
{
    struct cli_parsed_trace *trace = cli_check_alloc(calloc(1, sizeof *trace));

    trace->reader = reader;
    gp_event_log_open(&trace->log);
    return trace;
}

void cli_parsed_trace_add(struct cli_parsed_trace *trace, const struct gp_event *event)
{
    if (!(gp_op_forms[event->op].keys & GP_KEY_DEVICE))
        return;
    gp_event_log_append(&trace->log, event, trace->reader->line);
    if (event->op == GP_OP_ALLOC || event->op == GP_OP_TENSOR_ALLOC)
        trace->most_live = gp_max(trace->most_live, ++trace->live);
    else if (event->op == GP_OP_FREE || event->op == GP_OP_TENSOR_FREE)
        trace->live = gp_excess(trace->live, 1);
}

void cli_parsed_trace_finish(struct cli_parsed_trace *trace)
{
    cli_check_scratch(gp_event_log_flush(&trace->log));
}

void cli_parsed_trace_delete(struct cli_parsed_trace *trace)
{
    if (trace)
        gp_event_log_close(&trace->log);
    free(trace);
}

struct pass {
    struct cli_parsed_trace *trace;
    uint64_t events; /* that the first pass saw: the job may still be writing */
};

static bool take(void *context, const struct gp_event *event)
{
    const struct pass *pass = context;

    if (pass->trace->reader->events <= pass->events)
        cli_parsed_trace_add(pass->trace, event);
    return true;
}

struct cli_parsed_trace *cli_parse_again(struct gp_reader *reader)
{
    struct pass pass = {cli_parsed_trace_new(reader), reader->events};

    if (!cli_stream_again(reader, take, &pass)) {
        cli_parsed_trace_delete(pass.trace);
        return NULL;
    }
    cli_parsed_trace_finish(pass.trace);
    return pass.trace;
}
