/*
 * Streams events from a growpool trace, an RMM log or a PyTorch snapshot, told apart by content,
 * gzipped or not. What was there before the recording began comes first, as `carried` events.
 */
#pragma once

#include "flags/flags.h"
#include "read/file_type.h"
#include "read/record.h"
#include "read/stacks.h"
#include "trace/event.h"

#define GP_RMM_FORMAT      "rmm-csv"
#define GP_SNAPSHOT_FORMAT "pytorch-snapshot"

enum gp_reader_options {
    GP_REWINDS = 1 << 0,
    GP_EXTRACT = 1 << 1, /* one process's records from a merged trace, each with its line there */
};

struct gp_reader {
    const char *path;
    unsigned options;
    struct gp_input input;
    struct gp_stacks stacks;
    struct gp_rmm *rmm;
    /* A trace with an earlier part is read from there. This is whichever part is not being read. */
    struct gp_input other_part;
    char *earlier_path;
    bool in_earlier_part;

    /* From here on, all is as of this pass over the file. */
    enum gp_status (*next)(struct gp_reader *reader, struct gp_event *event);
    const char *format; /* of the original, if this is a trace that was made from another */
    json_t *header;     /* or the whole of a dump, which has no events */
    struct gp_text header_text;
    struct gp_flags flags; /* as recorded, else the defaults */
    uint64_t processes;    /* of a merged trace, which has to be taken apart first; else 0 */
    uint64_t first_seq;    /* above 1 if the trace's start is gone */
    struct gp_level earlier_peaks[GP_MAX_DEVICES]; /* among the events that are gone */
    bool is_dump;
    bool has_pool;   /* the shim recorded it, so it has flags, numbers and an end */
    bool has_chunks; /* and its refusals are events of their own */

    struct gp_token record; /* the last event as the file has it, if that is JSON */
    struct gp_text scope;
    struct gp_oom_state oom_state;
    uint64_t line; /* where the last event starts, counting on through both parts */
    uint64_t line_base;
    uint64_t events; /* read so far */
    uint64_t carried_blocks;
    uint64_t devices_seen; /* a bit for each */
    uint64_t last_seq;
    uint64_t gap_line;     /* of the first event that does not follow the one before; or 0 */
    bool clean_end;        /* the last event was the end record */
    uint64_t unknown_line; /* of the shim's first record whose op or route is unknown; or 0 */
    uint64_t torn_line;    /* of an unfinished last record, which is left out; or 0 */
};

/*
 * "-" is standard input. Unless `fd` is -1, the reader takes that over, and `path` is only a name.
 * `path` and `error` must outlive the reader. An error names the file, the line and the cause.
 */
enum gp_status gp_reader_open(struct gp_reader *reader, const char *path, int fd, unsigned options,
                              struct gp_error *error);
enum gp_status gp_reader_rewind(struct gp_reader *reader);
/* GP_OK, GP_END or GP_INVALID. */
enum gp_status gp_reader_next(struct gp_reader *reader, struct gp_event *event);
void gp_reader_close(struct gp_reader *reader);

/* Appends the last event, or with NULL the header, as a record on one line, and leaves it open. */
void gp_reader_copy_record(const struct gp_reader *reader, const struct gp_event *event,
                           struct gp_text *out);

/* Whether a replay under the recorded flags should give every recorded address. */
static inline bool gp_reader_replays_exactly(const struct gp_reader *reader)
{
    return reader->has_pool && reader->first_seq <= 1;
}

/* Whether the job was told "out of memory". Some formats record attempts apart from that. */
static inline bool gp_reader_is_refusal(const struct gp_reader *reader,
                                        const struct gp_event *event)
{
    return event->op == (reader->has_chunks ? GP_OP_REFUSAL : GP_OP_ALLOC_FAILED);
}

/* Whether it is a snapshot of one moment, with no events. Ask after the last one is read. */
static inline bool gp_reader_lacks_history(const struct gp_reader *reader)
{
    return reader->last_seq == 0 && strcmp(reader->format, GP_SNAPSHOT_FORMAT) == 0;
}

/* When time 0 was, in microseconds since 1970; 0 if the input does not say. */
static inline uint64_t gp_reader_origin_us(const struct gp_reader *reader)
{
    return gp_json_size(json_object_get(reader->header, "clock_origin"), "unix_us", 0);
}

/* For the formats. Each reads its header and sets `next`. */
enum gp_status gp_read_trace_header(struct gp_reader *reader);
enum gp_status gp_read_rmm_header(struct gp_reader *reader);
void gp_rmm_delete(struct gp_rmm *rmm);
/* Turns a snapshot into a trace, which the input then reads. */
enum gp_status gp_convert_snapshot(struct gp_input *input, enum gp_file_type type);

/* trace.c */
enum gp_status gp_read_trace_next(struct gp_reader *reader, struct gp_event *event);
enum gp_status gp_read_trace_event(struct gp_reader *reader, const struct gp_record *record,
                                   struct gp_event *event);
/* Goes on from the earlier part to the later, or back. */
void gp_read_switch_part(struct gp_reader *reader);
