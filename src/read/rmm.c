/*
 * The CSV log of NVIDIA's RMM: requests only, with no chunks, flags or end record. Logging may have
 * begun in mid-run, and only a block's free then shows that it was live, so the log is read ahead.
 */
#include "read/reader.h"

#include "base/array.h"
#include "base/clock.h"
#include "read/csv.h"
#include "trace/format.h"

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

#define MAX_TITLE_ROWS 20
#define DAY_NS         (24 * 3600 * GP_NS_PER_S)

struct gp_rmm {
    char separator;
    size_t cell_of[COLUMNS], cell_count; /* as the header has them */
    uint64_t rows;
    uint64_t first_ns, last_ns; /* since the midnight before the log began */

    struct early_block {
        uint64_t addr, size; /* size 0: it turned out to be a double free */
        uint64_t line;       /* of its free */
    } * early;
    size_t early_count, early_emitted;
};

static bool is_header(struct gp_rmm *rmm, struct gp_csv_row *row, char separator)
{
    size_t found = 0;

    gp_csv_split(row, rmm->separator = separator);
    rmm->cell_count = 0;
    for (size_t column = 0; column < COLUMNS; column++) {
        for (size_t i = 0; i < gp_min(row->count, GP_CSV_CELLS); i++) {
            if (gp_token_is_nocase(row->cells[i], column_names[column])) {
                rmm->cell_of[column] = i;
                found++;
                break;
            }
        }
    }
    for (size_t i = 0; i < gp_min(row->count, GP_CSV_CELLS); i++)
        rmm->cell_count = row->cells[i].length ? i + 1 : rmm->cell_count;
    return found == COLUMNS;
}

static enum gp_status find_header(struct gp_reader *reader)
{
    struct gp_csv_row row;
    enum gp_status status = GP_OK;

    reader->rmm->rows = reader->rmm->first_ns = reader->rmm->last_ns = 0;
    for (int rows = 0;
         rows < MAX_TITLE_ROWS && (status = gp_csv_next(&reader->input, &row)) == GP_OK; rows++) {
        reader->line = reader->input.line;
        for (const char *separator = ",;\t|"; *separator; separator++)
            if (is_header(reader->rmm, &row, *separator))
                return GP_OK;
    }
    return status == GP_INVALID
               ? status
               : gp_input_fail(&reader->input, 1,
                               "neither a growpool trace (JSON), a PyTorch snapshot (a pickle of "
                               "protocol 2 to 5) nor an RMM log (CSV with the columns " HEADER ")");
}

/* RMM logs a time of day with no date. An unreadable one repeats the previous row's. */
static uint64_t time_since_start(struct gp_rmm *rmm, struct gp_token cell)
{
    uint64_t ns;
    if (gp_csv_time_of_day(cell, &ns)) {
        ns += rmm->last_ns / DAY_NS * DAY_NS;
        ns += ns + DAY_NS / 2 < rmm->last_ns ? DAY_NS : 0;
        rmm->first_ns = rmm->last_ns ? rmm->first_ns : ns;
        rmm->last_ns = gp_max(gp_max(rmm->last_ns, ns), 1);
    }
    return rmm->last_ns - gp_min(rmm->last_ns, gp_max(rmm->first_ns, 1));
}

static bool parse_pointer(struct gp_token token, uint64_t *value)
{
    *value = 0;
    return gp_token_is(token, "(nil)") || gp_token_hex(token, value);
}

/* Threads and streams are only told apart, so whatever a spreadsheet has made of one will do. */
static uint64_t label_of(struct gp_token cell, bool (*parse)(struct gp_token, uint64_t *))
{
    uint64_t value = 0;
    if (!parse(cell, &value))
        for (size_t i = 0; i < cell.length; i++)
            value = gp_hash_combine(value, cell.text[i]) >> 16;
    return value;
}

/* Returns what was expected of the column that is `wrong`, or NULL. */
static const char *parse_row(const struct gp_token *cells, struct gp_event *event,
                             enum column *wrong)
{
    event->thread = (uint32_t)label_of(cells[THREAD], gp_token_decimal);
    event->stream = label_of(cells[STREAM], parse_pointer);

    *wrong = ACTION;
    if (gp_token_is_nocase(cells[ACTION], "allocate"))
        event->op = GP_OP_ALLOC;
    else if (gp_token_is_nocase(cells[ACTION], "free"))
        event->op = GP_OP_FREE;
    else if (gp_token_is_nocase(cells[ACTION], "allocate failure"))
        event->op = GP_OP_ALLOC_FAILED;
    else
        return "allocate, free or allocate failure";

    *wrong = POINTER;
    if (!parse_pointer(cells[POINTER], &event->addr) || event->addr >> 63)
        return "a hexadecimal address";
    *wrong = SIZE;
    const char *expected = gp_csv_whole(cells[SIZE], &event->size);
    if (event->op == GP_OP_ALLOC_FAILED) {
        event->reason = GP_DEVICE_FULL;
        event->size = gp_min(event->size, GP_SIZE_MAX);
    }
    return !expected && event->size > GP_SIZE_MAX ? "a number of bytes, up to 8 PiB" : expected;
}

static enum gp_status next_row(struct gp_reader *reader, struct gp_event *event)
{
    struct gp_rmm *rmm = reader->rmm;
    struct gp_token cells[COLUMNS];
    struct gp_csv_row row;
    enum column wrong;

    enum gp_status status = gp_csv_next(&reader->input, &row);
    if (status != GP_OK)
        return status;
    reader->line = reader->input.line;
    gp_csv_split(&row, rmm->separator);
    while (row.count > rmm->cell_count && row.count <= GP_CSV_CELLS &&
           !row.cells[row.count - 1].length)
        row.count--;
    if (!row.terminated && row.count < rmm->cell_count) {
        reader->torn_line = reader->line;
        return GP_END;
    }
    if (row.count != rmm->cell_count)
        return gp_input_fail(&reader->input, reader->line, "%zu fields, where the header has %zu",
                             row.count, rmm->cell_count);

    for (size_t column = 0; column < COLUMNS; column++)
        cells[column] = row.cells[rmm->cell_of[column]];
    *event = (struct gp_event){.time_ns = time_since_start(rmm, cells[TIME])};
    const char *expected = parse_row(cells, event, &wrong);
    if (expected)
        return gp_input_fail(&reader->input, reader->line, "%s is \"%.*s\"; expected %s",
                             column_names[wrong], GP_TOKEN(cells[wrong]), expected);

    /* RMM logs requests for no bytes, which take no memory and have no address of their own. */
    if (event->size == 0 && event->op != GP_OP_ALLOC_FAILED)
        *event = (struct gp_event){.time_ns = event->time_ns};
    event->seq = ++rmm->rows;
    return GP_OK;
}

static enum gp_status next_event(struct gp_reader *reader, struct gp_event *event)
{
    struct gp_rmm *rmm = reader->rmm;

    while (rmm->early_emitted < rmm->early_count) {
        const struct early_block *block = &rmm->early[rmm->early_emitted++];
        *event = (struct gp_event){GP_OP_ALLOC, .carried = true, .addr = block->addr,
                                   .size = block->size};
        if (block->size > 0)
            return GP_OK;
    }
    return next_row(reader, event);
}

static enum gp_status start_again(struct gp_reader *reader)
{
    enum gp_status status = gp_input_rewind(&reader->input);
    return status == GP_OK ? find_header(reader) : status;
}

/* Lists the frees of no live block. A bad row ends that, and is reported when it is really read. */
static bool find_unmatched_frees(struct gp_reader *reader)
{
    struct gp_rmm *rmm = reader->rmm;
    struct gp_map live = {0};
    enum gp_status status = GP_OK;
    struct gp_event event = {0};
    bool has_memory = true;

    while (has_memory && (status = next_row(reader, &event)) == GP_OK) {
        if (event.op == GP_OP_FREE && !gp_map_remove(&live, event.addr))
            has_memory = GP_APPEND(rmm->early, rmm->early_count,
                                   (struct early_block){event.addr, event.size, reader->line});
        else if (event.op == GP_OP_ALLOC && !gp_map_get(&live, event.addr) &&
                 (has_memory = gp_map_reserve(&live)))
            gp_map_add(&live, event.addr, rmm);
    }
    reader->input.is_malformed = status == GP_INVALID;
    gp_map_destroy(&live);
    return has_memory;
}

/* An unmatched free of an address that appeared earlier is a double free, not an early block. */
static bool rule_out_double_frees(struct gp_reader *reader)
{
    struct gp_rmm *rmm = reader->rmm;
    struct gp_map unmatched = {0};
    struct gp_event event = {0};
    bool has_memory = true;

    for (struct early_block *block = rmm->early;
         has_memory && block < rmm->early + rmm->early_count; block++) {
        if (gp_map_get(&unmatched, block->addr))
            block->size = 0;
        else if ((has_memory = gp_map_reserve(&unmatched)))
            gp_map_add(&unmatched, block->addr, block);
    }
    while (unmatched.count > 0 && next_row(reader, &event) == GP_OK) {
        struct early_block *block = gp_map_remove(&unmatched, event.addr);
        if (block && block->line != reader->line)
            block->size = 0;
    }
    gp_map_destroy(&unmatched);
    return has_memory;
}

static enum gp_status read_ahead(struct gp_reader *reader)
{
    enum gp_status status = find_header(reader);
    bool has_memory = status != GP_OK || find_unmatched_frees(reader);

    if (status == GP_OK && reader->rmm->early_count > 0 && (status = start_again(reader)) == GP_OK)
        has_memory &= rule_out_double_frees(reader);
    if (!has_memory)
        return gp_input_fail(&reader->input, reader->line, "out of memory");
    reader->torn_line = 0;
    return status == GP_OK ? start_again(reader) : status;
}

enum gp_status gp_read_rmm_header(struct gp_reader *reader)
{
    bool is_first_pass = !reader->rmm;
    if (is_first_pass && !(reader->rmm = calloc(1, sizeof *reader->rmm)))
        return gp_input_fail(&reader->input, 1, "out of memory");

    gp_input_expect_text(&reader->input);
    gp_format_opening(&reader->header_text, GP_TRACE_FORMAT);
    gp_emit_word(&reader->header_text, "source", GP_RMM_FORMAT);
    gp_emit_object_end(&reader->header_text);
    reader->format = GP_RMM_FORMAT;
    reader->next = next_event;
    reader->rmm->early_emitted = 0;
    return is_first_pass ? read_ahead(reader) : find_header(reader);
}

void gp_rmm_delete(struct gp_rmm *rmm)
{
    if (rmm)
        free(rmm->early);
    free(rmm);
}
