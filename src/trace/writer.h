/*
 * Writes one process's trace. Thread-safe; its lock is innermost. A file error is reported once and
 * ends the trace, never the job.
 *
 * A trace is written in parts, each of half of trace_max_mb. The newest has the trace's name, and
 * the one before it that name with ".old". A part begins with the live set (live_set.h).
 */
#pragma once

#include "base/lock.h"
#include "flags/flags.h"
#include "trace/flush_thread.h"
#include "trace/live_set.h"

#include <sys/stat.h>

struct gp_writer {
    struct gp_lock lock;
    int fd; /* -1 once the trace has stopped */
    bool as_array;
    bool ended;
    const char *process;
    uint64_t seq, origin_ns;
    uint64_t written;
    size_t batch; /* bytes to gather before a write */
    struct gp_text pending, path;
    struct gp_flush_thread flush_thread;

    uint32_t part;                  /* from 1 */
    uint64_t part_size, part_limit; /* GP_UNLIMITED if there is only ever one */
    struct gp_text old_path;
    struct stat old; /* of the part that we put there */
    struct gp_live_set live_set;
};

/* Creates the file and its header, or warns and returns false. `process` must outlive `writer`. */
bool gp_writer_open(struct gp_writer *writer, const struct gp_flags *flags, const char *process,
                    uint64_t origin_ns);
/* Numbers, times and writes the event. Its definition must outlive the writer. */
void gp_writer_put(struct gp_writer *writer, struct gp_event *event);
/* Writes the end record. Frees that arrive later in exit overwrite it, and write it again. */
void gp_writer_end(struct gp_writer *writer);
/* Lets go of the file and writes nothing more. Takes no lock, so a forked child can call it. */
void gp_writer_abandon(struct gp_writer *writer);
