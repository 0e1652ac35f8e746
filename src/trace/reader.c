#include "trace/reader.h"

/* Forgets all but the input. */
static void reset(struct gp_reader *reader)
{
    json_decref(reader->dump);
    *reader = (struct gp_reader){.input = reader->input};
    gp_flags_init(&reader->flags);
}

static enum gp_status read_header(struct gp_reader *reader)
{
    struct gp_input *input = &reader->input;

    reset(reader);
    enum gp_status status = gp_input_skip(input, " \t\r\n");
    if (status == GP_OK && (*input->at == '{' || *input->at == '['))
        status = gp_read_trace_header(reader);
    else if (status == GP_OK)
        status = gp_read_rmm_header(reader);
    return status == GP_END ? gp_input_fail(input, 1, "the file ends before its header does")
                            : status;
}

enum gp_status gp_reader_open(struct gp_reader *reader, const char *path, bool rewinds,
                              struct gp_error *error)
{
    memset(reader, 0, sizeof *reader);
    enum gp_status status = gp_input_open(&reader->input, path, rewinds, error);
    if (status == GP_OK && (status = read_header(reader)) != GP_OK)
        gp_reader_close(reader);
    return status;
}

enum gp_status gp_reader_rewind(struct gp_reader *reader)
{
    enum gp_status status = gp_input_rewind(&reader->input);
    return status == GP_OK ? read_header(reader) : status;
}

enum gp_status gp_reader_next(struct gp_reader *reader, struct gp_event *event)
{
    *event = (struct gp_event){0};
    enum gp_status status = reader->next(reader, event);
    if (status == GP_OK) {
        reader->events++;
        reader->clean_end = event->op == GP_OP_END;
    }
    return status;
}

void gp_reader_close(struct gp_reader *reader)
{
    reset(reader);
    gp_input_close(&reader->input);
}
