/* The CSV log of NVIDIA's RMM: requests only, with no chunks, flags or end record. */
#include "trace/reader.h"
#include "trace/token.h"

#include "base/clock.h"

enum column {
    THREAD,
    TIME,
    ACTION,
    POINTER,
    SIZE,
    STREAM,
    COLUMNS
};

#define HEADER "Thread,Time,Action,Pointer,Size,Stream"
static const char *const column_names[] = {"Thread", "Time", "Action", "Pointer", "Size", "Stream"};

struct row {
    struct gp_token cells[COLUMNS];
    size_t count;
    bool terminated;
};

static struct gp_token trimmed(const char *start, const char *end)
{
    while (start < end && *start && strchr(" \t\"", *start))
        start++;
    while (start < end && end[-1] && strchr(" \t\r\"", end[-1]))
        end--;
    return (struct gp_token){start, end - start};
}

static enum gp_status read_row(struct gp_reader *reader, struct row *row)
{
    struct gp_input *input = &reader->input;
    enum gp_status status = gp_input_skip(input, " \t\r\n");
    if (status != GP_OK)
        return status;

    char *newline;
    while (!(newline = memchr(input->at, '\n', input->end - input->at)) && status == GP_OK)
        status = gp_input_more(input);
    if (status == GP_INVALID)
        return status;

    char *end = newline ? newline : input->end;
    *row = (struct row){.terminated = newline != NULL};
    for (const char *cell = input->at; cell <= end; row->count++) {
        const char *comma = memchr(cell, ',', end - cell);
        comma = comma ? comma : end;
        if (row->count < COLUMNS)
            row->cells[row->count] = trimmed(cell, comma);
        cell = comma + 1;
    }
    reader->line = input->line;
    input->at = end;
    return GP_OK;
}

/* HH:MM:SS.ffffff. No figure depends on it, so any other form reads as 0. */
static uint64_t time_of_day(struct gp_token time)
{
    uint64_t parts[4];
    if (time.length != 15)
        return 0;
    for (size_t i = 0; i < GP_COUNT(parts); i++)
        if (!gp_token_decimal((struct gp_token){time.text + 3 * i, i < 3 ? 2 : 6}, &parts[i]))
            return 0;
    return ((parts[0] * 60 + parts[1]) * 60 + parts[2]) * GP_NS_PER_S + parts[3] * 1000;
}

static bool parse_pointer(struct gp_token token, uint64_t *value)
{
    *value = 0;
    return gp_token_is(token, "(nil)") || gp_token_hex(token, value);
}

/* Returns the column that is wrong, or COLUMNS. */
static enum column parse_row(const struct gp_token *cells, struct gp_event *event)
{
    uint64_t thread;
    if (!gp_token_decimal(cells[THREAD], &thread))
        return THREAD;
    event->thread = (uint32_t)thread;
    event->time_ns = time_of_day(cells[TIME]);

    if (gp_token_resembles(cells[ACTION], "allocate"))
        event->op = GP_OP_ALLOC;
    else if (gp_token_resembles(cells[ACTION], "free"))
        event->op = GP_OP_FREE;
    else if (gp_token_resembles(cells[ACTION], "allocate failure"))
        event->op = GP_OP_ALLOC_FAILED;
    else
        return ACTION;

    if (!parse_pointer(cells[POINTER], &event->addr) || event->addr >> 63)
        return POINTER;
    if (!gp_token_decimal(cells[SIZE], &event->size))
        return SIZE;
    if (event->op == GP_OP_ALLOC_FAILED)
        event->reason = GP_DEVICE_FULL;
    else if (event->size > GP_SIZE_MAX)
        return SIZE;
    return parse_pointer(cells[STREAM], &event->stream) ? COLUMNS : STREAM;
}

static enum gp_status next_event(struct gp_reader *reader, struct gp_event *event)
{
    static const char *const expected[] = {
        [THREAD] = "a whole number",         [ACTION] = "allocate, free or allocate failure",
        [POINTER] = "a hexadecimal address", [SIZE] = "a whole number of bytes, up to 8 PiB",
        [STREAM] = "a hexadecimal number",
    };

    struct row row;
    enum gp_status status = read_row(reader, &row);
    if (status != GP_OK)
        return status;

    enum column wrong = row.count == COLUMNS ? parse_row(row.cells, event) : COLUMNS;
    if (!row.terminated && (row.count < COLUMNS || wrong == STREAM)) {
        reader->torn_line = reader->line;
        return GP_END;
    }
    if (row.count != COLUMNS)
        return gp_input_fail(&reader->input, reader->line, "%zu fields; expected " HEADER,
                             row.count);
    if (wrong != COLUMNS)
        return gp_input_fail(&reader->input, reader->line, "%s is \"%.*s\"; expected %s",
                             column_names[wrong], GP_TOKEN(row.cells[wrong]), expected[wrong]);

    event->seq = reader->events + 1;
    /* RMM logs requests for no bytes, which take no memory and have no address of their own. */
    if (event->op != GP_OP_ALLOC_FAILED && event->size == 0)
        event->op = GP_OP_UNKNOWN;
    return GP_OK;
}

enum gp_status gp_read_rmm_header(struct gp_reader *reader)
{
    struct row row;
    enum gp_status status = read_row(reader, &row);
    if (status != GP_OK)
        return status;

    bool matches = row.count == COLUMNS;
    for (size_t i = 0; matches && i < COLUMNS; i++)
        matches = gp_token_resembles(row.cells[i], column_names[i]);
    if (!matches)
        return gp_input_fail(&reader->input, reader->line,
                             "neither a growpool trace (JSON) nor an RMM log (CSV that starts "
                             "with " HEADER ")");
    reader->format = "rmm-csv";
    reader->next = next_event;
    return GP_OK;
}
