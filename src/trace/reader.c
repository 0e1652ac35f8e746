#include "trace/reader.h"

enum gp_status gp_reader_open(struct gp_reader *reader, const char *path, struct gp_error *error)
{
    memset(reader, 0, sizeof *reader);
    gp_flags_init(&reader->flags);

    struct gp_input *input = &reader->input;
    enum gp_status status = gp_input_open(input, path, error);
    if (status != GP_OK)
        return status;

    status = gp_input_skip(input, " \t\r\n");
    if (status == GP_OK && (*input->at == '{' || *input->at == '['))
        status = gp_read_trace_header(reader);
    else if (status == GP_OK)
        status = gp_read_rmm_header(reader);
    if (status == GP_END)
        status = gp_input_fail(input, 1, "the file ends before its header does");
    if (status != GP_OK)
        gp_input_close(input);
    return status;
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
    gp_input_close(&reader->input);
}
