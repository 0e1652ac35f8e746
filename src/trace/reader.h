/* Streams events from a growpool trace or an RMM log, told apart by content, gzipped or not. */
#pragma once

#include "flags/flags.h"
#include "trace/event.h"
#include "trace/record.h"

struct gp_reader {
    struct gp_input input;
    enum gp_status (*next)(struct gp_reader *reader, struct gp_event *event);
    const char *format;
    bool has_pool;         /* the shim recorded it, so it has flags, chunks, numbers and an end */
    bool has_scenes;       /* its refusals are events of their own */
    struct gp_flags flags; /* as recorded, else the defaults */

    json_t *dump;          /* the whole of a dump, which has no events; else NULL */
    struct gp_scene scene; /* of the last refusal */

    uint64_t line;      /* where the last event starts */
    uint64_t events;    /* read so far */
    bool clean_end;     /* the last event was the end record */
    uint64_t torn_line; /* of an unfinished last record, which is left out; or 0 */
};

/* `path` and `error` must outlive the reader. An error names the file, the line and the cause. */
enum gp_status gp_reader_open(struct gp_reader *reader, const char *path, bool rewinds,
                              struct gp_error *error);
enum gp_status gp_reader_rewind(struct gp_reader *reader);
/* GP_OK, GP_END or GP_INVALID. */
enum gp_status gp_reader_next(struct gp_reader *reader, struct gp_event *event);
void gp_reader_close(struct gp_reader *reader);

/* Whether the job was told "out of memory". Some formats record attempts apart from that. */
static inline bool gp_reader_is_refusal(const struct gp_reader *reader,
                                        const struct gp_event *event)
{
    return event->op == (reader->has_scenes ? GP_OP_REFUSAL : GP_OP_ALLOC_FAILED);
}

/* Each format reads its header and sets `next`. */
enum gp_status gp_read_trace_header(struct gp_reader *reader);
enum gp_status gp_read_rmm_header(struct gp_reader *reader);
enum gp_status gp_read_trace_event(struct gp_reader *reader, const struct gp_record *record,
                                   struct gp_event *event);
