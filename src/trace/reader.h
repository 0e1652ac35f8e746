/* Streams events from a growpool trace or an RMM log, told apart by content, gzipped or not. */
#pragma once

#include "flags/flags.h"
#include "trace/event.h"
#include "trace/input.h"

struct gp_reader {
    struct gp_input input;
    enum gp_status (*next)(struct gp_reader *reader, struct gp_event *event);
    const char *format;
    bool has_pool;         /* the shim recorded it, so it has flags, chunks, numbers and an end */
    struct gp_flags flags; /* as recorded, else the defaults */

    uint64_t line;      /* where the last event starts */
    uint64_t events;    /* read so far */
    bool clean_end;     /* the last event was the end record */
    uint64_t torn_line; /* of an unfinished last record, which is left out; or 0 */
};

/* `path` and `error` must outlive the reader. An error names the file, the line and the cause. */
enum gp_status gp_reader_open(struct gp_reader *reader, const char *path, struct gp_error *error);
/* GP_OK, GP_END or GP_INVALID. */
enum gp_status gp_reader_next(struct gp_reader *reader, struct gp_event *event);
void gp_reader_close(struct gp_reader *reader);

/* Each format reads its header and sets `next`. */
enum gp_status gp_read_trace_header(struct gp_reader *reader);
enum gp_status gp_read_rmm_header(struct gp_reader *reader);
