#include "read/reader.h"

#include "trace/format.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static void reset_pass(struct gp_reader *reader)
{
    json_decref(reader->header);
    gp_text_destroy(&reader->header_text);
    gp_text_destroy(&reader->scope);
    memset(&reader->next, 0, sizeof *reader - offsetof(struct gp_reader, next));
}

static enum gp_status read_header(struct gp_reader *reader)
{
    struct gp_input *input = &reader->input;
    enum gp_file_type type;

    reset_pass(reader);
    gp_flags_init(&reader->flags);
    enum gp_status status = gp_file_type_of(input, &type);
    if (status != GP_OK)
        return status;

    if (type == GP_FILE_PICKLE || type == GP_FILE_JSON_SNAPSHOT)
        status = gp_convert_snapshot(input, type);
    else if (type == GP_FILE_CSV || reader->options & GP_REWINDS)
        status = gp_input_make_seekable(input);
    if (status == GP_OK)
        status = type == GP_FILE_CSV ? gp_read_rmm_header(reader) : gp_read_trace_header(reader);
    return status == GP_END ? gp_input_fail(input, 1, "the file ends before its header does")
                            : status;
}

enum gp_status gp_reader_open(struct gp_reader *reader, const char *path, int fd, unsigned options,
                              struct gp_error *error)
{
    memset(reader, 0, sizeof *reader);
    reader->path = path;
    reader->options = options;
    if (fd < 0)
        fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return gp_fail(error, "%s: %s", path, strerror(errno));

    enum gp_status status = gp_input_open(&reader->input, fd, path, error);
    if (status == GP_OK && (status = read_header(reader)) != GP_OK)
        gp_reader_close(reader);
    return status;
}

enum gp_status gp_reader_rewind(struct gp_reader *reader)
{
    if (reader->in_earlier_part)
        gp_read_switch_part(reader);
    enum gp_status status = gp_input_rewind(&reader->input);
    return status == GP_OK ? read_header(reader) : status;
}

static void follow_seq(struct gp_reader *reader, uint64_t seq)
{
    uint64_t expected = reader->last_seq ? reader->last_seq + 1 : reader->first_seq;

    if (!reader->gap_line && (expected ? seq != expected : seq > 1))
        reader->gap_line = reader->line;
    reader->last_seq = seq;
}

enum gp_status gp_reader_next(struct gp_reader *reader, struct gp_event *event)
{
    *event = (struct gp_event){0};
    enum gp_status status = reader->next(reader, event);
    if (status == GP_OK) {
        reader->events++;
        if (gp_op_forms[event->op].keys & GP_KEY_DEVICE)
            reader->devices_seen |= UINT64_C(1) << event->device;
        if (!event->carried)
            follow_seq(reader, event->seq);
        reader->carried_blocks += event->carried && event->op == GP_OP_ALLOC;
        reader->clean_end = event->op == GP_OP_END;
    }
    return status;
}

void gp_reader_close(struct gp_reader *reader)
{
    reset_pass(reader);
    gp_input_close(&reader->input);
    gp_input_close(&reader->other_part);
    gp_stacks_destroy(&reader->stacks);
    gp_rmm_delete(reader->rmm);
    free(reader->earlier_path);
}

void gp_reader_copy_record(const struct gp_reader *reader, const struct gp_event *event,
                           struct gp_text *out)
{
    size_t start = out->length;

    if (!event)
        gp_text_bytes(out, reader->header_text.data, reader->header_text.length);
    else if (reader->record.length)
        gp_text_bytes(out, reader->record.text, reader->record.length);
    else
        gp_format_event(out, NULL, event);
    if (out->failed)
        return;
    out->length--; /* the closing brace */
    for (char *at = out->data + start; (at = memchr(at, '\n', out->data + out->length - at));)
        *at = ' '; /* which no JSON string has */
}
